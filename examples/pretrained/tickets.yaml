# Trains all of DistilBERT to send each message to a team.
model:
  pretrained: {name: distilbert/distilbert-base-uncased}
data: {train: tickets.csv, text: message, label: team, validation_fraction: 0.1}
batch_size: 16
optimizer: {learning_rate: 0.00005}
