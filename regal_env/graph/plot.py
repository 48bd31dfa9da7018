"""A plan as a picture: each device's timeline, over its memory against the limit."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from regal_env.core.files import PathLike, write_whole
from regal_env.graph.plan import Plan
from regal_env.graph.plan_steps import to_steps
from regal_env.graph.problem import GraphProblem
from regal_env.graph.simulator import Steps, simulate


def save_plot(problem: GraphProblem, plan: Plan, path: PathLike) -> None:
    """Draw a plan to a file, in the format of its suffix."""
    image = io.BytesIO()
    figure = plot_steps(problem, to_steps(problem.graph, problem.hardware, plan))
    figure.savefig(image, format=Path(path).suffix[1:].lower())
    write_whole(path, image.getvalue())


def plot_steps(problem: GraphProblem, steps: Steps) -> Figure:
    """Draw a plan, or the beginning of one as if it ended there."""
    tables, devices = problem.tables, problem.hardware.devices
    runtime, peak, simulation = simulate(tables, steps)
    machine, num_ops = simulation.machine, len(tables.cost)
    starts, in_use = simulation.start[: len(steps.item)], simulation.in_use[: len(steps.item)]
    is_op = steps.item < num_ops

    figure = Figure(figsize=(10, 5), dpi=100, layout="constrained")
    timeline, memory = figure.subplots(2, sharex=True)
    for device in range(devices):
        colour, here = f"C{device % 10}", steps.device == device
        spans = zip(
            starts[here & is_op], tables.cost[steps.item[here & is_op], device], strict=True
        )
        timeline.broken_barh(
            list(spans), (device - 0.3, 0.6), facecolor=colour, edgecolor="white", linewidth=0.3
        )
        totals = in_use[here] + machine.persistent[device]
        times, levels = np.append(starts[here], runtime), np.append(totals, totals[-1:])
        memory.step(times[: len(levels)], levels, where="post", color=colour, linewidth=1)

    tensors = steps.item[~is_op] - num_ops
    senders = machine.placement[tables.producer[tensors]]
    departures, arrivals = starts[~is_op], starts[~is_op] + tables.send_time[tensors]
    timeline.plot([departures, arrivals], [senders, steps.device[~is_op]], "k", linewidth=0.4)
    timeline.set(
        yticks=range(devices),
        yticklabels=[f"device {device}" for device in range(devices)],
        ylim=(devices - 0.5, -0.5),
        title=f"runtime {runtime:,.10g}, peak memory {peak:,} B, {len(tensors)} sends (lines)",
    )
    if problem.memory_limit is not None:
        memory.axhline(problem.memory_limit, color="black", linestyle="--", label="limit")
        memory.legend(loc="lower right")
    memory.set(xlabel="time", ylabel="memory in use at each step", ylim=(0, None))
    memory.yaxis.set_major_formatter(EngFormatter("B"))
    return figure
