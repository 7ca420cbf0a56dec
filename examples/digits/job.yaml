# Classifies 8x8 images of handwritten digits (Alpaydin and Kaynak, UCI), as packaged with
# scikit-learn: 64 pixel columns and then the digit, with no header.
name: digits
model:
  mlp: {hidden: [128]}
loss: cross_entropy
data:
  train: digits.csv.gz
  csv: {header: false}
  label: "64"
  standardize: true
  validation_fraction: 0.2
batch_size: 64
epochs: 20
optimizer:
  learning_rate: 0.003
  adamw: {}
