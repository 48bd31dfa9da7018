"""The simulator, which evaluates a whole plan in two passes: timing, and then memory."""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, inner, unchecked
from regal_env._jit.intrinsics import clear, nonnegative, select
from regal_env._jit.sorting import sort_by
from regal_env.core.errors import InputError
from regal_env.graph.sim.rules import (
    Machine,
    allocate_copy,
    allocate_op,
    freed_size,
    home_of,
    new_machine,
    peak_of,
    receive_time,
    reset_transfers,
    time_op,
    time_send,
)
from regal_env.graph.sim.steps import Steps as Steps
from regal_env.graph.sim.steps import check_steps as check_steps
from regal_env.graph.sim.steps import is_run, sent_tensor
from regal_env.graph.sim.steps import max_steps as max_steps
from regal_env.graph.sim.steps import new_steps as new_steps
from regal_env.graph.sim.tables import Tables


class Simulation(NamedTuple):
    """The simulator's working arrays, which also hold its per-step results.

    Event `2 * step` is the start of a step, and event `2 * step + 1` is its end. The memory pass
    processes events in that order under blocking and staged transfers, and in time order under
    overlapped and queued ones.

    Attributes:
        machine: The placement, the device clocks and the memory counters.
        last_use: `[tensor, device]` The step at whose end that copy of the tensor is released. It
            is meaningful only for the copies that the plan creates.
        ended: `[op]` The position of the op's end in the event order.
        freed: `[step + 1, device]` The bytes released when the step ends.
        times: `[event]` The time of each event.
        in_use: `[step]` The bytes in use on the step's device just after the step starts, not
            counting persistent memory.
        events: `[event]` The events in time order. It is empty unless transfers overlap.
        rank: `[event]` The tie-breaker among simultaneous events and, after sorting, each event's
            position in `events`.
        scratch: `[event]` Working space for the sort.
    """

    machine: Machine
    last_use: Ints
    ended: Ints
    freed: Ints
    times: Floats
    in_use: Ints
    events: Ints
    rank: Ints
    scratch: Ints


def new_simulation(tables: Tables) -> Simulation:
    """Allocate the simulator's working arrays, which can be reused for any number of plans.

    Args:
        tables: The problem's arrays.

    Returns:
        A simulation that is large enough for the problem's longest plan.
    """
    steps, copies = max_steps(tables), (len(tables.size), tables.cost.shape[1])
    events, rank, scratch = np.empty((3, 2 * steps * tables.overlapped), dtype=np.int64)
    return Simulation(
        machine=new_machine(tables),
        last_use=np.zeros(copies, dtype=np.int64),
        ended=np.zeros(len(tables.cost), dtype=np.int64),
        freed=np.zeros((steps + 1, copies[1]), dtype=np.int64),
        times=np.zeros(2 * steps),
        in_use=np.zeros(steps, dtype=np.int64),
        events=events,
        rank=rank,
        scratch=scratch,
    )


def simulate(tables: Tables, steps: Steps) -> tuple[float, Ints, Simulation]:
    """Simulate a plan, or a prefix of one, in newly allocated arrays.

    Args:
        tables: The problem's arrays.
        steps: The plan. Its indices are checked, but its dependencies are assumed to be met.

    Returns:
        The runtime, each device's peak memory in bytes, and the `Simulation` with per-step results.
    """
    simulation = new_simulation(tables)
    runtime = _simulate_plan(tables, steps, simulation)
    return runtime, simulation.machine.most_held + simulation.machine.persistent, simulation


@building_block
def simulate_plan(tables: Tables, steps: Steps, simulation: Simulation) -> float:
    """Run both passes in a preallocated simulation that is large enough, and return the runtime."""
    check_steps(tables, steps)
    placement = simulation.machine.placement
    for step in range(len(steps.item)):
        item = nonnegative(steps.item[step])
        if is_run(tables, item):
            placement[item] = steps.device[step]
        elif home_of(tables, simulation.machine, sent_tensor(tables, item)) < 0:
            raise InputError("invalid steps: a tensor is sent before its producer runs")
    runtime = simulate_time(tables, steps, simulation)
    simulate_memory(tables, steps, simulation)
    return runtime


_simulate_plan = unchecked(simulate_plan)


@building_block
def simulate_time(tables: Tables, steps: Steps, simulation: Simulation) -> float:
    """Run the timing pass, which fills `simulation.times`.

    Args:
        tables: The problem's arrays.
        steps: A valid plan.
        simulation: The working arrays. `machine.placement` must already hold the plan's placement.

    Returns:
        The plan's runtime.
    """
    machine, runtime = simulation.machine, 0.0
    for device in range(len(machine.clock)):
        machine.clock[device] = 0.0
    reset_transfers(tables, machine)
    for step in range(len(steps.item)):
        item, device = nonnegative(steps.item[step]), nonnegative(steps.device[step])
        if is_run(tables, item):
            start = time_op(tables, machine, item, device)
            end = machine.finish[item]
        else:
            tensor = sent_tensor(tables, item)
            start = time_send(tables, machine, tensor, device)
            end = start + receive_time(tables, tensor, home_of(tables, machine, tensor), device)
        simulation.times[2 * step], simulation.times[2 * step + 1] = start, end
        runtime = max(runtime, end)
    return runtime


