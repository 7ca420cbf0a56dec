"""Jobs whose model was exported from the meta device, and whose weights come from a file."""

import copy
import json
from pathlib import Path

import accelerate
import muster as package
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.harness import hugging_face, models
from tests.harness.cluster import muster
from tests.harness.hugging_face import PackageCase
from tests.harness.jobs import sharded
from tests.harness.models import Net

pytest_plugins = ["tests.harness.fixtures"]

TWO = "cpu cpu"


def from_meta(job, module, case, weights, name="meta"):
    """The same job with an export of `module`."""
    path = job.folder / f"{name}.pt2"
    example = {key: values for key, values in case.rows(3).items() if key != "y"}
    package.export(module, example, path)
    model = {"exported": {"path": str(path)}, "initial_weights": str(weights)}
    return job.variant(name, model=model)


def assert_same_bits(job, expected):
    weights = [load_file(it.output / "model.safetensors") for it in (job, expected)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert job.summary()["validation"] == expected.summary()["validation"]


@pytest.mark.parametrize("build", [hugging_face.llama, hugging_face.bert, hugging_face.t5])
def test_a_hugging_face_model_trains_from_its_shards(pool, tmp_path, build):
    case = build()
    job = case.job(tmp_path, max_steps=4)
    case.module.save_pretrained(tmp_path / "published", max_shard_size="4KB")
    with torch.device("meta"):
        empty = type(case.module)(case.module.config)
    meta = from_meta(job, empty, case, tmp_path / "published/model.safetensors.index.json")
    assert_same_bits(pool.run(meta, TWO), pool.run(job, TWO))
    scores = [
        json.loads(muster("eval", it.output, tmp_path / "test.safetensors", "--json").stdout)
        for it in (meta, job)
    ]
    assert scores[0] == scores[1]


def with_lora(base):
    return peft.get_peft_model(base, peft.LoraConfig(r=2, fan_in_fan_out=True))


def give_adapters_values(model):
    """As docs/models.md does it."""
    torch.manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.lora_A.to_empty(device="cpu")
            layer.lora_B.to_empty(device="cpu")
            layer.reset_lora_parameters("default", True)
    return model


def test_lora_trains_from_the_published_base(pool, tmp_path):
    case = hugging_face.gpt2(dropout=0.1)
    # As GPT-2 was published: without its head, and with a mask that models now compute.
    published = case.module.transformer.state_dict() | {"h.0.attn.bias": torch.ones(4, 4)}
    save_file(published, tmp_path / "base.safetensors")
    with accelerate.init_empty_weights():
        empty = type(case.module)(case.module.config)
    empty.tie_weights()
    empty, case.module = with_lora(empty), give_adapters_values(with_lora(case.module))
    job = case.job(tmp_path, max_steps=4, strategy=sharded())

    without = from_meta(job, empty, case, tmp_path / "base.safetensors", "without")
    said = pool.cluster("cpu").refusal(without.variant("without", strategy={"ddp": {}}), "--wait")
    assert "c_attn.lora_A.default.weight" in said
    assert "give them values on the CPU" in said

    meta = from_meta(job, give_adapters_values(empty), case, tmp_path / "base.safetensors")
    assert "which start as in the archive: base_model" in pool.submit(meta, TWO)
    assert_same_bits(meta, pool.run(job, TWO))

    # A job's result has the adapters too, under the module's own names.
    without.spec["model"]["initial_weights"] = str(job.output / "model.safetensors")
    without.spec["optimizer"] = {"learning_rate": 0, "sgd": {}}
    assert_same_bits(pool.run(without, TWO), job)


def test_a_bfloat16_base_trains_on_a_stream_of_tokens_and_resumes(pool, tmp_path):
    def adapted(base):
        return give_adapters_values(peft.get_peft_model(base.bfloat16(), peft.LoraConfig(r=2)))

    def tokens(rows):
        ids = torch.randint(models.VOCABULARY, (rows, 6))
        return {"input_ids": ids, "labels": ids.clone()}

    base = hugging_face.llama().module
    base.save_pretrained(tmp_path / "published")
    with torch.device("meta"):
        empty = type(base)(base.config)
    case = PackageCase(adapted(base), tokens, "model")
    path = [str(tmp_path / "tokens.safetensors")]
    stream = torch.randint(models.VOCABULARY, (124,))
    package.pack_tokens(path[0], [(stream, torch.rand(124) < 0.8)])
    data = {"train": path, "validation": path, "sequence_length": 6}
    job = case.job(tmp_path, max_steps=4, data=data)
    meta = from_meta(job, adapted(empty), case, tmp_path / "published/model.safetensors")
    half = pool.run(meta.variant("half", max_steps=2), TWO)
    resumed = meta.variant("resumed", resume_from=str(half.checkpoints()[-1]))
    assert_same_bits(pool.run(resumed, TWO), pool.run(job, TWO))


def test_buffers_come_from_the_file_though_the_archive_has_them(pool, tmp_path):
    case = models.convnet(nn.BatchNorm2d)
    case.module(torch.randn(5, 1, 8, 8))
    job = case.job(tmp_path, max_steps=4)
    save_file(case.module.state_dict(), tmp_path / "start.safetensors")
    with accelerate.init_empty_weights():
        empty = models.convnet(nn.BatchNorm2d).module
    meta = from_meta(job, empty, case, tmp_path / "start.safetensors")
    assert_same_bits(pool.run(meta, "cpu"), pool.run(job, "cpu"))


def test_refuses_weights_that_are_not_the_models(pool, tmp_path):
    case = models.mlp()
    job = case.job(tmp_path)
    weights, path = case.module.state_dict(), tmp_path / "start.safetensors"
    meta = from_meta(job, copy.deepcopy(case.module).to("meta"), case, path)

    def refusal(tensors, **changes):
        save_file(tensors, path)
        return pool.cluster("cpu").refusal(meta.variant("meta", **changes), "--wait")

    unnamed = {"exported": meta.spec["model"]["exported"]}
    assert "model.initial_weights: is needed" in refusal(weights, model=unnamed)
    fewer = {name: it for name, it in weights.items() if name != "layers.4.bias"}
    assert "when it was exported: layers.4.bias;" in refusal(fewer)
    assert "has no place for layers.8.bias;" in refusal(weights | {"layers.8.bias": torch.ones(3)})
    assert "the model needs [11]" in refusal(weights | {"layers.4.bias": torch.ones(3)})
    assert "layers.4.bias" in refusal(weights | {"layers.4.bias": torch.full([11], torch.nan)})
    relay = {"strategy": {"fedavg": {}}, "period": {"steps": 5}, "transport": "relay"}
    assert "export the model on the CPU" in refusal(weights, **relay)


def test_the_archive_of_a_real_model_lends_no_weights_to_a_file(pool, tmp_path):
    job = models.mlp().job(tmp_path)
    save_file({"layers.4.bias": torch.ones(11)}, tmp_path / "start.safetensors")
    job.spec["model"]["initial_weights"] = str(tmp_path / "start.safetensors")
    assert "has no tensor named" in pool.cluster("cpu").refusal(job, "--wait")


class Deep(nn.Module):
    """A frozen body of 24 matrices of 16 MiB, and a loss that makes the worker run trials."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(24)))
        self.body.requires_grad_(False)
        self.head = nn.Linear(2048, 1)

    def forward(self, x):
        return self.head(self.body(x)).var(correction=0)


def test_trials_hold_few_weights_at_a_time(cluster, tmp_path):
    """The job is refused for what its trials find, so the worker's peak is that of the trials."""
    worker = cluster.start_worker("w0", "cpu")
    small = PackageCase(
        Net(lambda net, x: net.head(x).var(correction=0), head=nn.Linear(2048, 1)),
        lambda rows: {"x": torch.randn(rows, 2048)},
        "model",
    )
    job = small.job(tmp_path, micro_batch_size=2)
    with torch.device("meta"):
        empty = Deep()
    weights = {name: torch.randn(it.shape) / 45 for name, it in empty.state_dict().items()}
    save_file(weights, tmp_path / "start.safetensors")
    meta = from_meta(job, empty, small, tmp_path / "start.safetensors")

    def peak_after(job):
        assert "does not add up" in cluster.refusal(job, "--wait")
        status = Path(f"/proc/{worker.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    idle = peak_after(job)
    assert peak_after(meta) - idle < sum(it.nbytes for it in weights.values()) / 3
