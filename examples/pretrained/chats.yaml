# Teaches a chat model to answer as a sailor, with low-rank adapters.
model:
  pretrained: {name: HuggingFaceTB/SmolLM2-135M-Instruct, lora: {rank: 8, alpha: 16}}
data: {train: chats.jsonl, max_length: 1024}
batch_size: 16
