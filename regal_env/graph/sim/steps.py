"""The array form of a plan, and the functions that tell what kind of step an entry is.

A step either runs an op or sends a tensor. Use these functions rather than arithmetic on
`Steps.item`. They are inlined in numba code, and also accept arrays when called from Python.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import inner
from regal_env.core.errors import InputError
from regal_env.graph.sim.tables import Tables

Index = TypeVar("Index", int, Ints)


class Steps(NamedTuple):
    """A valid plan as two arrays with one entry per step, in execution order.

    Attributes:
        item: What each step does. For a run, this is the op's index in `Graph.ops`. For a send, it
            is `send_item(tables, tensor)`: the number of ops plus the tensor's index. A plan with
            recomputation can also name a send's source, with `send_item_from`.
        device: The device on which the op runs, or to which the tensor is sent.
    """

    item: Ints
    device: Ints


@inner
def is_run(tables: Tables, item: int | Ints) -> Any:
    """Return whether a step runs an op, as opposed to sending a tensor.

    Args:
        tables: The problem's arrays.
        item: An entry of `Steps.item`, or an array of entries.

    Returns:
        True for a run, whose `item` is then the op's index. An array gives a Boolean array.
    """
    return item < len(tables.cost)


@inner
def sent_tensor(tables: Tables, item: Index) -> Index:
    """Return the tensor that a send step transfers.

    Args:
        tables: The problem's arrays.
        item: The `Steps.item` entry of a send, or an array of such entries.

    Returns:
        The tensor's index in `Graph.tensors`, or an array of indices.
    """
    return item - len(tables.cost)


@inner
def send_item(tables: Tables, tensor: Index) -> Index:
    """Return the `Steps.item` entry that stands for sending a tensor.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index in `Graph.tensors`, or an array of indices.

    Returns:
        The entry, or an array of entries.
    """
    return len(tables.cost) + tensor


@inner
def send_item_from(tables: Tables, tensor: int, source: int) -> int:
    """Return the `Steps.item` entry of a send from a given device, in a plan with recomputation.

    Args:
        tables: The problem's arrays.
        tensor: The tensor's index in `Graph.tensors`.
        source: The sending device, or -1 for the device of the producer's latest run.

    Returns:
        The entry.
    """
    return len(tables.cost) + (source + 1) * len(tables.size) + tensor


@inner
def split_send_item(tables: Tables, item: int) -> tuple[int, int]:
    """Return the tensor and the source of any send. This is the inverse of `send_item_from`.

    Args:
        tables: The problem's arrays.
        item: The `Steps.item` entry of a send.

    Returns:
        The tensor's index, and the sending device or -1 if the step doesn't name one.
    """
    offset = item - len(tables.cost)
    return offset % len(tables.size), offset // len(tables.size) - 1


@inner
def num_items(tables: Tables) -> int:
    """Return the number of distinct `Steps.item` values: one per op and one per tensor.

    Args:
        tables: The problem's arrays.

    Returns:
        One more than the largest valid item.
    """
    return len(tables.cost) + len(tables.size)


def max_steps(tables: Tables) -> int:
    """Return the length of the longest plan, which sends every tensor to every other device.

    Args:
        tables: The problem's arrays.

    Returns:
        The number of steps.
    """
    ops, devices = tables.cost.shape
    return int(ops + len(tables.size) * (devices - 1))


def new_steps(tables: Tables) -> Steps:
    """Allocate zero-filled step arrays that are large enough for the longest plan."""
    count = max_steps(tables)
    return Steps(np.zeros(count, dtype=np.int64), np.zeros(count, dtype=np.int64))


@inner
def check_steps(tables: Tables, steps: Steps) -> None:
    """Raise an `InputError` if an index is out of range or there are too many steps for a plan."""
    num_ops, num_devices = tables.cost.shape
    if len(steps.item) != len(steps.device):
        raise InputError("invalid steps: item and device differ in length")
    if len(steps.item) > num_ops + len(tables.size) * (num_devices - 1):
        raise InputError("invalid steps: there are more than any plan of this problem has")
    valid_items = valid_devices = True
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        valid_items &= (item >= 0) & (item < num_items(tables))
        valid_devices &= (device >= 0) & (device < num_devices)
    if not valid_items:
        raise InputError("invalid steps: an item is neither an op nor a tensor of this problem")
    if not valid_devices:
        raise InputError("invalid steps: a device is out of range")
