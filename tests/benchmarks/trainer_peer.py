"""One epoch of LoRA with transformers.Trainer. It prints its seconds and its peak memory."""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import peft
import transformers

from tests.benchmarks.measure import memory_mib

library: Any = transformers


class Timer(transformers.TrainerCallback):
    seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.seconds -= time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path, help="JSON, in the order of the batches")
    parser.add_argument("batch_size", type=int)
    arguments = parser.parse_args()
    base = library.AutoModelForCausalLM.from_pretrained(arguments.model, dtype="auto")
    base.config.use_cache = False
    lora: Any = peft.LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"
    )
    timer = Timer()
    with tempfile.TemporaryDirectory() as output:
        settings = library.TrainingArguments(
            output,
            per_device_train_batch_size=arguments.batch_size,
            num_train_epochs=1,
            learning_rate=1e-3,
            lr_scheduler_type="constant",
            weight_decay=0.01,
            max_grad_norm=0,
            train_sampling_strategy="sequential",
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
        )
        result = library.Trainer(
            peft.get_peft_model(base, lora),
            settings,
            library.DataCollatorForSeq2Seq(library.AutoTokenizer.from_pretrained(arguments.model)),
            json.loads(arguments.rows.read_text()),
            callbacks=[timer],
        ).train()
    peak = memory_mib("self", "VmHWM")
    print(json.dumps({"seconds": timer.seconds, "peak_mib": peak, "loss": result.training_loss}))


if __name__ == "__main__":
    main()
