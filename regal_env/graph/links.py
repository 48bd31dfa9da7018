"""Parsing and validation of the hardware settings that describe links: matrices and hosts."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from regal_env.core.errors import InputError, pluralize, prefix_errors, whole_number
from regal_env.graph.units import is_unlimited, parse_bandwidth, parse_latency, split_amount

T = TypeVar("T")
Matrix = tuple[tuple[T, ...], ...]
NO_LINK = 0.0
"""The entry of a bandwidth matrix for two devices that have no direct link."""
_HOSTS_OF_DEVICES = re.compile(r"\s*(\d{1,9})\s*[xX×*]\s*(\d{1,9})\s*")


def matrix_rows(name: str, value: object) -> list[list[Any]] | None:
    """Return the rows of a square matrix, or None if the value is a single number or string."""
    if hasattr(value, "__array__"):  # This covers NumPy's matrices and pandas' data frames too.
        value = np.asarray(value).tolist()
    if not _is_list(value):
        return None
    rows = list(value)  # type: ignore[call-overload]
    if not (rows and all(map(_is_list, rows))):
        raise InputError(
            f"{name} is one value, or a matrix with a row for each source device and a column for "
            "each target device; this is a flat list"
        )
    rows = [list(row) for row in rows]
    for source, row in enumerate(rows):
        if len(row) != len(rows):
            raise InputError(
                f"the {name} matrix must be square, but it has {pluralize(len(rows), 'row')} and "
                f"row {source} has {pluralize(len(row), 'column')}"
            )
    return rows


def _is_list(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def parse_bandwidth_matrix(
    rows: list[list[Any]], host_of: tuple[int, ...], has_network: bool
) -> float | Matrix[float | None] | None:
    """Parse each pair's bandwidth, and check that every device can reach every other.

    With `has_network`, devices on different hosts are linked whatever their entry is.
    """
    matrix = _parse_matrix("bandwidth", rows, len(host_of), _parse_link_bandwidth, None)
    if any(NO_LINK in row for row in matrix):
        _check_connected(matrix, host_of if has_network else (0,) * len(host_of))
    return _collapse(matrix)


def parse_latency_matrix(rows: list[list[Any]], devices: int) -> float | Matrix[float]:
    """Parse each pair's latency."""
    return _collapse(_parse_matrix("latency", rows, devices, parse_latency, 0.0))


def _parse_link_bandwidth(entry: object) -> float | None:
    number, _ = split_amount(entry) or (1, "")
    return parse_bandwidth(entry) if number else NO_LINK


def _parse_matrix(
    name: str, rows: list[list[Any]], devices: int, parse: Callable[[Any], T], diagonal: T
) -> Matrix[T]:
    if len(rows) != devices:
        raise InputError(
            f"the {name} matrix is {len(rows)} × {len(rows)}, and must be {devices} × {devices} "
            f"for {pluralize(devices, 'device')}"
        )

    def parse_entry(source: int, target: int) -> T:
        with prefix_errors(f"{name}[{source}][{target}]"):
            return diagonal if source == target else parse(rows[source][target])

    return tuple(
        tuple(parse_entry(source, target) for target in range(devices)) for source in range(devices)
    )


def _collapse(matrix: Matrix[T]) -> T | Matrix[T]:
    """Return the common value if all pairs of devices have one, so that equal hardware is equal."""
    values = {each for at, row in enumerate(matrix) for each in (*row[:at], *row[at + 1 :])}
    return matrix if len(values) > 1 else matrix[0][-1]


def _check_connected(bandwidth: Matrix[float | None], host_of: tuple[int, ...]) -> None:
    import networkx as nx

    links: nx.DiGraph[int] = nx.DiGraph(
        (source, target)
        for source, row in enumerate(bandwidth)
        for target, entry in enumerate(row)
        if entry != NO_LINK or host_of[source] != host_of[target]
    )
    devices = set(range(len(bandwidth)))
    for reached, direction in (
        (nx.descendants(links, 0), "from device 0 to device {}"),
        (nx.ancestors(links, 0), "from device {} to device 0"),
    ):
        if unreached := devices - reached - {0}:
            raise InputError(
                f"the topology is disconnected: no route leads {direction.format(min(unreached))}. "
                "A bandwidth of 0 means that a pair has no direct link, and each direction has its "
                "own entry"
            )


def parse_hosts(hosts: object, most: int) -> int | tuple[int, ...]:
    """Parse `hosts` to the number of devices on each host, or to a number of equal hosts."""
    if isinstance(hosts, str):
        if match := _HOSTS_OF_DEVICES.fullmatch(hosts):
            count = whole_number("hosts", int(match[1]), maximum=most)
            hosts = [int(match[2])] * count
        elif all(part.strip().isdecimal() for part in hosts.split(",")):
            hosts = list(map(int, hosts.split(","))) if "," in hosts else int(hosts)
        else:
            raise InputError(
                f"can't read the hosts {hosts!r}: write 2x4 for two hosts of four devices, 2 for "
                "two equal hosts, or 4,2 for the number of devices on each host"
            )
    if isinstance(hosts, Iterable) and _is_list(hosts) and (sizes := list(hosts)):
        return tuple(whole_number("a host's number of devices", each) for each in sizes)
    return whole_number("hosts", hosts, maximum=most)


def devices_by_host(hosts: int | tuple[int, ...], devices: int) -> tuple[int, ...] | None:
    """Return the number of devices on each host, or None if there is only one host."""
    if isinstance(hosts, int):
        if devices % hosts:
            raise InputError(
                f"{pluralize(devices, 'device')} can't be divided equally among {hosts} hosts; "
                f"write the hosts as {hosts}x4, for example, or list the devices on each"
            )
        hosts = (devices // hosts,) * hosts
    if sum(hosts) != devices:
        raise InputError(f"there are {devices} devices, and the hosts have {sum(hosts)} in all")
    return hosts if len(hosts) > 1 else None


def parse_network_bandwidth(amount: object) -> float | None:
    """Parse the bandwidth between hosts. None means that it is the same as within a host."""
    if amount is not None and is_unlimited(amount):
        raise InputError("network_bandwidth must be finite; leave it out to use bandwidth instead")
    with prefix_errors("network_bandwidth"):
        return parse_bandwidth(amount)
