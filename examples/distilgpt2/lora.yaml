# Trains low-rank adapters on a frozen language model. Biases and norms are frozen too, so they
# cannot decay. `prepare.py --lora` copies this file into its folder as job.yaml.
name: distilgpt2-lora
model:
  exported: {path: model.pt2}
loss: model
data:
  train: tokens.safetensors
  sequence_length: 128
  validation_fraction: 0.1
batch_size: 8
micro_batch_size: 2
epochs: 3
validate_every: 50
early_stopping: {patience: 3}
optimizer:
  learning_rate: 0.0005
  adamw: {weight_decay: 0.01}
  clip_norm: 1.0
  schedule: {warmup_steps: 10, cosine: {}}
output: run
