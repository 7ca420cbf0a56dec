# checkpoint/ is this job at step 6, and state/ a coordinator's folder with this job paused and
# never started. Both are in format version 1 and must stay as they are.
model:
  mlp: {hidden: [3]}
loss: cross_entropy
data: {train: rows.csv, label: kind, standardize: true}
batch_size: 3
max_steps: 12
optimizer: {learning_rate: 0.1, adamw: {epsilon: 1.0e-4}}
output: output
