"""The solution hint, which is the plan that the solver starts from.

CP-SAT accepts a hint as its first solution only if every variable has a hinted value, so each
variable is created together with its value in that plan.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np
from ortools.sat.python.cp_model import CpModel, IntVar

from regal_agents.schedulers.cp_sat.scaling import IntegerProblem
from regal_agents.schedulers.cp_sat.symmetry import DeviceSymmetry
from regal_env.graph.builders import Steps, is_run, send_item, sent_tensor, simulate
from regal_env.toolkit import Ints
from regal_env.toolkit.jit import owners


@dataclass(frozen=True)
class SolutionHint:
    """A plan's placement, times and peak memories, in the model's integer units."""

    device: list[int]  # [op]
    start: list[int]  # [op]
    end: list[int]  # [op]
    sends: dict[tuple[int, int], int]  # the start time of each (tensor, receiving device)
    peaks: list[int]  # [device]
    fits: bool  # whether the plan meets the memory limits


def make_hint(scaled: IntegerProblem, symmetry: DeviceSymmetry, steps: Steps) -> SolutionHint:
    """Convert a plan to a hint, with devices in canonical order and unneeded sends removed."""
    tables = scaled.tables
    is_op = is_run(tables, steps.item)
    op_steps = is_op.nonzero()[0][steps.item[is_op].argsort()]
    device = symmetry.canonical_permutation(steps.device[op_steps])[steps.device]
    placement = device[op_steps]
    readers = placement[owners(tables.input_start)]
    needed = set(zip(tables.inputs.tolist(), readers.tolist(), strict=True))
    copies = list(zip(sent_tensor(tables, steps.item).tolist(), device.tolist(), strict=True))
    kept = is_op | [copy in needed for copy in copies]
    steps = Steps(steps.item[kept], device[kept])

    _, peaks, simulation = simulate(tables, steps)
    starts, runs = simulation.times[: 2 * len(steps.item) : 2].astype(int), is_op[kept]
    if scaled.pair_times is not None:
        starts = _start_times(scaled, placement, steps)
    start = starts[runs][steps.item[runs].argsort()].tolist()
    sends = dict(zip(compress(copies, kept & ~is_op), starts[~runs].tolist(), strict=True))
    end = (start + tables.cost[np.arange(len(start)), placement]).astype(int).tolist()
    fits = not scaled.devices_over_limit(peaks.tolist())
    return SolutionHint(placement.tolist(), start, end, sends, peaks.tolist(), fits)


def _start_times(scaled: IntegerProblem, placement: Ints, steps: Steps) -> Ints:
    """Time a plan with the rounded times of each pair, which the simulator's tables can't hold."""
    tables, starts = scaled.tables, []
    free: dict[int, int] = defaultdict(int)
    ended: dict[tuple[int, int], int] = defaultdict(int)  # by each step's item and device
    for item, device in zip(steps.item.tolist(), steps.device.tolist(), strict=True):
        resources: tuple[int, ...]
        if is_run(tables, item):
            resources, length = (device,), int(tables.cost[item, device])
            inputs = tables.inputs[tables.input_start[item] : tables.input_start[item + 1]]
            controls = tables.controls[tables.control_start[item] : tables.control_start[item + 1]]
            awaited = [(send_item(tables, tensor), device) for tensor in inputs]
            awaited += [(op, placement[op]) for op in controls]
        else:
            tensor = sent_tensor(tables, item)
            source = int(placement[producer := tables.producer[tensor]])
            resources, awaited = scaled.resources(source, device), [(producer, source)]
            length = scaled.send_length(tensor, source, device)
        starts.append(max([*map(free.__getitem__, resources), *map(ended.__getitem__, awaited)]))
        ended[item, device] = starts[-1] + length
        free.update(dict.fromkeys(resources, starts[-1] + length))
    return np.array(starts, dtype=np.int64)


def new_bool(model: CpModel, hinted: bool) -> IntVar:
    """Add a Boolean variable to a model, together with its hinted value."""
    variable = model.new_bool_var("")
    model.add_hint(variable, int(hinted))
    return variable


def new_int(model: CpModel, lower: int, upper: int, hinted: int) -> IntVar:
    """Add an integer variable to a model, with its hinted value clipped to its bounds."""
    variable = model.new_int_var(lower, upper, "")
    model.add_hint(variable, min(max(hinted, lower), upper))
    return variable
