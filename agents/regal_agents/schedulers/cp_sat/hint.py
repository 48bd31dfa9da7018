"""The plan that the solver starts from.

The solver takes a hint as its first solution only if every variable has a value, so each variable
is made together with its value in that plan.
"""

from dataclasses import dataclass

from ortools.sat.python.cp_model import CpModel, IntVar

from regal_agents.schedulers.cp_sat.scaling import Scaled
from regal_agents.schedulers.cp_sat.symmetry import Symmetry
from regal_env.graph.builders import Steps, simulate
from regal_env.toolkit.jit import owners


@dataclass(frozen=True)
class Hint:
    """A plan in the model's units."""

    device: list[int]  # [op]
    start: list[int]  # [op]
    end: list[int]  # [op]
    sends: dict[tuple[int, int], int]  # (tensor, receiver): its start
    peaks: list[int]  # [device]
    fits: bool


def make_hint(scaled: Scaled, symmetry: Symmetry, steps: Steps) -> Hint:
    """The plan as the model would have it: devices renamed, and without needless sends."""
    tables, num_ops = scaled.tables, len(scaled.tables.cost)
    is_op = steps.item < num_ops
    op_steps = is_op.nonzero()[0][steps.item[is_op].argsort()]
    device = symmetry.renaming(steps.device[op_steps])[steps.device]
    placement = device[op_steps]
    readers = placement[owners(tables.input_start)]
    needed = set(zip(tables.inputs.tolist(), readers.tolist(), strict=True))
    copies = zip((steps.item - num_ops).tolist(), device.tolist(), strict=True)
    kept = is_op | [copy in needed for copy in copies]
    steps = Steps(steps.item[kept], device[kept])

    _, peaks, simulation = simulate(tables, steps)
    start, sends = [0] * num_ops, {}
    for step, (item, to) in enumerate(zip(steps.item.tolist(), steps.device.tolist(), strict=True)):
        if item < num_ops:
            start[item] = int(simulation.times[2 * step])
        else:
            sends[item - num_ops, to] = int(simulation.times[2 * step])
    end = [int(time) for time in simulation.machine.finish]
    fits = all(
        limit is None or peak <= limit for peak, limit in zip(peaks, scaled.limits, strict=True)
    )
    return Hint(placement.tolist(), start, end, sends, peaks.tolist(), fits)


def new_bool(model: CpModel, hinted: bool) -> IntVar:
    variable = model.new_bool_var("")
    model.add_hint(variable, int(hinted))
    return variable


def new_int(model: CpModel, least: int, most: int, hinted: int) -> IntVar:
    variable = model.new_int_var(least, most, "")
    model.add_hint(variable, min(max(hinted, least), most))
    return variable
