"""The entry point of the PyTorch importer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from regal_env.core.errors import InputError, require_extra
from regal_env.graph.graph import Graph
from regal_env.graph.importers.costs import DEFAULT_COSTS, Costs, check_costs
from regal_env.graph.importers.machine_load import warn_if_busy

if TYPE_CHECKING:
    import torch


def from_torch(
    model: "torch.nn.Module | torch.export.ExportedProgram",
    args: "tuple[Any, ...] | torch.Tensor" = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool = False,
    costs: Costs = DEFAULT_COSTS,
) -> Graph:
    """Import a PyTorch model as the computation graph of one call, with an op per ATen kernel.

    The model isn't modified. A roofline estimate needs only shapes, so the model and its inputs may
    be on the meta device. This function needs the `torch` extra.

    `torch.export` discards activation checkpointing, custom autograd Functions and gradient hooks,
    and with `backward=True` an `EstimateWarning` reports them. An `ExportedProgram` has already
    lost all but the hooks on its parameters, so pass the module itself to get these warnings.

    Args:
        model: A module, which is traced with `torch.export`, or an already exported program.
        args: The positional example inputs, or a single tensor. A program with static shapes needs
            none. A module's inputs and outputs may include objects that hold tensors, such as a
            key-value cache.
        kwargs: The keyword example inputs.
        backward: Whether to add the backward pass, which computes the gradient of each parameter
            and input that requires one. If the first differentiable output has one element, it is
            the loss. Otherwise all outputs are differentiated, but tensors inside objects only if
            no other output is differentiable.
        costs: A `Roofline` to estimate each op's run time, or `"timed"` to measure it on the
            model's device.

    Returns:
        The graph, with costs in microseconds and sizes in bytes. Its control edges keep in-place
        writes and random ops in the model's order.

    Raises:
        InputError: The model can't be exported, or it uses an unsupported op.
        MissingExtraError: The `torch` extra isn't installed.

    Examples:
        >>> import torch
        >>> from regal_env import from_torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(10, 20, bias=False), torch.nn.ReLU())
        >>> graph = from_torch(model, torch.ones(3, 10))
        >>> [op.name for op in graph.ops]
        ['0.weight', 'input', '0.mm', '1.relu']
        >>> graph.ops[-1].output_sizes
        (240,)
    """
    require_extra("from_torch", "torch", "torch")
    import torch

    from regal_env.graph.importers.torch.export import ExportResult, export_module
    from regal_env.graph.importers.torch.program import record_program

    check_costs(costs)
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    kwargs = dict(kwargs or {})
    if isinstance(model, torch.export.ExportedProgram):
        export, name = ExportResult(model, args, kwargs), "ExportedProgram"
    elif isinstance(model, torch.nn.Module):
        export, name = export_module(model, args, kwargs, backward=backward), type(model).__name__
    else:
        raise InputError(
            f"from_torch takes a torch.nn.Module or an ExportedProgram, not {type(model).__name__}"
        )
    with warn_if_busy(name):
        builder, outputs = record_program(export, backward=backward, costs=costs)
    return builder.finish(outputs, name)
