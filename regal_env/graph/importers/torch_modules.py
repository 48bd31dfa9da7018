"""Graphs of PyTorch modules."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from regal_env.core.errors import InputError, require_extra
from regal_env.graph.graph import Graph
from regal_env.graph.importers.costs import DEFAULT_COSTS, Costs, check_costs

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
        args, kwargs: Example inputs. A program of fixed shapes needs none.
        backward: Also compute the gradient of each parameter and input that requires one. If the
            first differentiable output is a single number it is the loss. If not, every output is
            given a gradient.
        costs: A `Roofline`, or `"timed"` to time each op on the model's device.
    """
    require_extra("from_torch", "torch", "torch")
    import torch

    from regal_env.graph.importers.torch_program import record_program

    check_costs(costs)
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    kwargs = dict(kwargs or {})
    if isinstance(model, torch.export.ExportedProgram):
        program, name = model, "ExportedProgram"
    elif isinstance(model, torch.nn.Module):
        name = type(model).__name__
        try:
            program = torch.export.export(model, args, kwargs, strict=False)
        except Exception as error:  # The model's own code runs here, and may raise anything.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"torch.export failed on {name} with these example inputs: "
                f"{type(error).__name__}: {cause}"
            ) from error
    else:
        raise InputError(
            f"from_torch takes a torch.nn.Module or an ExportedProgram, not {type(model).__name__}"
        )
    builder, outputs = record_program(program, args, kwargs, backward=backward, costs=costs)
    return builder.finish(outputs, name)
