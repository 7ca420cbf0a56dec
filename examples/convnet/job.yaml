# Classifies 8x8 images of handwritten digits (Alpaydin and Kaynak, UCI) with the network in
# model.py. prepare.py copies this file into the folder that holds the files it names.
name: convnet
model:
  exported: {path: model.pt2}
loss: cross_entropy
data:
  train: train.safetensors
  validation: validation.safetensors
batch_size: 64
epochs: 10
optimizer:
  learning_rate: 0.01
  adamw: {}
  schedule: {warmup_steps: 20, cosine: {}}
output: run
