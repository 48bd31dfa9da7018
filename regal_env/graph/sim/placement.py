"""Conversion between a placement, which gives only each op's device, and a plan's steps."""

import numpy as np
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError, pluralize
from regal_env.graph.graph import Graph
from regal_env.graph.sim.steps import Steps, is_run, num_items, send_item
from regal_env.graph.sim.tables import Tables


def steps_of_placement(graph: Graph, tables: Tables, placement: ArrayLike) -> Steps:
    """Run the ops in `graph.program_order`, and send each tensor just before it is first read.

    Args:
        graph: The problem's graph.
        tables: The problem's arrays.
        placement: `[op]` Each op's device.

    Returns:
        The plan's steps.
    """
    (ops, devices), given = tables.cost.shape, np.asarray(placement)
    if given.shape != (ops,) or given.dtype.kind not in "iu":
        raise InputError(f"a placement is an integer for each of the {pluralize(ops, 'op')}")
    if not ((given >= 0) & (given < devices)).all():
        raise InputError(f"the placement has a device outside 0 to {devices - 1}")
    device_of, position = given.astype(np.int64), np.argsort(graph.program_order)
    remote = np.flatnonzero(device_of[tables.readers] != device_of[tables.producer[tables.inputs]])
    remote = remote[position[tables.readers[remote]].argsort(kind="stable")]
    copies = tables.inputs[remote] * devices + device_of[tables.readers[remote]]
    sends = remote[np.sort(np.unique(copies, return_index=True)[1])]
    served = np.concatenate((tables.readers[sends], np.arange(ops)))
    order = position[served].argsort(kind="stable")
    items = np.concatenate((send_item(tables, tables.inputs[sends]), np.arange(ops)))
    return Steps(items[order], device_of[served][order])


def placement_of_steps(tables: Tables, steps: Steps) -> Ints:
    """Return the device on which a plan runs each op.

    Args:
        tables: The problem's arrays.
        steps: A plan without recomputation, or a prefix of one. Its indices are checked.

    Returns:
        `[op]` Each op's device, or -1 for an op that the steps don't run.
    """
    (ops, devices), (item, device) = tables.cost.shape, steps
    if not (
        item.shape == device.shape
        and ((item >= 0) & (item < num_items(tables)) & (device >= 0) & (device < devices)).all()
    ):
        raise InputError("invalid steps: an item or a device is out of range")
    placement, runs = np.full(ops, -1, dtype=np.int64), is_run(tables, item)
    placement[item[runs]] = device[runs]
    return placement