@building_block
def simulate_memory(tables: Tables, steps: Steps, simulation: Simulation) -> int:
    """Run the memory pass. Under overlapped transfers, `simulate_time` must run first.

    Args:
        tables: The problem's arrays.
        steps: A valid plan.
        simulation: The working arrays. `machine.placement` must already hold the plan's placement.

    Returns:
        The highest peak memory of any device, in bytes.
    """
    machine = simulation.machine
    for device in range(len(machine.clock)):
        machine.held[device] = machine.most_held[device] = machine.persistent[device] = 0
    if tables.overlapped:
        _sort_events_by_time(tables, steps, simulation)
    _find_last_uses(tables, steps, simulation)
    if tables.overlapped:
        for event in simulation.events[: 2 * len(steps.item)]:
            if event & 1:
                _end_step(simulation, event >> 1)
            else:
                _begin_step(tables, steps, simulation, event >> 1)
    else:
        for step in range(len(steps.item)):
            _begin_step(tables, steps, simulation, step)
            _end_step(simulation, step)
    return peak_of(machine)


@inner
def _sort_events_by_time(tables: Tables, steps: Steps, simulation: Simulation) -> None:
    """Sort the start and end events of all steps by time, into `simulation.events`.

    Among simultaneous events, the ends of steps come first, then the zero-duration steps, and then
    the starts of steps. Zero-duration steps keep the plan's order, except that such a send comes
    directly after its producer.
    """
    count = len(steps.item)
    times, rank, events = simulation.times, simulation.rank, simulation.events[: 2 * count]
    step_of = simulation.scratch
    for step in range(count):
        item, begin, end = steps.item[step], 2 * step, 2 * step + 1
        if is_run(tables, item):
            step_of[item] = step
        if times[end] > times[begin]:
            rank[begin], rank[end] = 2 * count, -1
        elif is_run(tables, item):
            rank[begin] = rank[end] = 2 * step
        else:
            rank[begin] = rank[end] = 2 * step_of[tables.producer[sent_tensor(tables, item)]] + 1
        events[begin], events[end] = begin, end
    sort_by(events, times, rank, simulation.scratch)
    for position in range(len(events)):
        rank[events[position]] = position


@inner
def _begin_step(tables: Tables, steps: Steps, simulation: Simulation, step: int) -> None:
    item, device = nonnegative(steps.item[step]), nonnegative(steps.device[step])
    if is_run(tables, item):
        simulation.in_use[step] = allocate_op(tables, simulation.machine, item, device)
    else:
        tensor = sent_tensor(tables, item)
        simulation.in_use[step] = allocate_copy(tables, simulation.machine, tensor, device)


@inner
def _end_step(simulation: Simulation, step: int) -> None:
    for device in range(len(simulation.machine.held)):
        simulation.machine.held[device] -= simulation.freed[step, device]


@inner
def _find_last_uses(tables: Tables, steps: Steps, simulation: Simulation) -> None:
    """Run liveness analysis: find the step that last uses each copy, and what each step frees.

    The step that creates a copy counts as a use of it. Each loop scans an array sequentially, so
    that the processor can prefetch. Ops may be unplaced, because unfinished episodes are rendered
    too.
    """
    machine, last, freed = simulation.machine, simulation.last_use, simulation.freed
    num_devices, count = tables.cost.shape[1], len(steps.item)
    clear(freed[: count + 1])
    for tensor in range(len(tables.size)):
        for device in range(num_devices):
            last[tensor, device] = -1
    # Until the last loop, `last` holds positions in the event order rather than step indices.
    for step in range(count):
        item, device = nonnegative(steps.item[step]), nonnegative(steps.device[step])
        position = simulation.rank[2 * step + 1] if tables.overlapped else 2 * step + 1
        if is_run(tables, item):
            simulation.ended[item], freed[step, device] = position, tables.temporary[item]
        else:
            tensor = sent_tensor(tables, item)
            home = nonnegative(home_of(tables, machine, tensor))
            last[tensor, device], last[tensor, home] = position, max(last[tensor, home], position)
    for edge in range(len(tables.inputs)):
        tensor, reader = nonnegative(tables.inputs[edge]), nonnegative(tables.readers[edge])
        device = machine.placement[reader]
        if device >= 0:
            last[tensor, device] = max(last[tensor, device], simulation.ended[reader])
    for tensor in range(len(tables.size)):
        home = home_of(tables, machine, tensor)
        if home < 0:
            continue
        last[tensor, home] = max(last[tensor, home], simulation.ended[tables.producer[tensor]])
        for device in range(num_devices):
            position = last[tensor, device]
            event = simulation.events[position] if tables.overlapped else position
            last[tensor, device] = step = select(position < 0, count, event >> 1)
            freed[nonnegative(step), device] += freed_size(tables, machine, tensor, device)
