# Fine-tunes every weight of a language model. prepare.py copies this file into the folder that
# holds the files it names.
name: distilgpt2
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
  learning_rate: 0.00005
  adamw: {weight_decay: 0.01}
  clip_norm: 1.0
  schedule: {warmup_steps: 10, cosine: {}}
  groups:
    # GPT-2 calls its norms ln_1, ln_2 and ln_f.
    - {match: ["*.bias", "*.ln_*"], weight_decay: 0}
output: run
