"""muster.train, with a dict, a path, and a module with its tensors."""

import copy
import json
import os
import signal
import subprocess
import sys

import muster
import numpy as np
import psutil
import pytest
import torch
from torch import nn

from tests.harness.cluster import BIN, PATIENCE, wait_for

ONE_CORE = {"devices": "cpu", "threads": 1}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("a,b\n" + "".join(f"{i},{2 * i}\n" for i in range(64)))


def table_job(**fields):
    data = {"train": "rows.csv", "label": "b", "standardize": True}
    return {"model": "linear", "loss": "mse", "data": data, **fields}


def test_a_module_ends_with_the_weights_that_pytorch_gives_it(capsys):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    expected = copy.deepcopy(module)
    x, y = torch.randn(48, 5), torch.randint(3, (48,))
    result = muster.train(
        module,
        x.double().numpy(),
        y,
        loss="cross_entropy",
        validation=(x[:10], y[:10]),
        batch_size=np.int64(16),
        ordering="sequential",
        optimizer={"sgd": {}, "learning_rate": 0.5},
        workers=2,
    )
    optimizer = torch.optim.SGD(expected.parameters(), lr=0.5)
    for rows, labels in zip(x.split(16), y.split(16), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(expected(rows), labels).backward()
        optimizer.step()
    torch.testing.assert_close(module.state_dict(), expected.state_dict())
    assert result.summary == json.loads((result.output / "summary.json").read_text())
    assert result.summary["validation"]["examples"] == 10
    assert result.summary["spec"]["workers"]["min"] == 2
    assert "3/3" in capsys.readouterr().err


def test_a_dict_without_a_name_can_be_run_again(tmp_path, capsys):
    first, second = (muster.train(table_job(), progress=False, **ONE_CORE) for _ in range(2))
    assert first.output != second.output
    assert first.output.parent == second.output.parent == tmp_path.resolve() / "runs"
    assert first.summary["steps"] == 2
    assert capsys.readouterr() == ("", "")


def test_keywords_replace_the_fields_of_a_file(tmp_path):
    (tmp_path / "-job.yaml").write_text(json.dumps(table_job(epochs=9)))
    result = muster.train("-job.yaml", epochs=3, output=tmp_path / "a, 'b' #c", **ONE_CORE)
    assert (result.summary["steps"], result.output.name) == (6, "a, 'b' #c")


def test_errors_carry_the_message():
    with pytest.raises(muster.Error, match=r'^unknown field "epoch"; the nearest is "epochs"'):
        muster.train(table_job(epoch=1))
    with pytest.raises(muster.JobError, match=r'job wrong failed: .*no column "c"') as caught:
        muster.train(table_job(name="wrong"), data={"train": "rows.csv", "label": "c"}, **ONE_CORE)
    assert caught.value.state == "FAILED"
    with pytest.raises(TypeError, match="needs loss="):
        muster.train(nn.Linear(1, 1), torch.ones(2, 1), torch.ones(2, 1))


def test_a_module_never_gets_weights_for_scaled_inputs():
    rows = torch.randn(8, 1)
    with pytest.raises(ValueError, match="scale the tensors yourself"):
        muster.train(nn.Linear(1, 1), rows, rows, loss="mse", data={"standardize": True})


ENDLESS = """
import signal, sys, torch, muster
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
module = torch.nn.Linear(2, 1)
try:
    muster.train(module, torch.randn(64, 2), torch.randn(64, 1), loss="mse", epochs=10**8,
                 output="run", devices="cpu", threads=1, checkpoint={"every_steps": 0})
except (KeyboardInterrupt, SystemExit):
    torch.save(module.state_dict(), "module.pt")
"""


@pytest.mark.parametrize(
    "sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name
)
def test_the_work_is_saved_and_no_process_stays_when_python_stops(tmp_path, sent):
    metrics = tmp_path / "run/metrics.jsonl"
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        # Bazel starts tests with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as python:
        try:
            wait_for(lambda: metrics.exists() and metrics.stat().st_size > 0, "a step")
            started = psutil.Process(python.pid).children(recursive=True)
            python.send_signal(sent)
            python.wait(PATIENCE)
        finally:
            python.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(started) == 3
    wait_for(lambda: all(map(has_ended, started)), "the programs to end")
    (checkpoint,) = (tmp_path / "run/checkpoints").iterdir()
    saved = nn.Linear(2, 1)
    muster.load(saved, checkpoint)
    if sent != signal.SIGKILL:
        torch.testing.assert_close(torch.load("module.pt"), saved.state_dict())
