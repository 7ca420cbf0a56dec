# checkpoint/ is this job at step 6, in format version 2, and must stay as it is.
model:
  mlp: {hidden: [9]}
loss: cross_entropy
data: {train: rows.csv, label: kind, standardize: true}
strategy: {sharded: {}}
workers: {min: 2}
batch_size: 3
max_steps: 12
optimizer: {learning_rate: 0.1, adamw: {epsilon: 1.0e-4}}
output: output
