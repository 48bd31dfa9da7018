"""A Gantt chart of a plan's ops and sends, above a plot of each device's memory and limit."""

import io
from pathlib import Path
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from regal_env._io.files import PathLike, write_atomic
from regal_env._jit.arrays import Floats
from regal_env.core.errors import InputError, pluralize
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.steps import Steps, is_run, sent_tensor

_HALF_BAR = 0.28
_SEND_COLOUR = "0.25"
_REPEAT_COLOUR = "black"
# These two widths are fractions of the runtime.
_LETTER_WIDTH, _MIN_OUTLINED_WIDTH = 0.0075, 0.008
_FEW_SENDS = 40
_MAX_TITLE_LENGTH = 95  # The characters that fit in the figure's width.


class PlottableProblem(Protocol):
    """The attributes of a `GraphProblem` that a plot reads."""

    graph: Graph
    hardware: Hardware
    runtime_bound: float

    def profile_steps(self, steps: Steps) -> Profile: ...


def save_plot(problem: PlottableProblem, steps: Steps, path: PathLike) -> None:
    """Plot a plan and write it to an image file, in the format that the file's suffix names."""
    image, suffix = io.BytesIO(), Path(path).suffix[1:].lower()
    figure = plot_steps(problem, steps)
    if suffix not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: a picture's name ends in .png, .svg or .pdf")
    figure.savefig(image, format=suffix)
    write_atomic(path, image.getvalue())


def plot_steps(problem: PlottableProblem, steps: Steps) -> Figure:
    """Plot a plan. A prefix of a plan is drawn as if the plan ended there."""
    profile = problem.profile_steps(steps)
    devices = problem.hardware.devices
    height = min(max(0.5 * devices, 2.0), 8.0)
    figure = Figure(figsize=(10, height + 3), dpi=100, layout="constrained")
    timeline, memory = figure.subplots(2, sharex=True, height_ratios=(height, 2))
    legend = _draw_ops(timeline, profile) + _draw_sends(timeline, profile)
    legend += _draw_memory(memory, problem.hardware, profile)
    sends = int(np.count_nonzero(~is_run(profile.tables, profile.steps.item)))
    repeats = int(np.count_nonzero(profile.is_repeat))
    title = (
        f"runtime {profile.runtime:,.7g} (bound {problem.runtime_bound:,.7g}), "
        f"peak memory {_format_bytes(profile.peaks.max())}, "
        f"{pluralize(sends, 'send')}"
    ) + f", {pluralize(repeats, 'recomputation')}" * bool(repeats)
    name = problem.graph.name[-40:]
    separator = ": " if len(name) + len(title) <= _MAX_TITLE_LENGTH else "\n"
    timeline.set_title(separator.join(filter(None, (name, title))), parse_math=False)
    timeline.set(
        yticks=range(devices),
        yticklabels=[f"device {device}" for device in range(devices)],
        ylim=(devices - 0.5, -0.5),
        xlim=np.array([-0.01, 1.01]) * (profile.runtime or 1),
    )
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def _format_bytes(count: int) -> str:
    return EngFormatter("B")(float(f"{count:.4g}"))


def _colour(device: int) -> str:
    """Return a device's colour from Matplotlib's cycle, skipping the grey used for sends."""
    return f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[device % 9]}"


def _draw_bars(
    axes: Axes, device: int, starts: Floats, ends: Floats, runtime: float, colour: str
) -> None:
    # An outline would hide a narrow bar, and antialiasing would leave pale gaps between bars.
    is_wide = ends - starts > _MIN_OUTLINED_WIDTH * runtime
    for chosen, outline in ((~is_wide, 0.0), (is_wide, 0.6)):
        axes.broken_barh(
            list(zip(starts[chosen], (ends - starts)[chosen], strict=True)),
            (device - _HALF_BAR, 2 * _HALF_BAR),
            facecolor=colour,
            edgecolor="white",
            linewidth=outline,
            antialiased=bool(outline),
        )


