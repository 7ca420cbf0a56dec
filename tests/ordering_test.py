"""Balancing orderings on real processes, against true per-example gradients in PyTorch."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.harness import hugging_face, models, reference
from tests.harness.averaging import make_averaging_job
from tests.harness.balancing import (
    KINDS,
    assert_permutations,
    herding_bound,
    make_frozen_job,
    ordering,
    recorded_orders,
    replay,
    replay_rounds,
    row_gradients,
    scan,
)
from tests.harness.checks import assert_matches
from tests.harness.jobs import OPTIMIZERS, TOLERANCE, distance, make_job, sharded, write_rows
from tests.harness.models import VOCABULARY, Case, Net

pytest_plugins = ["tests.harness.fixtures"]

ONE, THREE, TWO_DEVICES = "cpu", "cpu cpu cpu", "cpu,cpu"
every_kind = pytest.mark.parametrize("kind", KINDS)
private_sums = pytest.mark.parametrize("kind", ["pair_balance", "grab"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def balanced_job(folder, kind, partitions=3, **fields):
    """By default three epochs."""
    job = make_job(folder, **{"epochs": 3, "max_steps": None} | ordering(kind) | fields)
    job.spec["data"]["partitions"] = partitions
    return job


def run_for_notice(pool, job, setup=ONE):
    """Returns what the job said about its ordering."""
    said = pool.submit(job, setup)
    (line,) = (line for line in said.splitlines() if "the ordering balances" in line)
    return line.partition("the ordering balances the gradients of ")[2]


EXAMPLE = np.array([[(1, 0), (0, 1), (2, 1), (0, 0)], [(3, 0), (1, 1), (0, 2), (1, 0)]], float)


def test_the_reference_on_a_worked_example():
    shared = scan("cd_grab", EXAMPLE)
    assert (shared.signs, shared.sums.tolist()) == ("+-+-", [[2, -1]])
    assert shared.places == [[0, 2, 3, 1], [1, 3, 2, 0]]
    private = scan("pair_balance", EXAMPLE)
    assert (private.signs, private.sums.tolist()) == ("++-+", [[-1, -2], [1, 1]])
    assert private.places == [[0, 3, 2, 1], [0, 2, 3, 1]]
    single = scan("grab", EXAMPLE[:1], [np.array([1, 1])])
    assert (single.signs, single.sums.tolist()) == ("+++-", [[1, 0]])
    assert scan("grab", EXAMPLE[1:], [np.zeros(2)]).places == [[0, 2, 3, 1]]
    assert scan("cd_grab", [EXAMPLE[0, :3]]).places == [[0, 2, 1]]


@pytest.mark.parametrize("setup", [ONE, THREE])
def test_muster_on_the_worked_example(pool, tmp_path, setup):
    x = torch.tensor(EXAMPLE).float().transpose(0, 1).reshape(8, 2)
    fields = ordering("cd_grab", shuffle_first_epoch=False)
    job = make_frozen_job(tmp_path, x, batch_size=4, epochs=2, **fields)
    job.spec["data"]["partitions"] = 2
    assert pool.run(job, setup).lines("order.jsonl") == [
        {"epoch": 0, "partition": 0, "rows": [0, 2, 4, 6]},
        {"epoch": 0, "partition": 1, "rows": [1, 3, 5, 7]},
        {"epoch": 1, "partition": 0, "rows": [0, 4, 6, 2]},
        {"epoch": 1, "partition": 1, "rows": [3, 7, 5, 1]},
    ]


@every_kind
@pytest.mark.parametrize(
    ("widths", "loss"),
    [((7, 3), "mse"), ((7, 1), "binary_cross_entropy"), ((7, 13, 9, 3), "cross_entropy")],
    ids=["linear", "logistic", "mlp"],
)
def test_built_in_models_however_the_work_is_divided(pool, tmp_path, kind, widths, loss):
    job = balanced_job(tmp_path, kind, 4, widths=widths, loss=loss, rows=300, batch_size=24)
    expected = replay(pool.run(job, ONE))
    expected.assert_matches(job)
    for index, (setup, fields) in enumerate(
        [
            (THREE, {}),
            (THREE, {"strategy": sharded(3)}),
            (THREE, {"strategy": sharded(1), "micro_batch_size": 3}),
            (TWO_DEVICES, {"micro_batch_size": 5}),
            (TWO_DEVICES, {"strategy": sharded(2), "micro_batch_size": 1}),
        ]
    ):
        expected.assert_matches(pool.run(job.variant(f"other{index}", **fields), setup))


def test_gradients_count_before_clipping_and_decay(pool, tmp_path):
    optimizer = {"learning_rate": 0.1, "clip_norm": 0.3, "sgd": {"weight_decay": 0.5}}
    job = pool.run(balanced_job(tmp_path, "grab", optimizer=optimizer), THREE)
    replay(job).assert_matches(job)


@pytest.mark.parametrize("kind", ["cd_grab", "grab"])
def test_vectors_that_are_larger_than_a_message(pool, tmp_path, kind):
    fields = {"widths": (700, 400, 3), "rows": 21, "optimizer": OPTIMIZERS["sgd"], "batch_size": 9}
    job = pool.run(balanced_job(tmp_path, kind, 2, **fields), THREE)
    replay(job).assert_matches(job)


def embedding():
    """Its sequences repeat tokens, and hold padding."""
    net = Net(
        lambda net, x: net.head(net.embed(x % 7).mean(1).tanh()),
        embed=nn.Embedding(7, 5, padding_idx=2),
        head=nn.Linear(5, 3),
    )
    return Case(net, lambda rows: models.floats()(rows) | {"x": models.tokens(rows)["x"]})


def convolutions():
    def forward(net, x):
        volume = net.volume(x).relu_()
        image = net.image(volume.flatten(1, 2)).tanh()
        return net.head(net.line(image.flatten(2)).flatten(1))

    net = Net(
        forward,
        volume=nn.Conv3d(1, 2, 2, bias=False),
        image=nn.Conv2d(4, 3, (3, 2), stride=(2, 1), padding=1),
        line=nn.Conv1d(3, 2, 3, dilation=2, padding="same"),
        head=nn.Linear(30, 3),
    )
    return Case(net, models.floats(1, 3, 6, 5))


def sequences():
    """One layer is used twice, once with the rows second, and its result is changed in place."""

    def forward(net, x):
        hidden = net.twice(net.first(x).relu_())
        hidden = net.twice(hidden.tanh().transpose(0, 1)).transpose(0, 1)
        return net.head(hidden)

    net = Net(forward, first=nn.Linear(5, 6), twice=nn.Linear(6, 6), head=nn.Linear(6, 3))
    return Case(net, models.floats(4, 5, labels=(4,)))


def folded():
    """Each row's three frames are folded into the batch, for a convolution and for two layers."""

    def forward(net, x):
        seen = net.look(x.flatten(0, 1)).tanh().view(-1, 3, 8)
        read = net.second(net.first(seen.flatten(0, 1)).relu())
        return read.view(-1, 3, 3).mean(1)

    net = Net(forward, look=nn.Conv2d(2, 2, 3), first=nn.Linear(8, 5), second=nn.Linear(5, 3))
    return Case(net, models.floats(3, 2, 4, 4))


