"""Graphs of PyTorch modules."""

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
    """The graph of one call of a model, with an op for each ATen kernel. The model isn't changed.

    A roofline needs shapes alone, so the model and its inputs may be on the meta device.

    Args:
        model: A module, which is put through `torch.export`, or a program exported already.
        args, kwargs: Example inputs. A program of fixed shapes needs none. A module's inputs and
            outputs may include objects that hold tensors, such as a key-value cache.
        backward: Also compute the gradient of each parameter and input that requires one. If the
            first differentiable output is a single number it is the loss. If not, every output is
            given a gradient.
        costs: A `Roofline`, or `"timed"` to time each op on the model's device.

    Returns:
        The graph. Its control edges order in-place writes and random ops as the model does.
    """
    require_extra("from_torch", "torch", "torch")
    import torch

    from regal_env.graph.importers.torch.export import Export, export_module
    from regal_env.graph.importers.torch.program import record_program

    check_costs(costs)
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    kwargs = dict(kwargs or {})
    if isinstance(model, torch.export.ExportedProgram):
        export, name = Export(model, args, kwargs), "ExportedProgram"
    elif isinstance(model, torch.nn.Module):
        export, name = export_module(model, args, kwargs, backward=backward), type(model).__name__
    else:
        raise InputError(
            f"from_torch takes a torch.nn.Module or an ExportedProgram, not {type(model).__name__}"
        )
    with warn_if_busy(name):
        builder, outputs = record_program(export, backward=backward, costs=costs)
    return builder.finish(outputs, name)
