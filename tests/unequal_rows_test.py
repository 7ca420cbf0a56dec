"""Rows of unequal length and the fused loss, against PyTorch on the padded batch."""

import json

import muster
import pyarrow
import pytest
import torch
from pyarrow import parquet
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from tests.harness import cluster as programs
from tests.harness import eager, unequal
from tests.harness.checks import assert_matches
from tests.harness.jobs import TOLERANCE, distance, sharded
from tests.harness.models import Case

pytest_plugins = ["tests.harness.fixtures"]

GROUPED, PADDED = "grouped by length", "padded to the longest of their batch"


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    torch.manual_seed(0)
    case = unequal.gpt2()
    return case, case.job(tmp_path_factory.mktemp("gpt2"))


@pytest.mark.parametrize(
    ("make", "notice"),
    [
        (unequal.bert, GROUPED),
        (lambda: unequal.bert(mask=False), PADDED),
        (unequal.t5, GROUPED),
        (unequal.tagger, GROUPED),
        (unequal.pooler, PADDED),
    ],
    ids=["bert", "bert without a mask", "t5", "tagger", "pooler"],
)
def test_the_result_is_that_of_the_padded_batch(pool, tmp_path, make, notice):
    torch.manual_seed(0)
    case = make()
    job = case.job(tmp_path)
    assert notice in pool.submit(job, "cpu,cpu cpu")
    assert_matches(job, case.expected(job), 1e-4)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"strategy": sharded(), "micro_batch_size": 2},
        {"strategy": sharded(1)},
        {"strategy": {"local_sgd": {}}, "period": {"steps": 2}},
    ],
    ids=["ddp", "stage 3", "stage 1", "averaging"],
)
def test_strategies_count_the_tokens(pool, gpt2, request, fields):
    case, job = gpt2
    job = job.variant(request.node.callspec.id.replace(" ", "-"), **fields)
    job.spec["data"]["partitions"] = 1
    assert "tokens/s" in pool.submit(job, "cpu,cpu cpu")
    assert_matches(job, case.expected(job), 1e-4)
    assert job.summary()["tokens"] == sum(len(row["input_ids"]) for row in case.rows)
    assert job.lines()[-1]["tokens_per_second"] > 0


def test_parquet_lists_give_the_same_bits_and_eval_reads_them(pool, gpt2):
    case, job = gpt2
    for name, rows in (("a", case.rows[:44]), ("b", case.rows[44:]), ("test", case.rows[:8])):
        columns = {key: [row[key].tolist() for row in rows] for key in rows[0]}
        parquet.write_table(pyarrow.table(columns), job.folder / f"{name}.parquet")
    lists = job.variant("lists", data={"train": ["a.parquet", "b.parquet"]})
    packed = pool.run(job.variant("packed"), "cpu")
    assert distance(pool.run(lists, "cpu").weights(), packed.weights()) == 0
    scored = programs.muster("eval", lists.output, job.folder / "test.parquet", "--json")
    loss = packed.summary()["validation"]["loss"]
    assert json.loads(scored.stdout)["loss"] == pytest.approx(loss, abs=TOLERANCE)


def test_a_lost_worker_does_not_change_the_result_with_dropout(pool, cluster, tmp_path):
    job = unequal.gpt2(0.1).job(tmp_path)
    undisturbed = pool.run(job.variant("undisturbed"), "cpu cpu")
    job.spec["workers"] = {"min": 1, "max": 2}
    cluster.start_workers("forward:4:kill", "")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert distance(job.weights(), undisturbed.weights()) < TOLERANCE


def write_lengths(path, lengths):
    tokens = {name: torch.ones(5, dtype=torch.int64) for name in ("input_ids", "labels")}
    save_file(tokens | {f"{name}.lengths": torch.tensor(lengths) for name in tokens}, path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda path: muster.pack(path, input_ids=[[1], [2, 999]], labels=[[1], [2, 3]]),
            "row 1 (from 0), element 1 of input_ids: 999 is not among",
        ),
        (
            lambda path: muster.pack(path, input_ids=[[1], [2] * 65], labels=[[1], [2] * 65]),
            # GPT-2's archive does not state its longest row.
            "embedding in transformer.wpe: index out of range",
        ),
        (
            lambda path: muster.pack(
                path, input_ids=[[1, 2, 3], [2, 3]], labels=[[1, 2], [1, 2, 3]]
            ),
            "labels",
        ),
        (lambda path: write_lengths(path, [2, 2]), "their sum must be 5"),
        (lambda path: write_lengths(path, [6, -1]), "a positive whole number"),
    ],
    ids=["token", "too long", "misaligned", "short sum", "negative"],
)
def test_bad_rows_are_named(pool, gpt2, tmp_path, write, message):
    write(tmp_path / "bad.safetensors")
    job = gpt2[1].variant("bad", data={"train": [str(tmp_path / "bad.safetensors")]})
    job.spec["output"] = str(tmp_path / "run")
    assert message in pool.cluster("cpu").refusal(job, "--wait")


def test_a_row_past_the_archives_limit_is_named(pool, tmp_path):
    job = unequal.bert().job(tmp_path)
    muster.pack(tmp_path / "train.safetensors", input_ids=[[1], [2] * 513], labels=[0, 1])
    refusal = pool.cluster("cpu").refusal(job, "--wait")
    assert "row 1 (from 0): input_ids has the shape [513], but" in refusal


class Shifting(nn.Module):
    """Slices its logits, scales its loss, and has more positions than one chunk holds."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(50, 8), nn.Linear(8, 40_000)

    def forward(self, input_ids, labels):
        logits = self.out(self.words(input_ids))[:, :-1].float().reshape(-1, 40_000)
        return (0.5 * functional.cross_entropy(logits, labels[:, 1:].reshape(-1)),)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-3)])
def test_the_fused_loss_in_chunks(pool, tmp_path, precision, tolerance):
    def rows(count):
        tokens = torch.randint(50, (count, 40))
        return {"input_ids": tokens, "labels": (tokens * 799).where(tokens % 5 > 0, -100)}

    case = Case(Shifting(), rows, "model")
    optimizer = {"learning_rate": 1, "sgd": {}}
    job = case.job(tmp_path, 24, max_steps=3, precision=precision, optimizer=optimizer)
    assert_matches(pool.run(job, "cpu"), eager.train(job, case.module), tolerance)
