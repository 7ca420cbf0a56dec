"""The examples' scripts, with the exported weights in place of a job's result."""

import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        capsys.readouterr()
        monkeypatch.syspath_prepend((EXAMPLES / script).parent)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def pretend_to_train(folder):
    assert (folder / "job.yaml").exists()
    state = torch.export.load(folder / "model.pt2").state_dict
    (folder / "run").mkdir(exist_ok=True)
    save_file({name: t.clone() for name, t in state.items()}, folder / "run/model.safetensors")
    return [name for name, tensor in state.items() if tensor.requires_grad]


def test_convnet(run, tmp_path):
    run("convnet/prepare.py", tmp_path)
    assert load_file(tmp_path / "train.safetensors")["x"].shape == (1437, 1, 8, 8)
    pretend_to_train(tmp_path)
    assert "of 360 held-out digits" in run("convnet/classify.py", tmp_path)


def test_language_model(run, tmp_path):
    words = ["<end>", "to", "be", "or", "not"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<end>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tiny, text, folder = tmp_path / "tiny", tmp_path / "text.txt", tmp_path / "work"
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(tiny)
    config = hf.GPT2Config(vocab_size=5, n_embd=8, n_layer=1, n_head=2, eos_token_id=0)
    hf.GPT2LMHeadModel(config).save_pretrained(tiny)
    text.write_text("to be or not to be\n" * 5000)

    # One folder for both, so that the second run meets what the first has left.
    for flags in (["--lora"], []):
        run("distilgpt2/prepare.py", text, folder, "--model", tiny, *flags)
        assert load_file(folder / "tokens.safetensors")["tokens"].shape == (30000,)
        assert {"lora_" in name for name in pretend_to_train(folder)} == {bool(flags)}
        assert run("distilgpt2/generate.py", folder, "to be", "--tokens", 3).startswith("to be")