def tied():
    """Its rows have unequal numbers of labels."""
    net = Net(
        lambda net, x: net.head(net.middle(net.embed(x)).tanh()),
        embed=(embed := nn.Embedding(VOCABULARY, 6)),
        middle=nn.Linear(6, 6),
        head=(head := nn.Linear(6, VOCABULARY)),
    )
    head.weight = embed.weight
    return Case(net, models.tokens)


def mixed():
    def forward(net, x):
        hidden = net.grouped(net.norm(net.first(x)).tanh()).flatten(1)
        return net.head(net.frozen(net.reused(hidden) * net.reused.weight.mean(1)))

    net = Net(
        forward,
        first=nn.Linear(5, 6),
        norm=nn.LayerNorm(6),
        grouped=nn.Conv1d(4, 2, 3, groups=2),
        reused=nn.Linear(8, 5),
        frozen=nn.Linear(5, 5).requires_grad_(False),
        head=nn.Linear(5, 3),
    )
    return Case(net, models.floats(4, 5))


def gpt2():
    return hugging_face.gpt2(num_hidden_layers=1)


def attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
    net = Net(lambda net, x: net.head(net.layer(x)), layer=layer, head=nn.Linear(8, 3))
    return Case(net, models.floats(4, 8, labels=(4,)))


# Each with parts of the names of the parameters that are left out.
EXPORTED = [
    pytest.param(make, kind, parts, id=make.__name__)
    for make, kind, parts in [
        (embedding, "cd_grab", ()),
        (convolutions, "cd_grab", ()),
        (sequences, "pair_balance", ()),
        (folded, "cd_grab", ()),
        (tied, "grab", ()),
        (mixed, "cd_grab", ("norm", "grouped", "reused.weight")),
        (attention, "cd_grab", ("norm",)),
        (gpt2, "cd_grab", (".ln_", "wpe")),
    ]
]


