"""The devices that an op may take in a contiguous problem, whose stages can use them in any order.

Device `a` *precedes* device `b` if a path of the contracted forward graph leads from a node on `a`
to a node on `b`, through nodes that may or may not have a device yet. A device is allowed exactly
if this relation stays acyclic:

- That is necessary for the devices to end up as a chain of stages, since no edge is ever removed.
- It is sufficient. Order the devices topologically, and give every remaining node the latest device
  among its ancestors, or the first device if it has none. No edge then leads to an earlier device,
  so no path can leave a device and come back. Some device is therefore always allowed.
"""

from regal_env._jit.arrays import Bools, Ints
from regal_env._jit.decorators import cold, inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.throughput.arrays import PipelineData, PipelineState


@inner
def restart_stages(data: PipelineData, state: PipelineState) -> None:
    """Forget all stages, and put the pinned nodes on their devices."""
    clear(state.has_ancestor)
    clear(state.has_descendant)
    clear(state.precedes)
    for node in range(len(data.pinned)):
        state.node_device[node] = -1
    for node in range(len(data.pinned)):
        if data.pinned[node] >= 0:
            _assign_node(data, state, node, data.pinned[node])


@inner
def keeps_stages_ordered(data: PipelineData, state: PipelineState, op: int, device: int) -> bool:
    """Return whether the devices can still become a chain of stages if the op runs on this one."""
    node = data.node[op]
    if node < 0:
        return True
    if state.node_device[node] >= 0:
        return bool(state.node_device[node] == device)
    for other in range(len(state.precedes)):
        is_before, is_after = state.has_ancestor[node, other], state.has_descendant[node, other]
        if other != device and (
            (is_before and (is_after or state.precedes[device, other]))
            or (is_after and state.precedes[other, device])
        ):
            return False
    return True


@inner
def assign_stage(data: PipelineData, state: PipelineState, op: int, device: int) -> None:
    """Record that an op runs on a device that `keeps_stages_ordered` allows."""
    if data.node[op] >= 0 and state.node_device[data.node[op]] < 0:
        _assign_node(data, state, data.node[op], device)


@cold
def _assign_node(data: PipelineData, state: PipelineState, node: int, device: int) -> None:
    state.node_device[node] = device
    for other in range(len(state.precedes)):
        if state.has_ancestor[node, other]:
            add_to_closure(state.precedes, other, device)
        if state.has_descendant[node, other]:
            add_to_closure(state.precedes, device, other)
    successors, predecessors, stack = data.successors, data.predecessors, state.stack
    _mark_reachable(data.successor_start, successors, node, device, state.has_ancestor, stack)
    _mark_reachable(data.predecessor_start, predecessors, node, device, state.has_descendant, stack)


@inner
def _mark_reachable(
    start: Ints, neighbours: Ints, node: int, device: int, marks: Bools, stack: Ints
) -> None:
    """Set `marks[:, device]` for the nodes that can be reached from a node.

    The search stops at marked nodes, so an episode visits each edge twice per device at most.
    """
    stack[0], depth = node, 1
    while depth:
        depth -= 1
        current = stack[depth]
        for edge in range(start[current], start[current + 1]):
            if not marks[neighbours[edge], device]:
                marks[neighbours[edge], device] = True
                stack[depth], depth = neighbours[edge], depth + 1


@inner
def add_to_closure(reaches: Bools, source: int, target: int) -> None:
    """Add an edge between two devices to a transitive closure, unless they are the same device."""
    if source == target or reaches[source, target]:
        return
    for first in range(len(reaches)):
        if first == source or reaches[first, source]:
            for last in range(len(reaches)):
                reaches[first, last] |= last == target or reaches[target, last]
