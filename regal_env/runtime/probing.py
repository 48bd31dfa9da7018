"""Running one ATen call alone, to find its results' layouts, its scratch memory and its time.

Layouts come from the real kernel because PyTorch's shape functions for fake tensors don't always
give the same strides, types or storage sizes.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import TreeSpec, tree_flatten

from regal_env.core.errors import InputError
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.runtime.devices import synchronize
from regal_env.runtime.kernels import plain_dispatch
from regal_env.runtime.layouts import Layout, view_storage
from regal_env.runtime.memory import PeakMeter, allocated_size


class NewTensor(NamedTuple):
    """A result in a new storage. `owner` is the position of the first result in that storage."""

    layout: Layout
    size: int
    owner: int


class ReturnedArgument(NamedTuple):
    """A result that is the call's tensor argument number `position`, as in an in-place call."""

    position: int


class Probe(NamedTuple):
    """What was learned from running a call. `results` describes its flattened results."""

    results: list[Any]
    structure: TreeSpec
    seconds: float
    scratch: int


def synthetic_tensor(layout: Layout) -> torch.Tensor:
    """Return a tensor whose contents suit most kernels.

    Integers are 0, which is a valid index, and masks are true, which selects the most elements.
    """
    dtype = layout.dtype
    fill = 0.5 if dtype.is_floating_point or dtype.is_complex else dtype is torch.bool
    data = torch.full((layout.extent // dtype.itemsize,), fill, dtype=dtype, device=layout.device)
    return view_storage(data.untyped_storage(), layout)


def probe_call(function: Callable[..., Any], args: Any, kwargs: Any, device: torch.device) -> Probe:
    """Run a call twice: once to describe its results, and once to measure it."""
    with plain_dispatch():
        results, structure = _describe_results(function, args, kwargs)
        meter = PeakMeter(device)
        meter.start()
        try:
            synchronize(device)
            start = time.perf_counter()
            function(*args, **kwargs)
            synchronize(device)
            seconds = time.perf_counter() - start
        finally:
            peak = meter.stop()
    kept = sum(
        allocated_size(result.size, device)
        for position, result in enumerate(results)
        if isinstance(result, NewTensor)
        and result.owner == position
        and result.layout.device.type == device.type
    )
    return Probe(results, structure, seconds, max(0, peak - kept))


def _describe_results(
    function: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[list[Any], TreeSpec]:
    given = tensors_in((args, kwargs))
    layouts = list(map(Layout.of, given))
    leaves, structure = tree_flatten(function(*args, **kwargs))
    if layouts != list(map(Layout.of, given)):
        raise InputError("it resizes an argument. Give its `out` tensor the result's shape")
    positions = {id(tensor): position for position, tensor in enumerate(given)}
    given_storages = {tensor.untyped_storage()._cdata for tensor in given}
    owners: dict[int, int] = {}

    def describe(position: int, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) in positions:
            return ReturnedArgument(positions[id(leaf)])
        if leaf.layout != torch.strided or leaf.is_nested:
            raise InputError("it returns a sparse or nested tensor, whose size depends on the data")
        storage = leaf.untyped_storage()
        if storage._cdata in given_storages:
            raise InputError("it returns a view of an argument, which its schema doesn't declare")
        owner = owners.setdefault(storage._cdata, position)
        return NewTensor(Layout.of(leaf), storage.nbytes(), owner)

    return [describe(position, leaf) for position, leaf in enumerate(leaves)], structure
