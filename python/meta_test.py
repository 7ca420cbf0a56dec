"""muster.export on modules whose tensors are on the meta device."""

import json
import subprocess
import sys
import zipfile

import accelerate
import muster
import peft
import pytest
import torch
import transformers as hf
from torch import nn

SIZES = {
    "vocab_size": 23,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
IDS = torch.arange(12).view(2, 6)
TOKENS = {"input_ids": IDS, "labels": IDS}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


def records(path):
    with zipfile.ZipFile(path) as archive:
        return {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}


def notes(path):
    return json.loads(records(path)["extra/muster_meta"])


def test_leaves_out_what_is_on_meta_and_the_mark_of_the_checks(path):
    module = nn.Sequential(*(nn.Linear(4, 4, device=it) for it in ("meta", "cpu", "meta")))
    module[2].weight = module[0].weight
    before = module.state_dict(keep_vars=True)
    muster.export(module, torch.rand(2, 4), path)
    assert all(it is before[name] for name, it in module.state_dict(keep_vars=True).items())
    for archive in (path, path.with_name("model.eval.pt2")):
        assert "extra/muster_checked" not in records(archive)
        assert notes(archive)["absent"] == [
            {"names": ["0.weight", "2.weight"], "shape": [4, 4]},
            {"names": ["0.bias"], "shape": [4]},
            {"names": ["2.bias"], "shape": [4]},
        ]
    assert module[1].weight.detach().numpy().tobytes() in records(path).values()


def test_the_export_of_a_large_model_takes_little_memory(path):
    """The model has 3.4 billion parameters, or 13.6 GB, of which one tensor has 4.2 GB."""
    script = f"""
import muster, resource, torch, transformers as hf
config = hf.LlamaConfig(vocab_size=128000, hidden_size=8192, intermediate_size=44000,
                        num_hidden_layers=1, num_attention_heads=64)
with torch.device("meta"):
    model = hf.LlamaForCausalLM(config)
ids = torch.arange(12).view(2, 6)
muster.export(model, dict(input_ids=ids, labels=ids), {str(path)!r}, dynamic=[1])
status = open("/proc/self/status").read()
print(model.num_parameters(), status.split("VmHWM:")[1].split()[0])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    parameters, peak_kib = map(int, output.stdout.split()[-2:])
    # Python and its libraries take about 0.6 GB.
    assert peak_kib * 1024 < 4 * parameters / 10
    assert path.stat().st_size < 1 << 20


def test_computes_the_unsaved_buffers_of_a_hugging_face_model(path):
    """Gemma has rotary frequencies, and a scale on its embedding."""
    config = hf.GemmaConfig(**SIZES, head_dim=4)
    with torch.device("meta"):
        module = hf.GemmaForCausalLM(config)
    muster.export(module, TOKENS, path)
    assert all(buffer.is_meta for buffer in module.buffers())
    expected = dict(hf.GemmaForCausalLM(config).named_buffers())
    assert len(expected) >= 2
    for buffer in expected.values():
        assert buffer.numpy().tobytes() in records(path).values()


def test_records_the_names_from_before_peft(path):
    with torch.device("meta"):
        base = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, tie_word_embeddings=True))
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["norm"])
    muster.export(peft.get_peft_model(base, config), TOKENS, path)
    aliases = {k.removeprefix("base_model.model."): v for k, v in notes(path)["aliases"].items()}
    assert aliases["model.layers.0.self_attn.q_proj.base_layer.weight"] == [
        "model.layers.0.self_attn.q_proj.weight",
        "layers.0.self_attn.q_proj.weight",
    ]
    assert "model.norm.weight" in aliases["model.norm.modules_to_save.default.weight"]
    assert "model.embed_tokens.weight" in aliases["lm_head.weight"]
    assert not any("lora_" in name for name in aliases)


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x) * self.scale[0]


def with_unsaved_buffer(module):
    module.register_buffer("scale", torch.ones(1, 3), persistent=False)


def with_attribute(module):
    module.scale = torch.ones(1, 3)


def with_parameter_in_a_list(module):
    module.scale = [module.bias]


def with_hook(module):
    module.scale = [2.0]
    module.weight.register_hook(lambda gradient: gradient / 2)


def with_shared_memory(module):
    module.scale = nn.Parameter(module.weight[:1, :3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_unsaved_buffer, "scale is on the meta device but not in the state_dict.*accelerate"),
        (with_attribute, "scale is on the meta device but not in the state_dict"),
        (with_parameter_in_a_list, "scale is on the meta device but not in the state_dict"),
        (with_hook, "weight has a hook on its gradient"),
        (with_shared_memory, "share memory"),
    ],
)
def test_refuses_what_it_cannot_know(path, change, message):
    with torch.device("meta"):
        module = Scaled(4, 3)
        change(module)
    with pytest.raises(muster.ExportError, match=message):
        muster.export(module, torch.rand(2, 4), path)
    assert not list(path.parent.iterdir())
    assert module.weight.is_meta


def test_refuses_a_buffer_that_transformers_does_not_compute(path):
    with torch.device("meta"):
        module = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES))
        module.model.rotary_emb.register_buffer("own", torch.ones(2), persistent=False)
    with pytest.raises(muster.ExportError, match=r"model\.rotary_emb\.own is on the meta device"):
        muster.export(module, TOKENS, path)


def test_refuses_the_ties_that_accelerate_has_broken(path):
    with accelerate.init_empty_weights():
        module = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, tie_word_embeddings=True))
    with pytest.raises(muster.ExportError, match=r"tie_weights\(\)"):
        muster.export(module, TOKENS, path)
    module.tie_weights()
    muster.export(module, TOKENS, path)
    assert notes(path)["absent"][0]["names"] == ["model.embed_tokens.weight", "lm_head.weight"]


def test_refuses_offloaded_weights(path):
    module = accelerate.cpu_offload(nn.Sequential(nn.Linear(4, 3)), torch.device("cpu"))
    with pytest.raises(muster.ExportError, match="offloaded"):
        muster.export(module, torch.rand(2, 4), path)


def test_refuses_an_example_on_meta(path):
    with pytest.raises(ValueError, match="'input' is on the meta device"):
        muster.export(nn.Linear(4, 3, device="meta"), torch.rand(2, 4, device="meta"), path)


def test_a_module_on_meta_cannot_take_a_result(tmp_path):
    with pytest.raises(ValueError, match="weight is on the meta device"):
        muster.load(nn.Linear(2, 2, device="meta"), tmp_path)
