"""The test of contiguity: no path of forward ops may leave a device and come back to it."""

import numpy as np

from regal_env._jit.arrays import Bools, Ints
from regal_env._jit.decorators import building_block, unchecked
from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.sim.tables import Tables


@building_block
def find_reentry(
    tables: Tables, is_backward: Bools, order: Ints, placement: Ints, parent: Ints
) -> int:
    """Find a forward op that a path of forward ops reaches after it has left that op's device.

    Args:
        tables: The problem's arrays.
        is_backward: `[op]` Whether the op belongs to the backward pass.
        order: The ops in a topological order.
        placement: `[op]` Each op's device.
        parent: `[op]` Receives each op's predecessor on the path, if one is found.

    Returns:
        The op at which the path comes back, or -1 if the placement is contiguous.
    """
    for device in range(tables.cost.shape[1]):
        for op in range(len(parent)):
            parent[op] = -1
        for op in order:
            is_outside = placement[op] != device
            if is_backward[op] or (is_outside and parent[op] < 0):
                continue
            for edge in range(tables.successor_start[op], tables.successor_start[op + 1]):
                successor = tables.successors[edge]
                if placement[successor] != device:
                    parent[successor] = op
                elif is_outside and not is_backward[successor]:
                    parent[successor] = op
                    return int(successor)
    return -1


_find_reentry = unchecked(find_reentry)


def check_contiguous(
    graph: Graph, tables: Tables, is_backward: Bools, order: Ints, placement: Ints
) -> None:
    """Raise an `InputError` that names a path, unless the placement is contiguous."""
    parent = np.empty_like(placement)
    if (last := _find_reentry(tables, is_backward, order, placement, parent)) < 0:
        return
    outside = first = parent[last]
    while placement[first] != placement[last]:
        first = parent[first]
    raise InputError(
        f"invalid plan: it isn't contiguous, because a path of forward ops leaves device "
        f"{placement[last]} at {graph.ops[first]}, passes through {graph.ops[outside]} on device "
        f"{placement[outside]}, and comes back at {graph.ops[last]}"
    )
