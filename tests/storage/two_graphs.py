"""A model whose export names a second archive, which its readers must find beside it."""

from pathlib import Path
from typing import Any

import torch
from muster import export

from tests.harness.jobs import Job
from tests.harness.models import Case, Net, floats


def two_graph_job(folder: Path, **fields: Any) -> Job:
    torch.manual_seed(0)
    net = Net(lambda net, x: net.layer(x) * (1 if net.training else 2), layer=torch.nn.Linear(6, 3))
    job = Case(net, floats(6)).job(folder, **fields)
    export(net, torch.randn(3, 6), folder / "model.pt2")
    return job
