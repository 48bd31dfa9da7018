"""Costing a whole plan: a pass for time, and then one for memory."""

from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import building_block, inner, unchecked
from regal_env._jit.intrinsics import choose, clear, natural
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
    time_op,
    time_send,
)
from regal_env.graph.sim.tables import Tables


class Steps(NamedTuple):
    """A valid plan as arrays."""

    item: Ints  # [step] an op, or the number of ops plus a tensor
    device: Ints  # [step] where the op runs or the tensor goes


class Simulation(NamedTuple):
    """The simulator's working arrays, and what it finds out about each step.

    Event `2 * step` is a step's beginning, and event `2 * step + 1` its end. Memory follows them
    in that order under blocking transfers, and in the order of `events` under overlapped ones.
    """

    machine: Machine
    last_use: Ints  # [tensor, device] the step whose end released a copy that the plan made
    ended: Ints  # [op] the place of its end in the order of events
    freed: Ints  # [step + 1, device] the bytes of the copies that its end releases
    times: Floats  # [event]
    in_use: Ints  # [step] bytes on the step's device once it has begun, persistent aside
    events: Ints  # [event]
    rank: Ints  # [event] among those of equal time, and once they are sorted, its place
    spare: Ints  # [event]


def max_steps(tables: Tables) -> int:
    """The length of a plan that sends every tensor everywhere."""
    ops, devices = tables.cost.shape
    return int(ops + len(tables.size) * (devices - 1))


def new_steps(tables: Tables) -> Steps:
    """Room for the longest plan."""
    count = max_steps(tables)
    return Steps(np.zeros(count, dtype=np.int64), np.zeros(count, dtype=np.int64))


def new_simulation(tables: Tables) -> Simulation:
    steps, copies = max_steps(tables), (len(tables.size), tables.cost.shape[1])
    events, rank, spare = np.empty((3, 2 * steps * tables.overlapped), dtype=np.int64)
    return Simulation(
        machine=new_machine(tables),
        last_use=np.zeros(copies, dtype=np.int64),
        ended=np.zeros(len(tables.cost), dtype=np.int64),
        freed=np.zeros((steps + 1, copies[1]), dtype=np.int64),
        times=np.zeros(2 * steps),
        in_use=np.zeros(steps, dtype=np.int64),
        events=events,
        rank=rank,
        spare=spare,
    )


def simulate(tables: Tables, steps: Steps) -> tuple[float, Ints, Simulation]:
    """A plan's runtime, each device's peak memory, and the simulation that found them."""
    simulation = new_simulation(tables)
    runtime = _simulate_plan(tables, steps, simulation)
    return runtime, simulation.machine.most_held + simulation.machine.persistent, simulation


@inner
def check_steps(tables: Tables, steps: Steps) -> None:
    """Raise an `InputError` unless every step is in range, and a plan could have so many."""
    (num_ops, num_devices), num_tensors = tables.cost.shape, len(tables.size)
    if len(steps.item) != len(steps.device):
        raise InputError("invalid steps: item and device differ in length")
    if len(steps.item) > num_ops + num_tensors * (num_devices - 1):
        raise InputError("invalid steps: there are more than any plan of this problem has")
    valid_items = valid_devices = True
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        valid_items &= (item >= 0) & (item < num_ops + num_tensors)
        valid_devices &= (device >= 0) & (device < num_devices)
    if not valid_items:
        raise InputError("invalid steps: an item is neither an op nor a tensor of this problem")
    if not valid_devices:
        raise InputError("invalid steps: a device is out of range")


@building_block
def simulate_plan(tables: Tables, steps: Steps, simulation: Simulation) -> float:
    """Both passes, in a simulation with room enough. It returns the runtime."""
    check_steps(tables, steps)
    placement, num_ops = simulation.machine.placement, len(tables.cost)
    for step in range(len(steps.item)):
        item = natural(steps.item[step])
        if item < num_ops:
            placement[item] = steps.device[step]
        elif home_of(tables, simulation.machine, item - num_ops) < 0:
            raise InputError("invalid steps: a tensor is sent before its producer runs")
    runtime = simulate_time(tables, steps, simulation)
    simulate_memory(tables, steps, simulation)
    return runtime


_simulate_plan = unchecked(simulate_plan)


@building_block
def simulate_time(tables: Tables, steps: Steps, simulation: Simulation) -> float:
    """The runtime of steps whose placement is in the simulation's machine."""
    machine, num_ops, runtime = simulation.machine, len(tables.cost), 0.0
    for device in range(len(machine.clock)):
        machine.clock[device] = 0.0
    for step in range(len(steps.item)):
        item, device = natural(steps.item[step]), natural(steps.device[step])
        if item < num_ops:
            start = time_op(tables, machine, item, device)
            end = machine.finish[item]
        else:
            start = time_send(tables, machine, item - num_ops, device)
            end = start + tables.send_time[item - num_ops]
        simulation.times[2 * step], simulation.times[2 * step + 1] = start, end
        runtime = max(runtime, end)
    return runtime


