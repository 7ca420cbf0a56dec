"""One forward and backward pass of a module or of its export, without side effects."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from ._batch import Batch

# The arguments that a worker changes to evaluate, as in worker/model/graph/evaluation_mode.cc.
EVALUATION = {"train": False, "training": False, "use_input_stats": False, "dropout_p": 0.0}


@dataclass(frozen=True)
class Result:
    outputs: list[Tensor]
    gradients: dict[str, Tensor]
    buffers: dict[str, Tensor]


@contextmanager
def mode(module: nn.Module, training: bool | None) -> Iterator[None]:
    """Sets the mode, unless it is None, and afterwards gives each submodule its own back."""
    before = {part: part.training for part in module.modules()}
    try:
        if training is not None:
            module.train(training)
        yield
    finally:
        if training is not None:
            module.train(before[module])
        for part, was_training in before.items():
            part.training = was_training


def run_module(module: nn.Module, batch: Batch, *, seed: int = 0, backward: bool = True) -> Result:
    args, kwargs = batch.copy().arguments()
    with _scratch_state(module), _seeded(seed), torch.set_grad_enabled(backward):
        outputs = module(*args, **kwargs)
        return _finish(outputs, dict(module.named_parameters()), dict(module.named_buffers()))


def run_program(
    program: ExportedProgram, module: nn.Module, batch: Batch, *, flipped: bool = False
) -> Result:
    """Runs the graph as a worker does: on bare copies of the tensors, which have no hooks.

    `flipped` turns it into evaluation mode by the worker's rule.
    """
    state = {
        **program.constants,
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }
    distinct = {id(t): t for t in state.values() if isinstance(t, Tensor)}
    copies = {k: t.detach().clone().requires_grad_(t.requires_grad) for k, t in distinct.items()}
    inputs = iter(batch.copy().tensors.values())
    arguments = [
        next(inputs) if spec.target is None else copies[id(state[spec.target])]
        for spec in program.graph_signature.input_specs
    ]
    graph = _flip(program.graph_module) if flipped else program.graph_module
    with _seeded(0), torch.enable_grad():
        return _finish(
            graph(*arguments),
            {name: copies[id(t)] for name, t in module.named_parameters()},
            {name: copies[id(t)] for name, t in module.named_buffers()},
        )


def _finish(
    returned: object, parameters: Mapping[str, Tensor], buffers: Mapping[str, Tensor]
) -> Result:
    outputs = [leaf for leaf in tree_leaves(returned) if isinstance(leaf, Tensor)]
    trainable = {name: p for name, p in parameters.items() if p.requires_grad}
    gradients = {}
    if trainable and outputs and outputs[0].requires_grad:
        # Unequal weights, since the plain sum of a normalized output has no gradient.
        weights = torch.rand(outputs[0].shape, generator=torch.Generator().manual_seed(0)) + 0.5
        # Reentrant checkpointing works with `backward` alone.
        (outputs[0] * weights).sum().backward()
        gradients = {
            name: torch.zeros_like(p) if p.grad is None else p.grad.to_dense()
            for name, p in trainable.items()
        }
    return Result(
        [output.detach() for output in outputs],
        gradients,
        {name: buffer.detach() for name, buffer in buffers.items()},
    )


def _flip(original: fx.GraphModule) -> fx.GraphModule:
    root = copy.deepcopy(original)
    for part in root.modules():
        if not isinstance(part, fx.GraphModule):
            continue
        for node in part.graph.nodes:
            if not isinstance(node.target, torch._ops.OpOverload):
                continue
            names = [argument.name for argument in node.target._schema.arguments]
            given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
            if "running_mean" in given and given["running_mean"] is None:
                continue
            for name, off in EVALUATION.items():
                if name in node.kwargs:
                    node.update_kwarg(name, off)
                elif name in given:
                    node.update_arg(names.index(name), off)
        part.recompile()
    return root


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _scratch_state(module: nn.Module) -> Iterator[None]:
    """Lets the module write to copies. Its parameters stay the same objects, with their hooks."""
    weights = {parameter: (parameter.data, parameter.grad) for parameter in module.parameters()}
    buffers = {part: dict(part._buffers) for part in module.modules()}
    copies = {buffer: buffer.clone() for buffer in module.buffers()}
    try:
        for parameter, (data, _) in weights.items():
            parameter.data, parameter.grad = data.clone(), None
        for part, own in buffers.items():
            part._buffers.update({name: copies[b] for name, b in own.items() if b is not None})
        yield
    finally:
        for parameter, (data, gradient) in weights.items():
            parameter.data, parameter.grad = data, gradient
        for part, own in buffers.items():
            part._buffers.update(own)
