"""Costing a whole plan. Under blocking transfers, time and memory are independent passes."""

from typing import NamedTuple

import numpy as np

from regal_env.core.problem import Floats, Ints
from regal_env.graph.jit import compiled
from regal_env.graph.rules import (
    Machine,
    allocate_copy,
    allocate_op,
    free_copy,
    home_of,
    new_machine,
    peak_of,
    runtime_of,
    time_op,
    time_send,
)
from regal_env.graph.tables import Tables


class Steps(NamedTuple):
    """A valid plan as arrays."""

    item: Ints  # [step] an op, or the number of ops plus a tensor
    device: Ints  # [step] where the op runs or the tensor goes


class Simulation(NamedTuple):
    """The simulator's working arrays, and what it finds out about each step."""

    machine: Machine
    uses: Ints  # [tensor, device] to come; all zero between plans
    start: Floats  # [step]
    in_use: Ints  # [step] bytes on the step's device, persistent aside


def max_steps(tables: Tables) -> int:
    """The length of a plan that sends every tensor everywhere."""
    ops, devices = tables.cost.shape
    return int(ops + len(tables.size) * (devices - 1))


def new_steps(tables: Tables, batch: tuple[int, ...] = ()) -> Steps:
    """Room for the longest plan."""
    shape = (*batch, max_steps(tables))
    return Steps(np.zeros(shape, dtype=np.int64), np.zeros(shape, dtype=np.int64))


def new_simulation(tables: Tables) -> Simulation:
    return Simulation(
        machine=new_machine(tables),
        uses=np.zeros((len(tables.size), tables.cost.shape[1]), dtype=np.int64),
        start=np.zeros(max_steps(tables)),
        in_use=np.zeros(max_steps(tables), dtype=np.int64),
    )


def simulate(tables: Tables, steps: Steps) -> tuple[float, int, Simulation]:
    """A plan's runtime and peak memory, and the simulation that found them."""
    simulation = new_simulation(tables)
    is_op = steps.item < len(tables.cost)
    simulation.machine.placement[steps.item[is_op]] = steps.device[is_op]
    runtime = simulate_time(tables, steps, simulation)
    return runtime, simulate_memory(tables, steps, simulation), simulation


@compiled
def simulate_time(tables: Tables, steps: Steps, simulation: Simulation) -> float:
    """The runtime of steps whose placement is in the simulation's machine."""
    machine, num_ops = simulation.machine, len(tables.cost)
    for device in range(len(machine.clock)):
        machine.clock[device] = 0.0
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        if item < num_ops:
            simulation.start[step] = time_op(tables, machine, item, device)
        else:
            simulation.start[step] = time_send(tables, machine, item - num_ops, device)
    return runtime_of(machine)


@compiled
def simulate_memory(tables: Tables, steps: Steps, simulation: Simulation) -> int:
    """The peak memory of steps whose placement is in the simulation's machine."""
    machine, uses, num_ops = simulation.machine, simulation.uses, len(tables.cost)
    for device in range(len(machine.clock)):
        machine.held[device] = machine.most_held[device] = machine.persistent[device] = 0
    _count_uses(tables, steps, simulation)
    for step in range(len(steps.item)):
        item, device = steps.item[step], steps.device[step]
        if item < num_ops:
            simulation.in_use[step] = allocate_op(tables, machine, item, device)
            for edge in range(tables.input_start[item], tables.input_start[item + 1]):
                _use(tables, simulation, tables.inputs[edge], device)
            for tensor in range(tables.output_start[item], tables.output_start[item + 1]):
                if uses[tensor, device] == 0:
                    free_copy(tables, machine, tensor, device)
        else:
            tensor = item - num_ops
            simulation.in_use[step] = allocate_copy(tables, machine, tensor, device)
            _use(tables, simulation, tensor, home_of(tables, machine, tensor))
            if uses[tensor, device] == 0:
                free_copy(tables, machine, tensor, device)
    return peak_of(machine)


@compiled
def _count_uses(tables: Tables, steps: Steps, simulation: Simulation) -> None:
    num_ops = len(tables.cost)
    for step in range(len(steps.item)):
        item = steps.item[step]
        if item < num_ops:
            for edge in range(tables.input_start[item], tables.input_start[item + 1]):
                simulation.uses[tables.inputs[edge], steps.device[step]] += 1
        else:
            tensor = item - num_ops
            simulation.uses[tensor, home_of(tables, simulation.machine, tensor)] += 1


@compiled
def _use(tables: Tables, simulation: Simulation, tensor: int, device: int) -> None:
    simulation.uses[tensor, device] -= 1
    if simulation.uses[tensor, device] == 0:
        free_copy(tables, simulation.machine, tensor, device)