@building_block
def simulate_memory(tables: Tables, steps: Steps, simulation: Simulation) -> int:
    """The peak memory of steps whose placement is in the simulation's machine.

    Under overlapped transfers, `simulate_time` must have run on them.
    """
    machine = simulation.machine
    for device in range(len(machine.clock)):
        machine.held[device] = machine.most_held[device] = machine.persistent[device] = 0
    if tables.overlapped:
        _follow_the_clock(tables, steps, simulation)
    _find_last_uses(tables, steps, simulation)
    if tables.overlapped:
        for event in simulation.events[: 2 * len(steps.item)]:
            if event & 1:
                _end(simulation, event >> 1)
            else:
                _begin(tables, steps, simulation, event >> 1)
    else:
        for step in range(len(steps.item)):
            _begin(tables, steps, simulation, step)
            _end(simulation, step)
    return peak_of(machine)


@inner
def _follow_the_clock(tables: Tables, steps: Steps, simulation: Simulation) -> None:
    """At one time, steps end, then steps of no length begin and end, and then steps begin.

    Those of no length keep the plan's order, but a send comes straight after its producer.
    """
    num_ops, count = len(tables.cost), len(steps.item)
    times, rank, events = simulation.times, simulation.rank, simulation.events[: 2 * count]
    step_of = simulation.spare
    for step in range(count):
        item, begin, end = steps.item[step], 2 * step, 2 * step + 1
        if item < num_ops:
            step_of[item] = step
        if times[end] > times[begin]:
            rank[begin], rank[end] = 2 * count, -1
        elif item < num_ops:
            rank[begin] = rank[end] = 2 * step
        else:
            rank[begin] = rank[end] = 2 * step_of[tables.producer[item - num_ops]] + 1
        events[begin], events[end] = begin, end
    sort_by(events, times, rank, simulation.spare)
    for place in range(len(events)):
        rank[events[place]] = place


@inner
def _begin(tables: Tables, steps: Steps, simulation: Simulation, step: int) -> None:
    item, device = natural(steps.item[step]), natural(steps.device[step])
    num_ops = len(tables.cost)
    if item < num_ops:
        simulation.in_use[step] = allocate_op(tables, simulation.machine, item, device)
    else:
        simulation.in_use[step] = allocate_copy(tables, simulation.machine, item - num_ops, device)


@inner
def _end(simulation: Simulation, step: int) -> None:
    for device in range(len(simulation.machine.held)):
        simulation.machine.held[device] -= simulation.freed[step, device]


@inner
def _find_last_uses(tables: Tables, steps: Steps, simulation: Simulation) -> None:
    """Fill `last_use` and `freed`. The step that makes a copy counts as a use of it.

    Each loop runs straight through an array, so that the processor can see far ahead. Ops may be
    unplaced, since an episode is drawn before its end.
    """
    machine, last, freed = simulation.machine, simulation.last_use, simulation.freed
    (num_ops, num_devices), count = tables.cost.shape, len(steps.item)
    clear(freed[: count + 1])
    for tensor in range(len(tables.size)):
        for device in range(num_devices):
            last[tensor, device] = -1
    # Until the last loop, `last` holds places in the order of events.
    for step in range(count):
        item, device = natural(steps.item[step]), natural(steps.device[step])
        place = simulation.rank[2 * step + 1] if tables.overlapped else 2 * step + 1
        if item < num_ops:
            simulation.ended[item], freed[step, device] = place, tables.temporary[item]
        else:
            tensor = item - num_ops
            home = natural(home_of(tables, machine, tensor))
            last[tensor, device], last[tensor, home] = place, max(last[tensor, home], place)
    for edge in range(len(tables.inputs)):
        tensor, reader = natural(tables.inputs[edge]), natural(tables.readers[edge])
        device = machine.placement[reader]
        if device >= 0:
            last[tensor, device] = max(last[tensor, device], simulation.ended[reader])
    for tensor in range(len(tables.size)):
        home = home_of(tables, machine, tensor)
        if home < 0:
            continue
        last[tensor, home] = max(last[tensor, home], simulation.ended[tables.producer[tensor]])
        for device in range(num_devices):
            place = last[tensor, device]
            event = simulation.events[place] if tables.overlapped else place
            last[tensor, device] = step = choose(place < 0, count, event >> 1)
            freed[natural(step), device] += freed_size(tables, machine, tensor, device)
