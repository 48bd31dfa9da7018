"""A plan as a picture: each device's timeline with its sends, over memory against the limit."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from regal_env._io.files import PathLike, write_whole
from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError, counted
from regal_env.graph.plan import Plan
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.simulator import Steps

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem

_HALF_BAR = 0.28
_SEND_COLOUR = "0.25"
# As shares of the runtime: a letter's width, and the narrowest bar that gets an outline.
_LETTER, _OUTLINED = 0.0075, 0.008
_FEW_SENDS = 40


def save_plot(problem: "GraphProblem", plan: Plan, path: PathLike) -> None:
    """Draw a plan to a file, in the format of its suffix."""
    image, suffix = io.BytesIO(), Path(path).suffix[1:].lower()
    figure = plot_steps(problem, problem.steps_of(plan))
    if suffix not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: a picture's name ends in .png, .svg or .pdf")
    figure.savefig(image, format=suffix)
    write_whole(path, image.getvalue())


def plot_steps(problem: "GraphProblem", steps: Steps) -> Figure:
    """Draw a plan, or the beginning of one as if it ended there."""
    profile = Profile(problem.graph, problem.tables, steps, problem.limits)
    devices = problem.hardware.devices
    lanes = min(max(0.5 * devices, 2.0), 8.0)
    figure = Figure(figsize=(10, lanes + 3), dpi=100, layout="constrained")
    timeline, memory = figure.subplots(2, sharex=True, height_ratios=(lanes, 2))
    _draw_ops(timeline, problem, steps, profile)
    keys = _draw_sends(timeline, problem, steps, profile) + _draw_memory(memory, problem, profile)
    sends = int(np.count_nonzero(steps.item >= len(problem.graph.ops)))
    title = (
        f"runtime {profile.runtime:,.7g} (bound {problem.runtime_bound:,.7g}), "
        f"peak memory {_size(profile.peaks.max())}, "
        f"{counted(sends, 'send')}"
    )
    timeline.set_title(": ".join(filter(None, (problem.graph.name[-40:], title))), parse_math=False)
    timeline.set(
        yticks=range(devices),
        yticklabels=[f"device {device}" for device in range(devices)],
        ylim=(devices - 0.5, -0.5),
        xlim=np.array([-0.01, 1.01]) * (profile.runtime or 1),
    )
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def _size(count: int) -> str:
    return EngFormatter("B")(float(f"{count:.4g}"))


def _colour(device: int) -> str:
    """Matplotlib's, less the grey, which is for sends."""
    return f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[device % 9]}"


def _draw_bars(
    axes: Axes, device: int, starts: Floats, ends: Floats, runtime: float, colour: str
) -> None:
    # An outline would hide a narrow bar, and smoothing would leave pale seams between many.
    is_wide = ends - starts > _OUTLINED * runtime
    for chosen, outline in ((~is_wide, 0.0), (is_wide, 0.6)):
        axes.broken_barh(
            list(zip(starts[chosen], (ends - starts)[chosen], strict=True)),
            (device - _HALF_BAR, 2 * _HALF_BAR),
            facecolor=colour,
            edgecolor="white",
            linewidth=outline,
            antialiased=bool(outline),
        )


def _draw_ops(axes: Axes, problem: "GraphProblem", steps: Steps, profile: Profile) -> None:
    ops, starts, ends = problem.graph.ops, profile.starts, profile.ends
    is_op = steps.item < len(ops)
    for device in range(problem.hardware.devices):
        here = is_op & (steps.device == device)
        _draw_bars(axes, device, starts[here], ends[here], profile.runtime, _colour(device))
    letters = (ends - starts) / (_LETTER * profile.runtime or 1) - 1
    for step in np.flatnonzero(is_op & (letters >= 1)):
        op = ops[steps.item[step]]
        # In a large graph an id says little, and a few of them would only be clutter.
        labels = [op.name, f"#{op.id}" * (len(ops) <= 60)]
        label = next((text for text in labels if 0 < len(text) <= letters[step]), "")
        middle, style = (starts[step] + ends[step]) / 2, {"ha": "center", "va": "center"}
        axes.text(middle, steps.device[step], label, style, size=8, c="white", parse_math=False)


def _draw_sends(
    axes: Axes, problem: "GraphProblem", steps: Steps, profile: Profile
) -> list[Line2D | Patch]:
    """Each is a line from its departure to its arrival. A blocking one holds both devices too."""
    tables = problem.tables
    is_send = steps.item >= len(tables.cost)
    if not is_send.any():
        return []
    senders = profile.placement[tables.producer[steps.item[is_send] - len(tables.cost)]]
    receivers, starts, ends = steps.device[is_send], profile.starts[is_send], profile.ends[is_send]
    inset = _HALF_BAR * np.sign(receivers - senders)
    heads = np.column_stack((ends, receivers - inset))
    lines = np.stack((np.column_stack((starts, senders + inset)), heads), axis=1)
    opacity = float(np.clip((_FEW_SENDS / len(lines)) ** 0.5, 0.15, 1))
    axes.add_collection(LineCollection(list(lines), color=_SEND_COLOUR, lw=0.7, alpha=opacity))
    if len(lines) <= _FEW_SENDS:
        axes.plot(*heads.T, ".", color=_SEND_COLOUR, markersize=5)
    keys: list[Line2D | Patch] = [Line2D([], [], color=_SEND_COLOUR, lw=0.7, label="send")]
    if tables.overlapped or not (ends > starts).any():
        return keys
    for device in range(problem.hardware.devices):
        here = (senders == device) | (receivers == device)
        _draw_bars(axes, device, starts[here], ends[here], profile.runtime, "0.7")
    return [*keys, Patch(color="0.7", label="held by a send")]


def _draw_memory(axes: Axes, problem: "GraphProblem", profile: Profile) -> list[Line2D | Patch]:
    limits = problem.hardware.limits
    for device, limit in enumerate(limits):
        times, levels = profile.memory(device)
        # Of the levels at one time, the last and the highest show. The dips between are noise.
        times, firsts = np.unique(times, return_index=True)
        lasts = levels[np.append(firsts[1:], len(levels)) - 1]
        levels = np.column_stack((np.maximum.reduceat(levels, firsts), lasts)).ravel()
        times, levels = np.append(times.repeat(2), profile.runtime), np.append(levels, levels[-1])
        axes.step(times, levels, where="post", color=_colour(device), linewidth=1)
        if limit:
            colour = _colour(device) if len(set(limits)) > 1 else "black"
            axes.axhline(limit, color=colour, linestyle="--", linewidth=1)
    peak = profile.peak()
    keys = [*axes.plot(peak.time, peak.size, "o", color="black", mfc="none", label="peak")]
    highest = int(profile.peaks.max())
    top = max(highest, *(limit or 0 for limit in limits), 1)
    # A limit far above the plan would flatten its curves.
    axes.set(xlabel="time", ylabel="memory", ylim=(0, 1.08 * min(top, 3 * highest or top)))
    axes.yaxis.set_major_formatter(EngFormatter("B"))
    if any(limits):
        sizes = ", ".join(_size(limit) for limit in dict.fromkeys(limits) if limit)
        label = f"limit: {sizes}" if len(set(limits)) <= 3 else "limits"
        keys.append(Line2D([], [], color="black", linestyle="--", linewidth=1, label=label))
    return [*keys]
