"""A tuning episode as a picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def plot_timings(times_ms: Sequence[float], steps: int) -> Figure:
    """Draw the reference's time and then each step's. A failure, being infinite, leaves a gap."""
    figure = Figure(figsize=(6, 4), dpi=100, layout="constrained")
    axes = figure.subplots()
    axes.plot(times_ms, "o", label="measured")
    axes.plot(np.minimum.accumulate(times_ms), drawstyle="steps-post", label="best so far")
    axes.set(xlabel="step (0 is the reference)", ylabel="ms", xlim=(-0.5, steps + 0.5))
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper right")
    return figure
