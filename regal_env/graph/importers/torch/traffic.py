"""The memory traffic of ATen ops, for the roofline model."""

import math
import re
from typing import Any

import numpy as np
import torch

from regal_env.graph.importers.torch.workload import aten_name

# These read one element of their first argument for each element of their result.
_LOOKING_UP = re.compile(
    r"embedding|gather|(_unsafe_)?index|index_select|take|(narrow|slice|select|diagonal)_copy"
)
# These replace their first argument's values without reading them.
_OVERWRITING = re.compile(
    r"(copy|fill|zero|bernoulli|normal|uniform|random|exponential|geometric|cauchy|log_normal)_"
)
_ACCUMULATING = re.compile(r"(index|scatter)_(add|reduce)_|embedding_renorm_")


def bytes_moved(
    func: Any, arguments: dict[str, Any], read: list[torch.Tensor], written: list[torch.Tensor]
) -> int:
    """Return the number of bytes that a call reads and writes.

    Each input and output counts once. Of a view, only the visible elements count, and of an indexed
    tensor only the selected elements.

    Args:
        func: The ATen overload.
        arguments: The call's arguments by name.
        read: The tensors among the arguments, unless only their shapes are used.
        written: The tensors that the call creates or modifies.
    """
    name = aten_name(func)
    total = sum(map(_distinct_bytes, read + written))
    # Each entry is a tensor that was counted in full, and the number of elements really accessed.
    partial = [
        (arguments[argument], count) for argument, count in _partial_reads(name, arguments, written)
    ]
    partial += [(arguments[each.name], 0) for each in func._schema.arguments if each.is_out]
    updated = _updated_elements(name, arguments)
    if updated is not None:
        accumulates = (
            _ACCUMULATING.fullmatch(name) or arguments.get("accumulate") or "reduce" in arguments
        )
        partial += [(arguments["self"], updated), (arguments["self"], updated * bool(accumulates))]
    for tensor, count in partial:
        if any(tensor is each for each in read):
            total -= max(0, _distinct_bytes(tensor) - count * tensor.element_size())
    return total


def _partial_reads(
    name: str, arguments: dict[str, Any], written: list[torch.Tensor]
) -> list[tuple[str, int]]:
    """Return the name of each argument that is only partly read, and the elements read from it."""
    if _LOOKING_UP.fullmatch(name):
        return [(next(iter(arguments)), written[0].numel())]
    if _OVERWRITING.fullmatch(name):
        return [("self", 0)]
    if name.startswith("_embedding_bag") and "weight" in arguments:
        return [("weight", arguments["indices"].numel() * arguments["weight"].shape[1])]
    if name in ("nll_loss_forward", "nll_loss2d_forward"):
        return [("self", arguments["target"].numel())]
    if name in ("nll_loss_backward", "nll_loss2d_backward"):
        return [("self", 0)]
    if name.startswith("scatter") and "src" in arguments:
        return [("src", arguments["index"].numel())]
    return []


def _updated_elements(name: str, arguments: dict[str, Any]) -> int | None:
    """Return how many elements an indexed in-place write updates at most, or None for other ops.

    The out-of-place variants return None too, because they copy the entire tensor first.
    """
    target: Any = arguments.get("self")
    match name:
        case "index_copy_" | "index_add_" | "index_reduce_" | "index_fill_":
            length = target.shape[arguments["dim"]] if target.ndim else 1
            return int(arguments["index"].numel() * target.numel() // max(length, 1))
        case "scatter_" | "scatter_add_" | "scatter_reduce_" | "put_":
            return int(arguments["index"].numel())
        case "index_put_" | "_index_put_impl_":
            return _indexed_elements(target.shape, arguments["indices"])
        case "masked_scatter_":
            return int(arguments["source"].numel())
        case "embedding_renorm_":
            return int(arguments["indices"].numel() * target.shape[1])
    return None


def _indexed_elements(shape: torch.Size, indices: list[torch.Tensor | None]) -> int:
    """Return the number of elements in `tensor[indices]`, assuming that masks are all true."""
    remaining, sliced = list(shape), 1
    index_shapes, mask_sizes = [], []
    for index in indices:
        if index is None:
            sliced *= remaining.pop(0)
        elif index.dtype in (torch.bool, torch.uint8):
            mask_sizes.append(index.numel())
            del remaining[: index.ndim]
        else:
            index_shapes.append(tuple(index.shape))
            del remaining[0]
    # A mask's true entries are broadcast against the other indices.
    selected = max([math.prod(np.broadcast_shapes(*index_shapes)), *mask_sizes])
    return selected * sliced * math.prod(remaining)


def _distinct_bytes(tensor: torch.Tensor) -> int:
    """Return the bytes of a tensor's distinct elements. A broadcast axis (stride 0) adds none."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return math.prod(size for size, stride in steps if stride) * tensor.element_size()
