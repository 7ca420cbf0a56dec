"""Loads the fine-tuned model, and continues a prompt with it."""

import argparse
from pathlib import Path

import muster
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one given to prepare.py")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=60, help="how many to add")
    parser.add_argument("--best", action="store_true", help="use the best checkpoint")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    folder = args.folder
    if not (folder / "base").is_dir():
        parser.error(f"prepare.py has not written to {folder}")

    tokenizer = AutoTokenizer.from_pretrained(folder / "base")
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder / "base"))
    if (folder / "lora/adapter_config.json").exists():
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig.from_pretrained(str(folder / "lora")))
    muster.load(model, folder / "run", best=args.best)

    torch.manual_seed(args.seed)
    ids = model.eval().generate(
        **tokenizer(args.prompt, return_tensors="pt", return_token_type_ids=False),
        max_new_tokens=args.tokens,
        do_sample=True,
        pad_token_id=tokenizer.eos_token_id,
    )
    print(tokenizer.decode(ids[0], skip_special_tokens=True))


if __name__ == "__main__":
    main()
