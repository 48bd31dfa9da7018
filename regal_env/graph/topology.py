"""The route, latency and bandwidth of a send between each pair of devices.

A link is numbered `source * devices + target`. The link that two hosts share in one direction has
the number of the pair of their first devices.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env.graph.hardware import Hardware
from regal_env.graph.links import NO_LINK

LATENCY, BANDWIDTH = 0, 1
"""The indices along the last axis of `Topology.pair_costs`."""


class Topology(NamedTuple):
    """The arrays that describe sends between each pair of devices. `Tables` documents them."""

    pair_costs: Floats
    routes: Ints


def _read_only(pair_costs: Floats, routes: Ints) -> Topology:
    pair_costs.flags.writeable = routes.flags.writeable = False
    return Topology(pair_costs, routes)


_UNIFORM = _read_only(np.empty((0, 0, 2)), np.empty((0, 0, 1), dtype=np.int64))


def topology_of(hardware: Hardware) -> Topology:
    """Return the hardware's topology, in which arrays that the simulator won't read are empty."""
    if hardware.has_uniform_links and hardware.transfers != "queued":
        return _UNIFORM
    return _build_topology(hardware)


@lru_cache(maxsize=8)
def _build_topology(hardware: Hardware) -> Topology:
    count, host = hardware.devices, np.array(hardware.host_of)
    is_remote = host[:, None] != host
    latency = np.full((count, count), hardware.latency, dtype=np.float64)
    bandwidth = np.full((count, count), np.array(hardware.bandwidth, dtype=np.float64))
    bandwidth[np.isnan(bandwidth)] = np.inf  # NumPy converts None to NaN.
    if hardware.network_latency is not None:
        latency[is_remote] = hardware.network_latency
    if hardware.network_bandwidth is not None:
        bandwidth[is_remote] = hardware.network_bandwidth
    np.fill_diagonal(latency, 0.0)
    np.fill_diagonal(bandwidth, np.inf)
    first, device = np.searchsorted(host, host), np.arange(count, dtype=np.int64)
    link = np.where(is_remote, first[:, None] * count + first, device[:, None] * count + device)
    pair_costs, routes = np.stack((latency, bandwidth), axis=-1), link[..., None]
    is_queued = hardware.transfers == "queued"
    if (bandwidth == NO_LINK).any():
        pair_costs, routes = _route_indirect_pairs(latency, bandwidth, link, is_queued)
    return _read_only(
        _UNIFORM.pair_costs if hardware.has_uniform_links else pair_costs,
        routes if is_queued else _UNIFORM.routes,
    )


def _route_indirect_pairs(
    latency: Floats, bandwidth: Floats, link: Ints, with_routes: bool
) -> tuple[Floats, Ints]:
    """Return `pair_costs` and `routes` for a topology in which some pairs have no direct link."""
    count, widths, delays = len(link), bandwidth.tolist(), latency.tolist()
    neighbours = [np.flatnonzero(row != NO_LINK).tolist() for row in bandwidth]
    trees = [_shortest_paths(neighbours, widths, delays, source) for source in range(count)]
    pair_costs = np.array([[tree[target][2:] for target in range(count)] for tree in trees])
    if not with_routes:
        return pair_costs, _UNIFORM.routes
    longest = max(route.hops for tree in trees for route in tree.values())
    routes = np.full((count, count, longest), -1, dtype=np.int64)
    for own, tree in zip(routes, trees, strict=True):
        for target, (previous, hops, _, _) in tree.items():
            if hops:
                own[target] = own[previous]
                if link[previous, target] not in own[target]:  # Two hops can share a link.
                    own[target, hops - 1] = link[previous, target]
    return pair_costs, routes


class _Route(NamedTuple):
    previous: int  # the device before the last
    hops: int
    latency: float
    bandwidth: float


def _shortest_paths(
    neighbours: list[list[int]],
    bandwidth: list[list[float]],
    latency: list[list[float]],
    source: int,
) -> dict[int, _Route]:
    """Find the route with the fewest hops to each device, by breadth-first search.

    Among such routes, the one whose slowest link is fastest wins. A remaining tie goes to the route
    that arrives from the device with the lowest index. Shorter routes come first in the result.
    """
    routes = frontier = {source: _Route(source, 0, 0.0, np.inf)}
    while frontier:
        found: dict[int, _Route] = {}
        for device, route in sorted(frontier.items()):
            for target in neighbours[device]:
                width = min(route.bandwidth, bandwidth[device][target])
                if target not in routes and (
                    target not in found or width > found[target].bandwidth
                ):
                    delay = route.latency + latency[device][target]
                    found[target] = _Route(device, route.hops + 1, delay, width)
        routes.update(found)
        frontier = found
    return routes


def link_name(hardware: Hardware, link: int) -> str:
    """Describe a link by its ends, as in `"device 0 to device 1"` or `"host 1 to host 0"`.

    Args:
        hardware: The devices.
        link: The link's number, which is `source * devices + target`.

    Returns:
        The description.
    """
    (source, target), host_of = divmod(int(link), hardware.devices), hardware.host_of
    if host_of[source] != host_of[target]:
        return f"host {host_of[source]} to host {host_of[target]}"
    return f"device {source} to device {target}"