def _draw_ops(axes: Axes, profile: Profile) -> list[Line2D | Patch]:
    """Draw each run as a bar, and return the legend entry for recomputations, if there are any."""
    ops, steps, starts, ends = profile.graph.ops, profile.steps, profile.starts, profile.ends
    is_op = is_run(profile.tables, steps.item)
    is_repeat = np.isin(steps.item, np.flatnonzero(profile.is_repeat))
    for device in range(len(profile.peaks)):
        for chosen, colour in ((is_op & ~is_repeat, _colour(device)), (is_repeat, _REPEAT_COLOUR)):
            here = chosen & (steps.device == device)
            _draw_bars(axes, device, starts[here], ends[here], profile.runtime, colour)
    letters = (ends - starts) / (_LETTER_WIDTH * profile.runtime or 1) - 1
    for step in np.flatnonzero(is_op & (letters >= 1)):
        op = ops[steps.item[step]]
        # Ids are a fallback label in small graphs only, since they would clutter a large one.
        labels = [op.name, f"#{op.id}" * (len(ops) <= 60)]
        label = next((text for text in labels if 0 < len(text) <= letters[step]), "")
        middle, style = (starts[step] + ends[step]) / 2, {"ha": "center", "va": "center"}
        axes.text(middle, steps.device[step], label, style, size=8, c="white", parse_math=False)
    return [Patch(color=_REPEAT_COLOUR, label="recomputed")] if is_repeat.any() else []


def _draw_sends(axes: Axes, profile: Profile) -> list[Line2D | Patch]:
    """Draw each send as a line from its departure to its arrival, and return the legend entries.

    A blocking send is also drawn as a grey bar on both devices.
    """
    tables, steps = profile.tables, profile.steps
    is_send = ~is_run(tables, steps.item)
    if not is_send.any():
        return []
    senders = profile.placement[tables.producer[sent_tensor(tables, steps.item[is_send])]]
    receivers, starts, ends = steps.device[is_send], profile.starts[is_send], profile.ends[is_send]
    inset = _HALF_BAR * np.sign(receivers - senders)
    heads = np.column_stack((ends, receivers - inset))
    lines = np.stack((np.column_stack((starts, senders + inset)), heads), axis=1)
    opacity = float(np.clip((_FEW_SENDS / len(lines)) ** 0.5, 0.15, 1))
    axes.add_collection(LineCollection(list(lines), color=_SEND_COLOUR, lw=0.7, alpha=opacity))
    if len(lines) <= _FEW_SENDS:
        axes.plot(*heads.T, ".", color=_SEND_COLOUR, markersize=5)
    legend: list[Line2D | Patch] = [Line2D([], [], color=_SEND_COLOUR, lw=0.7, label="send")]
    if tables.overlapped or not (ends > starts).any():
        return legend
    for device in range(len(profile.peaks)):
        here = (senders == device) | (receivers == device)
        _draw_bars(axes, device, starts[here], ends[here], profile.runtime, "0.7")
    return [*legend, Patch(color="0.7", label="held by a send")]


def _draw_memory(axes: Axes, hardware: Hardware, profile: Profile) -> list[Line2D | Patch]:
    limits = hardware.limits
    for device, limit in enumerate(limits):
        times, usage = profile.memory(device)
        # Among simultaneous changes, draw only the highest value and the last one.
        times, firsts = np.unique(times, return_index=True)
        lasts = usage[np.append(firsts[1:], len(usage)) - 1]
        usage = np.column_stack((np.maximum.reduceat(usage, firsts), lasts)).ravel()
        times, usage = np.append(times.repeat(2), profile.runtime), np.append(usage, usage[-1])
        axes.step(times, usage, where="post", color=_colour(device), linewidth=1)
        if limit:
            colour = _colour(device) if len(set(limits)) > 1 else "black"
            axes.axhline(limit, color=colour, linestyle="--", linewidth=1)
    peak = profile.peak()
    legend = [*axes.plot(peak.time, peak.size, "o", color="black", mfc="none", label="peak")]
    highest = int(profile.peaks.max())
    top = max(highest, *(limit or 0 for limit in limits), 1)
    # A limit far above the plan would flatten its curves.
    axes.set(xlabel="time", ylabel="memory", ylim=(0, 1.08 * min(top, 3 * highest or top)))
    axes.yaxis.set_major_formatter(EngFormatter("B"))
    if any(limits):
        sizes = ", ".join(_format_bytes(limit) for limit in dict.fromkeys(limits) if limit)
        label = f"limit: {sizes}" if len(set(limits)) <= 3 else "limits"
        legend.append(Line2D([], [], color="black", linestyle="--", linewidth=1, label=label))
    return [*legend]
