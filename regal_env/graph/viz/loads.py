"""A plot of a pipeline: the load of each stage and link, beside the memory of each stage."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from regal_env._jit.arrays import Floats, Ints
from regal_env.graph.hardware import Hardware
from regal_env.graph.pipeline.loads import Loads
from regal_env.graph.sim.profile import Profile
from regal_env.graph.topology import link_name
from regal_env.graph.viz import style
from regal_env.graph.viz.labels import device_labels
from regal_env.graph.viz.sends import count_links

_BAR_HEIGHT = 0.66
_BOTTLENECK_COLOUR = "C3"
_MAX_LINKS = 12
_MAX_LABELLED_ROWS = 64


def plot_loads(profile: Profile, loads: Loads, hardware: Hardware, lower_bound: float) -> Figure:
    """Plot the steady state of a pipeline, with a row for each device and for the busiest links."""
    used = np.flatnonzero(loads.link)
    links = np.sort(used[np.argsort(-loads.link[used], kind="stable")[:_MAX_LINKS]])
    labels = device_labels(hardware) + [link_name(hardware, link) for link in links]
    rows = hardware.devices + min(count_links(profile), _MAX_LINKS)
    height = min(max(0.36 * rows, 1.5), 14.0)
    figure = Figure(figsize=(10, height + 1.9), dpi=100, layout="constrained")
    time, memory = figure.subplots(ncols=2, sharey=True, width_ratios=(3, 2))
    legend = _draw_loads(time, loads, links, lower_bound)
    legend += _draw_memory(memory, profile, loads, hardware)
    stride = -(-len(labels) // _MAX_LABELLED_ROWS)
    time.set_yticks(range(0, len(labels), stride), labels[::stride])
    time.set_ylim(len(labels) - 0.5, -0.5)
    if len(links) < len(used):
        time.set_xlabel(f"{time.get_xlabel()} (the busiest {len(links)} of {len(used)} links)")
    summary = (
        f"time per sample {loads.time_per_sample:,.7g} (bound {lower_bound:,.7g}), "
        f"peak memory {style.format_bytes(profile.peaks.max())}"
    )
    figure.suptitle(style.title_of(profile.graph.name, summary, labels), parse_math=False)
    figure.legend(handles=legend, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_stacked(axes: Axes, *parts: tuple[str, str, Floats | Ints]) -> style.Legend:
    """Draw each row's parts end to end, and return legend entries for those that are visible."""
    left = np.zeros(len(parts[0][2]))
    for label, colour, widths in parts:
        axes.barh(np.arange(len(left)), widths, _BAR_HEIGHT, left, color=colour, label=label)
        left = left + widths
    return [Patch(color=colour, label=label) for label, colour, widths in parts if widths.any()]


def _draw_loads(axes: Axes, loads: Loads, links: Ints, lower_bound: float) -> style.Legend:
    compute = np.append(loads.compute, np.zeros(len(links)))
    transfers = np.append(loads.transfer, loads.link[links])
    legend = _draw_stacked(
        axes, ("compute", "C0", compute), ("transfers", style.TRANSFER_COLOUR, transfers)
    )
    if highest := loads.time_per_sample:
        rows = np.flatnonzero(compute + transfers == highest)
        outlines = axes.barh(rows, highest, _BAR_HEIGHT, fill=False, ec=_BOTTLENECK_COLOUR, lw=2)
        legend.append(outlines[0])
        legend[-1].set_label("bottleneck")
    legend.append(axes.axvline(lower_bound, color="black", linestyle=":", label="lower bound"))
    axes.set(xlabel="time per sample", xlim=(0, 1.04 * max(highest, lower_bound) or 1))
    return legend


def _draw_memory(axes: Axes, profile: Profile, loads: Loads, hardware: Hardware) -> style.Legend:
    has_run = profile.placement >= 0
    persistent = np.zeros(hardware.devices, dtype=np.int64)
    np.add.at(persistent, profile.placement[has_run], profile.tables.persistent[has_run])
    legend = _draw_stacked(
        axes,
        ("persistent memory", "C4", persistent),
        ("one microbatch", "C2", profile.peaks - persistent - loads.in_flight_bytes),
        ("other microbatches in flight", "#a6d99b", loads.in_flight_bytes),
    )
    limits, highest = hardware.limits, int(profile.peaks.max())
    if rows := np.flatnonzero([bool(limit) for limit in limits]).tolist():
        sizes = np.array([limits[row] for row in rows])
        axes.vlines(sizes, np.subtract(rows, 0.5), np.add(rows, 0.5), "black", "--", linewidth=1)
        label = style.limits_label(limits)
        legend.append(Line2D([], [], color="black", linestyle="--", linewidth=1, label=label))
    top = max(highest, *(limit or 0 for limit in limits), 1)
    # A limit far above the plan would shrink its bars.
    axes.set(xlabel="peak memory", xlim=(0, 1.08 * min(top, 3 * highest or top)))
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.locator_params(axis="x", nbins=4, integer=True)
    axes.tick_params(axis="y", left=False)
    if loads.in_flight.max() > 1 and hardware.devices <= _MAX_LABELLED_ROWS:
        counts = axes.secondary_yaxis("right")
        counts.set_yticks(range(hardware.devices), map(str, loads.in_flight))
        counts.set_ylabel("microbatches in flight")
        counts.tick_params(right=False)
    return legend
