"""Muon with AdamW for the other parameters: the formulas of docs/jobs.md, in float32."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

MUON = {"learning_rate": 0.01, "muon": {"adamw": {"epsilon": 1e-4}}}
# It has a tall matrix, a wide one and a square one before its output layer.
WIDTHS = (7, 24, 13, 13, 3)


def matrices(settings: dict[str, Any], module: nn.Module) -> list[Tensor]:
    """Without patterns, it takes the module's last linear layer for its output."""
    if patterns := settings.get("match"):
        return [
            parameter
            for name, parameter in module.named_parameters()
            if parameter.dim() == 2 and any(fnmatchcase(name, it) for it in patterns)
        ]
    layers: list[Any] = [it for it in module.modules() if type(it).__name__ in ("Linear", "Conv1D")]
    return [layer.weight for layer in layers[:-1] if layer.weight.requires_grad]


def orthogonalize(update: Tensor) -> Tensor:
    tall = update.shape[0] > update.shape[1]
    x: Tensor = update.T if tall else update
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    return x.T if tall else x


class Muon(torch.optim.Optimizer):
    def __init__(self, spec: dict[str, Any], parameters: list[Any], module: nn.Module) -> None:
        super().__init__(parameters, {"lr": spec["learning_rate"]})
        self.settings = {"momentum": 0.95, "nesterov": True, "weight_decay": 0.1} | spec["muon"]
        self.adamw = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "weight_decay": 0.01}
        self.adamw |= self.settings.get("adamw", {})
        self.matrices = set(matrices(self.settings, module))

    def matrix_direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        mu = self.settings["momentum"]
        momentum = state["momentum"] = mu * state.get("momentum", 0) + (1 - mu) * gradient
        update = (1 - mu) * gradient + mu * momentum if self.settings["nesterov"] else momentum
        return orthogonalize(update).mul(0.2 * max(gradient.shape) ** 0.5)

    def adamw_direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        beta1, beta2 = self.adamw["beta1"], self.adamw["beta2"]
        t = state["t"] = state.get("t", 0) + 1
        m = state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * gradient
        v = state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * gradient**2
        return torch.div(m / (1 - beta1**t), (v / (1 - beta2**t)).sqrt() + self.adamw["epsilon"])

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                is_matrix = parameter in self.matrices
                direction = self.matrix_direction if is_matrix else self.adamw_direction
                own_decay = (self.settings if is_matrix else self.adamw)["weight_decay"]
                parameter.mul_(1 - group["lr"] * group.get("weight_decay", own_decay))
                parameter.sub_(group["lr"] * direction(parameter.grad, self.state[parameter]))
