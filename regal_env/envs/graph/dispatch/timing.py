"""The times of ops and sends, for both previews and real steps.

These are the rules of `graph/sim/rules.py` on GraphDispatch's own arrays, and they must give the
same floats. A `trial` other than `COMMIT` is the number of a preview, which leaves the clocks as
they are but sees its own earlier sends.
"""

from typing import Any

import numpy as np

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import nonnegative, select, unlikely
from regal_env.envs.graph.dispatch.arrays import Dispatch

COMMIT = 0


@inner
def free_at(resource: Any, trial: int) -> float:
    """Return when a device or a link is next free."""
    return float(select(resource.trial == trial, resource.trial_clock, resource.clock))


@inner
def occupy(resource: Any, trial: int, until: float) -> None:
    """Keep a device or a link busy until a time."""
    if trial == COMMIT:
        resource.clock = until
    else:
        resource.trial, resource.trial_clock = trial, until


@inner
def duration_of(dispatch: Dispatch, op: int, device: int) -> float:
    """Return an op's running time on a device."""
    graph = dispatch.graph
    cost = graph.costs[op, device] if unlikely(len(graph.costs) > 0) else graph.ops[op].cost
    return float(np.divide(cost, dispatch.hardware.devices[device].speed))


@inner
def transfer_time(dispatch: Dispatch, tensor: int, source: int, target: int) -> float:
    """Return the duration of a send between two devices."""
    pairs, record = dispatch.hardware.pairs, dispatch.graph.tensors[tensor]
    position = source * len(dispatch.hardware.devices) + target
    pair = pairs[nonnegative(position if len(pairs) > 1 else 0)]
    moving = np.divide(float(record.copy_bytes), pair.bandwidth)
    return float(pair.latency + moving + record.transfer_cost)


@inner
def time_op(dispatch: Dispatch, op: int, device: int, ready: float, trial: int) -> tuple[Any, Any]:
    """Run an op whose inputs are there at the time `ready`, and return its start and its end."""
    resource = dispatch.state.devices[device]
    start = max(free_at(resource, trial), max(ready, dispatch.state.ops[op].release))
    end = start + duration_of(dispatch, op, device)
    occupy(resource, trial, end)
    return start, end


@inner
def time_send(
    dispatch: Dispatch, tensor: int, source: int, target: int, produced: float, trial: int
) -> tuple[float, float]:
    """Send a tensor whose producer ends at the time `produced`, and return its start and end."""
    state, settings = dispatch.state, dispatch.hardware.settings[0]
    duration = transfer_time(dispatch, tensor, source, target)
    if settings.overlapped:
        routes, start = dispatch.hardware.routes, produced
        hops = routes.shape[2] if settings.queued else 0
        for hop in range(hops):
            link = routes[source, target, hop]
            if link >= 0:
                start = max(start, free_at(state.links[link], trial))
        for hop in range(hops):
            link = routes[source, target, hop]
            if link >= 0:
                occupy(state.links[link], trial, start + duration)
        return start, start + duration
    if unlikely(settings.staged):
        available = _stage(dispatch, tensor, source, produced, trial)
        start = max(free_at(state.devices[target], trial), available)
        end = start + (duration if target < settings.accelerators else 0.0)
    else:
        start = max(free_at(state.devices[source], trial), free_at(state.devices[target], trial))
        end = start + duration
        occupy(state.devices[source], trial, end)
    occupy(state.devices[target], trial, end)
    return start, end


@inner
def _stage(dispatch: Dispatch, tensor: int, source: int, produced: float, trial: int) -> float:
    """Write a tensor to host memory unless it is there, and return when it is."""
    record, sender = dispatch.state.tensors[tensor], dispatch.state.devices[source]
    if source >= dispatch.hardware.settings[0].accelerators:
        return produced
    if record.staged_at >= 0:
        return float(record.staged_at)
    fastest = np.inf
    for target in range(len(dispatch.hardware.devices)):
        if target != source:
            fastest = min(fastest, transfer_time(dispatch, tensor, source, target))
    end = free_at(sender, trial) + fastest
    occupy(sender, trial, end)
    if trial == COMMIT:
        record.staged_at = end
    return end
