# Trains all of T5 to rewrite dates.
model:
  pretrained: {name: google-t5/t5-small}
data: {train: dates.jsonl, validation_fraction: 0.1}
batch_size: 16
epochs: 2
optimizer: {learning_rate: 0.0003}
