"""A Gantt chart of a plan's ops and sends, above a plot of each device's memory and limit.

A plan for throughput is drawn by `regal_env.graph.viz.loads` instead.
"""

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
from regal_env.graph.pipeline.model import Pipeline
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.steps import Steps, is_run
from regal_env.graph.topology import link_name
from regal_env.graph.viz.labels import device_labels
from regal_env.graph.viz.loads import plot_loads
from regal_env.graph.viz.sends import count_links, sends_by_link, sends_of
from regal_env.graph.viz.style import TRANSFER_COLOUR, Legend, format_bytes, limits_label, title_of

_HALF_BAR = 0.28
_SEND_COLOUR = "0.25"
_REPEAT_COLOUR = "black"
# These two widths are fractions of the runtime.
_LETTER_WIDTH, _MIN_OUTLINED_WIDTH = 0.0075, 0.008
_FEW_SENDS = 40
_MAX_LINKS = 8
_LINK_COLOUR = "0.45"


class PlottableProblem(Protocol):
    """The attributes of a `GraphProblem` that a plot reads."""

    graph: Graph
    hardware: Hardware
    runtime_bound: float
    pipeline: Pipeline | None

    @property
    def lower_bound(self) -> float: ...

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
    if problem.pipeline:
        loads = problem.pipeline.loads(steps)
        return plot_loads(profile, loads, problem.hardware, problem.lower_bound)
    devices, by_link = problem.hardware.devices, sends_by_link(profile)
    busy = {link: (sends.end - sends.start).sum() for link, sends in by_link.items()}
    used = [link for link in busy if busy[link]]
    links = sorted(sorted(used, key=lambda link: -busy[link])[:_MAX_LINKS])
    labels = device_labels(problem.hardware) + [link_name(problem.hardware, at) for at in links]
    height = min(max(0.5 * devices, 2.0), 8.0) + 0.35 * min(count_links(profile), _MAX_LINKS)
    figure = Figure(figsize=(10, height + 3), dpi=100, layout="constrained")
    timeline, memory = figure.subplots(2, sharex=True, height_ratios=(height, 2))
    legend = _draw_ops(timeline, profile) + _draw_sends(timeline, profile)
    for row, link in enumerate(links, devices):
        on_link = by_link[link]
        _draw_bars(timeline, row, on_link.start, on_link.end, profile.runtime, _LINK_COLOUR)
    if links:
        shown = f" (the busiest {len(links)} of {len(used)})" * (len(links) < len(used))
        legend.append(Patch(color=_LINK_COLOUR, label=f"link in use{shown}"))
        timeline.axhline(devices - 0.5, color="black", linewidth=0.8)
    for first in np.cumsum(problem.hardware.hosts or ())[:-1]:
        timeline.axhline(first - 0.5, color="black", linewidth=0.8, linestyle=":")
    legend += _draw_memory(memory, problem.hardware, profile)
    sends = int(np.count_nonzero(~is_run(profile.tables, profile.steps.item)))
    repeats = int(np.count_nonzero(profile.is_repeat))
    title = (
        f"runtime {profile.runtime:,.7g} (bound {problem.runtime_bound:,.7g}), "
        f"peak memory {format_bytes(profile.peaks.max())}, "
        f"{pluralize(sends, 'send')}"
    ) + f", {pluralize(repeats, 'recomputation')}" * bool(repeats)
    timeline.set_title(title_of(problem.graph.name, title, labels), parse_math=False)
    timeline.set(
        yticks=range(len(labels)),
        yticklabels=labels,
        ylim=(len(labels) - 0.5, -0.5),
        xlim=np.array([-0.01, 1.01]) * (profile.runtime or 1),
    )
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def _colour(device: int) -> str:
    """Return a device's colour from Matplotlib's cycle, skipping the grey used for sends."""
    return f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[device % 9]}"


def _draw_bars(
    axes: Axes, row: int, starts: Floats, ends: Floats, runtime: float, colour: str
) -> None:
    # An outline would hide a narrow bar, and antialiasing would leave pale gaps between bars.
    is_wide = ends - starts > _MIN_OUTLINED_WIDTH * runtime
    for chosen, outline in ((~is_wide, 0.0), (is_wide, 0.6)):
        axes.broken_barh(
            list(zip(starts[chosen], (ends - starts)[chosen], strict=True)),
            (row - _HALF_BAR, 2 * _HALF_BAR),
            facecolor=colour,
            edgecolor="white",
            linewidth=outline,
            antialiased=bool(outline),
        )


def _draw_ops(axes: Axes, profile: Profile) -> Legend:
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


def _draw_sends(axes: Axes, profile: Profile) -> Legend:
    """Draw each send as a line from its departure to its arrival, and return the legend entries.

    A blocking send is also drawn as a grey bar on both devices. A staged send has such bars for its
    write and its read, and its line starts with the write.
    """
    tables, writes = profile.tables, profile.host_writes()
    tensors, senders, receivers, starts, ends = sends_of(profile)
    if not len(tensors):
        return []
    departures = starts
    if tables.staged:
        finish, runs = np.zeros(len(tables.cost)), is_run(tables, profile.steps.item)
        finish[profile.steps.item[runs]] = profile.ends[runs]
        leaves = finish[tables.producer]  # A CPU's output is in host memory at once.
        for tensor, _, start, _ in writes:
            leaves[tensor] = start
        departures = leaves[tensors]
    inset = _HALF_BAR * np.sign(receivers - senders)
    heads = np.column_stack((ends, receivers - inset))
    lines = np.stack((np.column_stack((departures, senders + inset)), heads), axis=1)
    opacity = float(np.clip((_FEW_SENDS / len(lines)) ** 0.5, 0.15, 1))
    axes.add_collection(LineCollection(list(lines), color=_SEND_COLOUR, lw=0.7, alpha=opacity))
    if len(lines) <= _FEW_SENDS:
        axes.plot(*heads.T, ".", color=_SEND_COLOUR, markersize=5)
    legend: Legend = [Line2D([], [], color=_SEND_COLOUR, lw=0.7, label="send")]
    on_senders = np.column_stack((senders, starts, ends))
    if tables.staged:
        on_senders = np.reshape(writes, (-1, 4))[:, 1:]
    held, since, until = np.vstack((on_senders, np.column_stack((receivers, starts, ends)))).T
    if tables.overlapped or not (until > since).any():
        return legend
    for device in range(len(profile.peaks)):
        here = held == device
        _draw_bars(axes, device, since[here], until[here], profile.runtime, TRANSFER_COLOUR)
    label = "writing or reading host memory" if tables.staged else "held by a send"
    return [*legend, Patch(color=TRANSFER_COLOUR, label=label)]


def _draw_memory(axes: Axes, hardware: Hardware, profile: Profile) -> Legend:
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
        label = limits_label(limits)
        legend.append(Line2D([], [], color="black", linestyle="--", linewidth=1, label=label))
    return [*legend]
