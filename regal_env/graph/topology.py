"""The route, latency and bandwidth of a send between each pair of devices.

A link is numbered `source * devices + target`. The link that two hosts share in one direction has
the number of the pair of their first devices.
"""

from functools import lru_cache
from itertools import pairwise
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
    is_linked = bandwidth != NO_LINK
    if hardware.network_latency is not None:
        latency[is_remote] = hardware.network_latency
    if hardware.network_bandwidth is not None:
        bandwidth[is_remote & is_linked] = hardware.network_bandwidth
    np.fill_diagonal(latency, 0.0)
    np.fill_diagonal(bandwidth, np.inf)
    first, device = np.searchsorted(host, host), np.arange(count, dtype=np.int64)
    link = np.where(is_remote, first[:, None] * count + first, device[:, None] * count + device)
    pair_costs, routes = np.stack((latency, bandwidth), axis=-1), link[..., None]
    if not is_linked.all():
        pair_costs, routes = _route_indirect_pairs(latency, bandwidth, link)
    return _read_only(
        _UNIFORM.pair_costs if hardware.has_uniform_links else pair_costs,
        routes if hardware.transfers == "queued" else _UNIFORM.routes,
    )


def _route_indirect_pairs(latency: Floats, bandwidth: Floats, link: Ints) -> tuple[Floats, Ints]:
    """Return `pair_costs` and `routes` for a topology in which some pairs have no direct link."""
    count = len(link)
    paths = {
        (source, target): list(pairwise(path))
        for source in range(count)
        for target, path in _shortest_paths(bandwidth, source).items()
    }
    pair_costs = np.zeros((count, count, 2))
    routes = np.full((count, count, max(map(len, paths.values()))), -1, dtype=np.int64)
    for pair, hops in paths.items():
        narrowest = min((bandwidth[hop] for hop in hops), default=np.inf)
        pair_costs[pair] = sum(latency[hop] for hop in hops), narrowest
        links = list(dict.fromkeys(link[hop] for hop in hops))
        routes[pair][: len(links)] = links
    return pair_costs, routes


def _shortest_paths(bandwidth: Floats, source: int) -> dict[int, list[int]]:
    """Find the route with the fewest hops to each device, by breadth-first search.

    Among such routes, the one whose slowest link is fastest wins. A remaining tie goes to the route
    that arrives from the device with the lowest index.
    """
    paths, frontier = {source: [source]}, {source: np.inf}
    while frontier:
        widths: dict[int, float] = {}
        for device, width in sorted(frontier.items()):
            for target in np.flatnonzero(bandwidth[device] != NO_LINK).tolist():
                narrowest = min(width, bandwidth[device, target])
                if target not in paths or narrowest > widths.get(target, np.inf):
                    paths[target], widths[target] = [*paths[device], target], narrowest
        frontier = widths
    return paths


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
