"""Muon against its formulas and against PyTorch's, on any devices and through faults."""

import pytest
import torch
from safetensors.torch import load_file

from tests.harness import averaging, eager, hugging_face, reference
from tests.harness.checks import assert_matches
from tests.harness.faults import assert_undisturbed, elastic_job, messages, steps_loaded
from tests.harness.jobs import distance, make_job, sharded
from tests.harness.muon import MUON, WIDTHS

pytest_plugins = ["tests.harness.fixtures"]

# With groups of two workers, one group has three devices and the other has one.
UNEQUAL = "cpu,cpu cpu cpu"
PAIRS = {"workers": 2, "sharded": {}}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "layout",
    [{}, *({"strategy": sharded(stage)} for stage in (1, 2, 3)), {"group": PAIRS}],
    ids=str,
)
def test_every_layout_follows_the_formulas(pool, tmp_path, layout):
    job = make_job(tmp_path, WIDTHS, optimizer=MUON, ordering={"sequential": {}}, **layout)
    assert_matches(pool.run(job, UNEQUAL), reference.train(job))


@pytest.mark.parametrize("layout", [{}, {"strategy": sharded()}], ids=str)
def test_every_setting_counts(pool, tmp_path, layout):
    muon = {
        # The first also matches a bias, and the second is the output layer.
        "match": ["0.*", "6.weight", "4.weight"],
        "momentum": 0.8,
        "nesterov": False,
        "weight_decay": 0.5,
        "adamw": {"beta1": 0.7, "beta2": 0.9, "epsilon": 1e-3, "weight_decay": 0.2},
    }
    groups = [{"match": ["4.*"], "weight_decay": 0, "learning_rate_factor": 2}]
    optimizer = {"learning_rate": 0.01, "muon": muon, "clip_norm": 0.15, "groups": groups}
    job = make_job(tmp_path, WIDTHS, optimizer=optimizer, ordering={"sequential": {}}, **layout)
    expected = eager.train(job, reference.load_module(job.spec["model"]["initial_weights"]))
    assert min(expected.norms) < 0.15 < max(expected.norms)
    assert_matches(pool.run(job, UNEQUAL), expected)


def test_it_is_pytorchs_muon_up_to_bfloat16(pool, tmp_path):
    fields = {"optimizer": MUON, "ordering": {"sequential": {}}, "batch_size": 101, "max_steps": 5}
    job = pool.run(make_job(tmp_path, WIDTHS, **fields), "cpu")
    module = reference.load_module(job.spec["model"]["initial_weights"])
    others = dict(module.named_parameters())
    hidden = {name: others.pop(name) for name in ("0.weight", "2.weight", "4.weight")}
    start = {name: it.detach().clone() for name, it in hidden.items()}
    optimizers = [
        torch.optim.Muon(hidden.values(), lr=0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others.values(), lr=0.01, eps=1e-4),
    ]
    rows = load_file(job.spec["data"]["train"][0])
    for _ in range(5):
        module.zero_grad()
        reference.LOSSES["cross_entropy"](module(rows["x"]), rows["y"]).backward()
        for optimizer in optimizers:
            optimizer.step()
    ours = load_file(job.output / "model.safetensors")
    for name, theirs in hidden.items():
        # PyTorch iterates with 8 bits of precision, which costs it a few percent of a step.
        assert (ours[name] - theirs).norm() < 0.1 * (theirs - start[name]).norm(), name


@pytest.mark.parametrize(
    ("make", "matrices"), [(hugging_face.gpt2, 8), (hugging_face.llama, 14)], ids=["gpt2", "llama"]
)
def test_a_language_model_leaves_its_embeddings_and_output_to_adamw(pool, tmp_path, make, matrices):
    case = make()
    job = case.job(tmp_path, optimizer=MUON, strategy=sharded())
    assert f"Muon has {matrices} of the" in pool.submit(job, UNEQUAL)
    assert_matches(job, eager.train(job, case.module), tolerance=1e-4)


@pytest.mark.parametrize("layout", [{}, {"group": PAIRS}], ids=str)
@pytest.mark.parametrize("rule", ["diloco", "streaming", "fedavg"])
def test_it_is_an_inner_optimizer(pool, tmp_path, rule, layout):
    job = averaging.make_averaging_job(tmp_path, rule, widths=WIDTHS, optimizer=MUON, **layout)
    averaging.assert_matches(pool.run(job, UNEQUAL), averaging.train(job))


@pytest.mark.parametrize("layout", [{}, {"strategy": sharded()}], ids=str)
@pytest.mark.parametrize("fault", ["exchange:8:kill", "update:8:kill"])
def test_a_killed_worker_changes_nothing(cluster, layout, fault):
    job = elastic_job(cluster.folder, 3, widths=WIDTHS, optimizer=MUON, **layout)
    cluster.start_workers("", fault, "")
    cluster.submit(job)
    cluster.await_state(job)
    assert len(messages(cluster, job, "RECOVERED")) == 1
    assert_undisturbed(cluster, job)
    assert steps_loaded(cluster, job) == []


def test_a_checkpoint_resumes_only_with_the_same_matrices(pool, tmp_path):
    whole = make_job(tmp_path, WIDTHS, optimizer=MUON, ordering={"sequential": {}})
    first = pool.run(whole.variant("first", max_steps=9, strategy=sharded()), UNEQUAL)
    rest = whole.variant("rest", resume_from=str(first.checkpoints()[-1]))
    other = rest.variant("other", optimizer={"muon": {"match": ["0.weight"]}})
    assert distance(pool.run(rest, "cpu").weights(), reference.train(whole).weights) < 1e-5
    assert "muon on 3 matrices" in pool.cluster("cpu").refusal(other, "--wait")


def test_a_job_without_matrices_is_refused(pool, tmp_path):
    cluster = pool.cluster("cpu")
    linear = make_job(tmp_path, (7, 3), name="linear", optimizer=MUON)
    assert "trains no linear layer other than its output" in cluster.refusal(linear, "--wait")
    biases = make_job(tmp_path, name="biases", optimizer={"muon": {"match": ["*.bias"]}})
    assert "of two dimensions matches *.bias" in cluster.refusal(biases, "--wait")
