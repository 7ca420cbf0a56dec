# Classifies the digits of ../digits/job.yaml, whose rows are now spread over three sites. No site
# has every digit, and the larger ones take more steps in a round, which FedNova corrects for.
name: sites
model:
  mlp: {hidden: [128]}
loss: cross_entropy
data:
  private: {name: digits, sites: [north, south, west]}
  csv: {header: false}
  label: "64"
  classes: 10
  standardize: true
  validation_fraction: 0.2
batch_size: 96
optimizer:
  learning_rate: 0.1
  sgd: {}
strategy: {fednova: {momentum: 0.8}}
period: {local_epochs: 1}
max_rounds: 100
