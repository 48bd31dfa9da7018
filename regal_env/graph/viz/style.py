"""The colours and text that the Gantt chart and the plot of a pipeline's loads share."""

from collections.abc import Sequence

from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

Legend = list[Line2D | Patch]
TRANSFER_COLOUR = "0.7"
_WIDTH = 103  # The characters of a title and of a row's label that fit side by side.


def format_bytes(count: int) -> str:
    return EngFormatter("B")(float(f"{count:.4g}"))


def title_of(graph_name: str, summary: str, row_labels: Sequence[str]) -> str:
    """Join a graph's name and a plan's summary. Draw the result with `parse_math=False`."""
    name = graph_name[-40:]
    separator = ": " if len(name + summary) + max(map(len, row_labels)) <= _WIDTH else "\n"
    return separator.join(filter(None, (name, summary)))


def limits_label(limits: tuple[int | None, ...]) -> str:
    """Return the legend's text for the memory limits, which lists them if there are few."""
    sizes = ", ".join(format_bytes(limit) for limit in dict.fromkeys(limits) if limit)
    return f"limit: {sizes}" if len(set(limits)) <= 3 else "limits"
