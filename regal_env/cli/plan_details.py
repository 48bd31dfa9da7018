"""Text for people about an evaluated plan: its loads, its memory peak and its hardware."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from regal_env.cli.printing import readable

if TYPE_CHECKING:
    from regal_env.graph.hardware import Hardware

_LOAD_PARTS = ("compute_loads", "transfer_loads", "link_loads", "microbatches_in_flight")


def describe(details: Mapping[str, Any], hardware: "Hardware") -> dict[str, Any]:
    """Replace the entries of a graph command's result that wouldn't be readable on one line."""
    described = {}
    for key, value in details.items():
        if key == "peak_tensors":
            described[key] = _largest_allocations(value)
        elif key == "device_loads":
            described["loads"] = _load_table(details, hardware)
        elif key in ("bandwidth", "latency") and isinstance(value, tuple):
            described[key] = _matrix(value)
        elif key == "tight_lower_bound":
            described["tight_bound"] = value
        elif key == "bytes_sent":
            described["sent"] = f"{value:,} B, of which weights {details['weight_bytes_sent']:,} B"
        elif key not in (*_LOAD_PARTS, "weight_bytes_sent"):
            described[key] = value
    return described


def _largest_allocations(allocations: Sequence[Mapping[str, Any]]) -> str:
    shown, hidden = allocations[:5], allocations[5:]
    lines = [f"{each['size']:,} B  {each['name'] or each['op']} ({each['kind']})" for each in shown]
    if hidden:
        lines.append(f"{sum(each['size'] for each in hidden):,} B  in {len(hidden):,} others")
    return "\n".join(lines)


def _load_table(details: Mapping[str, Any], hardware: "Hardware") -> str:
    """Tabulate the load of each device and of each link in use, and mark the highest."""
    from regal_env.graph.viz.labels import device_labels

    keys = ("device_loads", "compute_loads", "transfer_loads", "microbatches_in_flight")
    rows = [
        *zip(device_labels(hardware), *(details[key] for key in keys), strict=True),
        *((name, load, "", load, "") for name, load in details["link_loads"].items()),
    ]
    head = ("", "total", "compute", "transfers", "microbatches in flight")
    columns = 5 if max(details["microbatches_in_flight"]) > 1 else 4
    header, *lines = _align([[*map(readable, row[:columns])] for row in (head, *rows)], labels=1)
    highest = max(row[1] for row in rows)
    marks = ("  bottleneck" if row[1] == highest > 0 else "" for row in rows)
    marked = ((line + mark).rstrip() for line, mark in zip(lines, marks, strict=True))
    return "\n".join((header, *marked))


def _matrix(matrix: Sequence[Sequence[float | None]]) -> str:
    def cell(source: int, target: int) -> str:
        value = matrix[source][target]
        return "-" if source == target else "unlimited" if value is None else readable(value)

    devices = range(len(matrix))
    return "\n".join(_align([[cell(source, target) for target in devices] for source in devices]))


def _align(rows: Sequence[Sequence[str]], labels: int = 0) -> list[str]:
    """Pad a table's cells. The first `labels` columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[at]) if at < labels else cell.rjust(widths[at])
            for at, cell in enumerate(row)
        )
        for row in rows
    ]
