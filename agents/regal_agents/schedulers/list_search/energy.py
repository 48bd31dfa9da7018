"""The energy that the annealers minimise: a smoothed cost, and the memory limit's violation."""

import math
from typing import Any, NamedTuple

from regal_agents.schedulers.memory_greedy import device_capacities
from regal_env import GraphProblem
from regal_env.graph.builders import (
    Decoder,
    Simulation,
    Steps,
    Tables,
    decode_row,
    new_decoder,
    new_simulation,
    simulate_memory,
    simulate_time,
    worst_memory,
)
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import inner

SMOOTHING = 0.04
"""The temperature of the log-sum-exp over the steps' memory use, as a fraction of the peak."""
_NEGLIGIBLE = 12
"""A step this many temperatures below the peak has a weight under 1e-5, and is skipped."""
_TINY = 1e-300


class EnergyFunction(NamedTuple):
    """The settings of the energy, and working arrays that keep the last plan's simulation.

    Attributes:
        for_runtime: Whether the energy measures runtime, as opposed to peak memory.
        capacity: `[device]` The bytes relative to which memory use is measured. It is None if
            memory can't affect the energy, and numba then doesn't compile the memory pass into it.
        decoder: The working arrays for decoding keys.
        simulation: The working arrays of the simulator.
    """

    for_runtime: bool
    capacity: Any
    decoder: Decoder
    simulation: Simulation


def new_energy_function(problem: GraphProblem, *, for_runtime: bool) -> EnergyFunction:
    """Set up the energy for minimising runtime under the problem's limits, or peak memory."""
    tables = problem.tables
    needs_memory = not for_runtime or problem.limits.min() < worst_memory(tables)
    capacity = device_capacities(problem) if needs_memory else None
    return EnergyFunction(for_runtime, capacity, new_decoder(tables), new_simulation(tables))


@inner
def energy_of(
    tables: Tables, energy_fn: EnergyFunction, row: Floats, capacity: Floats | None
) -> tuple[float, float]:
    """Decode and simulate a row of keys, and return its energy and its constraint violation.

    For runtime, the energy is the logarithm of the runtime, and the violation is positive if the
    plan exceeds a memory limit. For memory, the energy is the logarithm of a smooth maximum of
    memory use, and the violation is 0.

    `capacity` is `energy_fn.capacity`. numba prunes a branch on None only for an argument.
    """
    decoder, simulation = energy_fn.decoder, energy_fn.simulation
    count = decode_row(tables, row, simulation.machine.placement, decoder)
    steps = Steps(decoder.steps.item[:count], decoder.steps.device[:count])
    runtime = 0.0
    if energy_fn.for_runtime or tables.overlapped:
        runtime = simulate_time(tables, steps, simulation)
    if capacity is None:
        return math.log(runtime + _TINY), 0.0
    simulate_memory(tables, steps, simulation)
    peak = 0.0
    for device in range(len(capacity)):
        peak_bytes = simulation.machine.most_held[device] + simulation.machine.persistent[device]
        peak = max(peak, peak_bytes / capacity[device])
    if not energy_fn.for_runtime:
        return math.log(_smooth_peak(energy_fn, steps, peak) + _TINY), 0.0
    violation = _mean_violation(energy_fn, steps) + peak - 1 if peak > 1 else 0.0
    return math.log(runtime + _TINY), violation


@inner
def memory_fraction(energy_fn: EnergyFunction, step: int, device: int) -> float:
    """Return the memory in use during a step of the last plan, as a fraction of device capacity."""
    in_use = energy_fn.simulation.in_use[step] + energy_fn.simulation.machine.persistent[device]
    return float(in_use / energy_fn.capacity[device])


@inner
def _smooth_peak(energy_fn: EnergyFunction, steps: Steps, peak: float) -> float:
    """Return the log-sum-exp of the steps' memory use, which also falls if a lesser peak does."""
    scale, total = SMOOTHING * peak + _TINY, 1.0
    for step in range(len(steps.item)):
        distance = (peak - memory_fraction(energy_fn, step, steps.device[step])) / scale
        if distance < _NEGLIGIBLE:
            total += math.exp(-distance)
    return peak + scale * math.log(total)


@inner
def _mean_violation(energy_fn: EnergyFunction, steps: Steps) -> float:
    """Return a multiple of the mean excess over the limit, to which every step contributes."""
    total = 0.0
    for step in range(len(steps.item)):
        total += max(memory_fraction(energy_fn, step, steps.device[step]) - 1, 0.0)
    return 4 * total / len(steps.item)
