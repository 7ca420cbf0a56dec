"""Writes an exported language model, a text's tokens and the job file into a folder."""

import argparse
import shutil
from pathlib import Path
from typing import Any

import muster
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--lora", action="store_true", help="train only low-rank adapters")
    args = parser.parse_args()
    if not args.text.exists():
        parser.error(f"{args.text} does not exist")
    folder = args.folder

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    with args.text.open(encoding="utf-8-sig") as text:
        # Whole lines, so that no word is cut in two.
        blocks = iter(lambda: "".join(text.readlines(1 << 16)), "")
        chunks = (tokenizer.encode(b, add_special_tokens=False, verbose=False) for b in blocks)
        count = muster.pack_tokens(folder / "tokens.safetensors", chunks)

    # generate.py builds the model again from what is saved under base/ and lora/.
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.config.save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    (folder / "lora/adapter_config.json").unlink(missing_ok=True)
    if args.lora:
        from peft import LoraConfig, get_peft_model

        torch.manual_seed(0)
        # GPT-2 stores its weights transposed. For other models, PEFT corrects the flag.
        lora = LoraConfig(
            task_type="CAUSAL_LM", r=8, lora_alpha=16, lora_dropout=0.05, fan_in_fan_out=True
        )
        lora.save_pretrained(str(folder / "lora"))
        model = get_peft_model(model, lora)

    ids = torch.arange(16).view(2, 8) % len(tokenizer)
    muster.export(model, {"input_ids": ids, "labels": ids}, folder / "model.pt2", dynamic=[1])
    job = Path(__file__).with_name("lora.yaml" if args.lora else "job.yaml")
    shutil.copyfile(job, folder / "job.yaml")
    print(f"Packed {count} tokens. Next: muster train {folder / 'job.yaml'}")


if __name__ == "__main__":
    main()
