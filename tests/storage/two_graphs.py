"""A model whose export names a second archive, which its readers must find beside it."""

import torch

from tests.harness.models import Case, Net, floats


def two_graphs() -> Case:
    torch.manual_seed(0)
    net = Net(lambda net, x: net.layer(x) * (1 if net.training else 2), layer=torch.nn.Linear(6, 3))
    return Case(net, floats(6))