@pytest.mark.parametrize(("make", "kind", "parts"), EXPORTED)
def test_exported_models(pool, tmp_path, make, kind, parts):
    case = make()
    job = case.job(tmp_path, 101, batch_size=14, epochs=3, max_steps=None, **ordering(kind))
    job.spec["data"]["partitions"] = 2
    sizes = {name: it.numel() for name, it in case.module.named_parameters() if it.requires_grad}
    left_out = {name: sizes.pop(name) for name in list(sizes) if any(it in name for it in parts)}

    balanced, _, rest = run_for_notice(pool, job).partition(", and leaves out the ")
    assert balanced == f"{sum(sizes.values())} weights exactly"
    count, _, names = rest.replace(" weights of ", " weight of ").partition(" weight of ")
    assert set(names.split(", ")) - {""} == set(left_out)
    assert int(count or 0) == sum(left_out.values())

    # As for all exported models: they move by about 0.1.
    tolerance = 1e-4
    expected = replay(job, case.module, left_out)
    expected.assert_matches(job, tolerance)
    expected.assert_matches(pool.run(job.variant("three"), THREE), tolerance)
    lean = job.variant("lean", strategy=sharded(3), micro_batch_size=3)
    lean.spec["model"]["recompute"] = True
    expected.assert_matches(pool.run(lean, THREE), tolerance)

    # A sketch has the same values wherever they are computed.
    sketched = job.variant("sketched", **ordering(kind, sketch_size=30))
    spread = lean.variant("spread", **ordering(kind, sketch_size=30))
    assert_permutations(pool.run(sketched, ONE))
    assert recorded_orders(pool.run(spread, THREE)) == recorded_orders(sketched)
    assert recorded_orders(sketched) != recorded_orders(job)


@private_sums
@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        pytest.param("local_sgd", {}, id="local_sgd"),
        pytest.param("fedprox", {"period": {"local_epochs": 2}}, id="epochs within a round"),
        pytest.param("overlap", {"period": {"per_partition": {"steps": [2, 5, 3]}}}, id="overlap"),
        pytest.param("diloco", {"period": {"steps": 4, "warmup_steps": 9}}, id="warm-up"),
        pytest.param("elastic", {"transport": "relay", "micro_batch_size": 3}, id="relayed"),
    ],
)
def test_averaging(pool, tmp_path, kind, rule, fields):
    job = make_averaging_job(tmp_path, rule, max_steps=26, **ordering(kind), **fields)
    expected = replay_rounds(pool.run(job, ONE))
    expected.assert_matches(job)
    expected.assert_matches(pool.run(job.variant("three"), THREE))
    expected.assert_matches(pool.run(job.variant("devices"), TWO_DEVICES))


@private_sums
def test_partitions_that_sit_rounds_out(pool, tmp_path, kind):
    sizes = (21, 14, 27, 9)
    fields = {"participation": 0.5, "max_steps": 60} | ordering(kind)
    job = pool.run(make_averaging_job(tmp_path, "fedavg", sizes, **fields), THREE)
    drawn = {line["round"]: line["partitions"] for line in job.lines()}
    replay_rounds(job, drawn).assert_matches(job)


SHAPES = {
    "odd partitions": {"rows": 99, "batch_size": 12},
    "odd shares": {"rows": 96, "batch_size": 9},
    "unequal shares": {"rows": 101, "batch_size": 17},
    "shares of one": {"rows": 20, "batch_size": 3},
    "a last batch of one": {"rows": 33, "partitions": 1},
    "an epoch in one step": {"rows": 23, "batch_size": 64},
    "fewer rows than workers": {"rows": 2, "partitions": 1},
    "partitions of one and two rows": {"rows": 4},
    "an empty partition": {"rows": 2},
    "an epoch cut short": {"epochs": None, "max_steps": 17},
}


