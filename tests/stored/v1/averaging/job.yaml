# checkpoint/ is this job on two workers at step 6, with a merge in flight and every kind of state.
# It is in format version 1 and must stay as it is.
model:
  mlp: {hidden: [3]}
loss: cross_entropy
data: {train: ../rows.csv, label: kind, standardize: true, partitions: 2}
batch_size: 4
max_steps: 12
optimizer: {learning_rate: 0.1, adamw: {epsilon: 1.0e-4}}
strategy: {overlap: {}}
period: {steps: 2}
compression: int8
workers: {min: 2}
