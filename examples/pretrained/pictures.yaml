# Fine-tunes a ResNet on a folder of class folders. The model brings its size and normalization.
model: {pretrained: {name: timm/resnet18.a1_in1k}}
data:
  train: pictures
  validation_fraction: 0.2
  images:
    augment: {random_resized_crop: {scale: [0.5, 1]}, flip: true}
loss_options: {label_smoothing: 0.1}
metrics: [f1, per_class]
batch_size: 16
epochs: 3
optimizer:
  learning_rate: 0.001
  schedule: cosine
  # The new head has the most to learn.
  groups: [{match: "*.fc.*", learning_rate_factor: 10}]