@pytest.mark.parametrize("kind", ["cd_grab", "grab"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_row_comes_once_in_every_epoch(pool, tmp_path, kind, shape):
    job = pool.run(balanced_job(tmp_path, kind, **shape), THREE)
    replay(job).assert_matches(job)
    sketched = pool.run(job.variant("sketched", **ordering(kind, sketch_size=10)), THREE)
    assert recorded_orders(sketched).keys() == recorded_orders(job).keys()
    assert_permutations(sketched)
    assert_matches(sketched, reference.train(sketched))


@every_kind
def test_partitions_of_unequal_files(pool, tmp_path, kind):
    job = balanced_job(tmp_path, kind, rows=62)
    job.spec["data"]["partition_by_file"] = True
    job.spec["data"]["train"] += [
        write_rows(tmp_path / f"{rows}.safetensors", rows, 7, 3, "cross_entropy", rows)
        for rows in (7, 33)
    ]
    replay(pool.run(job, THREE)).assert_matches(job)


def test_rows_that_are_held_out_stay_out(pool, tmp_path):
    job = balanced_job(tmp_path, "cd_grab")
    job.spec["data"] |= {"validation": [], "validation_fraction": 0.2}
    shuffled = pool.run(job.variant("shuffled", ordering={"reshuffle": {}}), ONE)
    assert {key: sorted(rows) for key, rows in recorded_orders(pool.run(job, THREE)).items()} == {
        key: sorted(rows) for key, rows in recorded_orders(shuffled).items()
    }


@every_kind
def test_a_gradient_that_is_not_finite_spoils_only_its_own_pair(pool, tmp_path, kind):
    job = balanced_job(tmp_path, kind, widths=(7, 3), loss="mse")
    rows = load_file(tmp_path / "train.safetensors")
    rows["x"][42] = 1e30
    save_file(rows, tmp_path / "train.safetensors")
    expected = replay(pool.run(job, THREE))
    expected.assert_orders(job)
    assert distance(job.weights(), expected.outcome.weights) < TOLERANCE
    assert job.summary()["skipped_steps"] == 3

    sketched = pool.run(job.variant("sketched", **ordering(kind, sketch_size=10)), THREE)
    assert_permutations(sketched)
    assert None not in [line.get("order_sum_norm", 0) for line in sketched.lines()]


def test_the_first_epoch_is_that_of_reshuffling(pool, tmp_path):
    job = balanced_job(tmp_path, "cd_grab", epochs=1, seed=5)
    shuffled = job.variant("shuffled", ordering={"reshuffle": {}})
    assert recorded_orders(pool.run(job, ONE)) == recorded_orders(pool.run(shuffled, ONE))


@pytest.mark.parametrize(
    ("inputs", "settings", "notice"),
    [
        (1023, {}, "1024 weights exactly"),
        (1024, {}, "1025 weights in a sketch of 256"),
        (1024, {"sketch_size": 0}, "1025 weights exactly"),
        (7, {"sketch_size": 8}, "8 weights exactly"),
        (7, {"sketch_size": 1}, "8 weights in a sketch of 1"),
    ],
)
def test_the_size_of_the_vectors(pool, tmp_path, inputs, settings, notice):
    job = make_job(tmp_path, (inputs, 1), loss="mse", ordering={"cd_grab": settings})
    assert run_for_notice(pool, job) == notice


@every_kind
def test_a_sketch_does_not_depend_on_the_workers(pool, tmp_path, kind):
    job = balanced_job(tmp_path, kind, widths=(40, 50, 3), rows=200, ordering={kind: {}})
    assert_matches(pool.run(job, ONE), reference.train(job))
    for name, fields in {"ddp": {}, "sharded": {"strategy": sharded(3)}}.items():
        assert recorded_orders(pool.run(job.variant(name, **fields), THREE)) == recorded_orders(job)


def assert_herds(pool, job, gradients):
    """Reshuffling's bound grows with the root of the rows, and a balanced order's does not."""
    job.spec |= {"epochs": 9, "max_steps": None, "batch_size": 128, "log_every": 100}
    job.spec["optimizer"] = {"learning_rate": 0, "sgd": {}}
    job.spec["data"]["partitions"] = 2
    pool.run(job, TWO_DEVICES)
    first, last = (herding_bound(job, gradients, epoch) for epoch in (0, 8))
    assert last < first / 4


@every_kind
def test_a_sketch_balances_gradients_that_it_has_room_for(pool, tmp_path, kind):
    """The 620 numbers of these gradients span six directions."""
    x, y = (torch.randn(4096, 2) @ torch.randn(2, width) for width in (30, 20))
    job = make_frozen_job(tmp_path, x, y, **ordering(kind, sketch_size=100))
    with_bias = torch.cat([x, torch.ones(len(x), 1)], 1)
    assert_herds(pool, job, (y[:, :, None] * with_bias[:, None]).flatten(1).double().numpy())


def test_the_default_sketch_balances_a_wide_layer_with_one_output(pool, tmp_path):
    x = torch.randn(2048, 3) @ torch.randn(3, 1100)
    job = make_frozen_job(tmp_path, x, ordering={"cd_grab": {}}, record_order=True)
    assert_herds(pool, job, x.double().numpy())


@pytest.mark.parametrize(
    ("make", "precision"), [(embedding, "float32"), (convolutions, "float32"), (tied, "bfloat16")]
)
def test_a_sketch_balances_an_exported_model(pool, tmp_path, make, precision):
    case = make()
    job = case.job(tmp_path, precision=precision, **ordering("cd_grab", sketch_size=40))
    distinct, drawn = case.rows(8), torch.randint(8, (2048,))
    save_file({name: it[drawn] for name, it in distinct.items()}, tmp_path / "train.safetensors")
    assert_herds(pool, job, row_gradients(job, case.module, distinct)[drawn])


@every_kind
def test_order_sum_norm_is_the_norm_after_a_recent_step(pool, tmp_path, kind):
    fields = {"widths": (7, 3), "loss": "mse", "rows": 96, "batch_size": 12, "epochs": 4}
    job = pool.run(balanced_job(tmp_path, kind, **fields), ONE)
    longer = pool.run(job.variant("longer", epochs=5), ONE)
    per_step = 4 if kind == "grab" else 2
    scans = replay(longer).balance()[1]
    norms = [norm for it in scans for norm in it.norms[per_step - 1 :: per_step]]
    for line in job.lines()[8:]:
        # The end of the last epoch is the oldest that it can be.
        recent = norms[8 * line["epoch"] - 1 : line["step"]]
        assert pytest.approx(line["order_sum_norm"], rel=1e-4) in recent

    shuffled = pool.run(job.variant("shuffled", ordering={"reshuffle": {}}), ONE)
    assert not any("order_sum_norm" in line for line in shuffled.lines())


@pytest.mark.parametrize("strategy", [{"ddp": {}}, sharded(3), {"local_sgd": {}}], ids=str)
def test_the_phases_make_up_the_training_time(pool, tmp_path, strategy):
    job = balanced_job(tmp_path, "pair_balance", widths=(300, 200, 3), rows=600, strategy=strategy)
    job.spec["ordering"] = {"pair_balance": {}}
    summary = pool.run(job, THREE).summary()
    phases = summary["phase_seconds"]
    assert phases.keys() == {"data", "forward_backward", "communication", "ordering", "update"}
    assert min(phases.values()) > 0
    assert 0.5 < sum(phases.values()) / summary["train_seconds"] < 1.05

    shuffled = pool.run(job.variant("shuffled", ordering={"reshuffle": {}}), THREE)
    assert shuffled.summary()["phase_seconds"]["ordering"] == 0


PRIVATE = {
    "data": {"private": {"name": "rows", "sites": ["a"]}, "classes": 3},
    "strategy": "fedavg",
}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"strategy": "local_sgd"}, "with local_sgd, use pair_balance or grab"),
        ({"strategy": "diloco"}, "ordering.cd_grab: needs all partitions to step together"),
        (PRIVATE | {"ordering": "pair_balance"}, "pair_balance: cannot be used with private data"),
        (PRIVATE | {"ordering": "grab"}, "ordering.grab: cannot be used with private data"),
        (ordering("grab", sketch_size=-1), "ordering.grab.sketch_size"),
        (ordering("cd_grab", sketch_size=2**22 + 1), "ordering.cd_grab.sketch_size"),
        ({"ordering": {"reshuffle": {"sketch_size": 8}}}, "sketch_size"),
    ],
)
def test_what_is_refused_at_submission(pool, tmp_path, fields, complaint):
    job = make_job(tmp_path, ordering="cd_grab").variant("refused", **fields)
    refusal = pool.cluster(ONE).run("submit", job.write(), check=False)
    assert refusal.returncode == 1
    assert complaint in refusal.stderr
    assert "refused" not in pool.cluster(ONE).run("list").stdout


def test_a_model_with_nothing_to_balance_is_refused(pool, tmp_path):
    case = Case(Net(lambda net, x: net.norm(x), norm=nn.LayerNorm(3)), models.floats(3))
    with pytest.raises(RuntimeError, match="no linear layer, embedding or convolution"):
        pool.run(case.job(tmp_path, **ordering("cd_grab")), ONE)


@pytest.mark.parametrize(
    ("widths", "batch_size"), [((2100, 2000), 16), ((1000, 1000), 600)], ids=["one", "a batch"]
)
def test_vectors_that_are_too_long_are_refused(pool, tmp_path, widths, batch_size):
    job = balanced_job(tmp_path, "grab", widths=widths, loss="mse", rows=600, batch_size=batch_size)
    with pytest.raises(RuntimeError, match=r"too long .* set sketch_size to between 1 and \d+"):
        pool.run(job, ONE)
