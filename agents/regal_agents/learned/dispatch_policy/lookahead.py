"""The analysis of a problem that is done once, before any rollout."""

from typing import NamedTuple

import numpy as np

from regal_agents.learned.dispatch_policy.chains import Chains, find_chains
from regal_agents.learned.dispatch_policy.forecast import Forecast, make_forecast
from regal_env import GraphProblem
from regal_env.toolkit import Floats, Ints
from regal_env.toolkit.dispatch import GraphData, HardwareData

_MAX_NEAR_DISTANCE = 1.5


class Links(NamedTuple):
    """A summary of the links. A device's *group* is those that its fastest links reach."""

    distance: Floats  # [source, target] a typical send's time, over that on the fastest link
    group: Ints  # [device] the first device of its group
    group_speed: Floats  # [device] its group's share of the total speed
    latency: float  # of the fastest link
    time_per_byte: float
    max_distance: float


class Lookahead(NamedTuple):
    """What the policy knows about a problem beyond GraphDispatch's observation."""

    chains: Chains
    forecast: Forecast
    links: Links
    max_capacity: float  # A larger capacity counts as this. It is 0 if memory doesn't matter.
    backward_share: float  # of the work


def analyze(problem: GraphProblem, graph: GraphData, hardware: HardwareData) -> Lookahead:
    """Analyse a problem, given its packed graph and hardware."""
    forecast, links = make_forecast(problem, graph), _summarize_links(graph, hardware)
    sizes, extra = graph.tensors["copy_bytes"], graph.tensors["transfer_cost"]
    send_times = links.latency + sizes * links.time_per_byte + extra
    chains = find_chains(graph, send_times * hardware.devices["speed"].max(), forecast.positions)
    needed = forecast.growth[0] + forecast.largest_op[0] + graph.totals["persistent"][0]
    needs_memory = problem.objective != "runtime" or np.isfinite(problem.limits).any()
    work = np.diff(forecast.total_work)
    backward_share = work[forecast.is_backward].sum() / (work.sum() or 1.0)
    max_capacity = float(needs_memory * max(2 * needed, 1))
    return Lookahead(chains, forecast, links, max_capacity, float(backward_share))


def _summarize_links(graph: GraphData, hardware: HardwareData) -> Links:
    speeds, parts = hardware.devices["speed"], 1 + hardware.settings["staged"][0]
    count, is_local = len(speeds), np.eye(len(speeds), dtype=np.bool_)
    latency = parts * np.resize(hardware.pairs["latency"], (count, count))
    per_byte = parts / np.resize(hardware.pairs["bandwidth"], (count, count))
    times = latency + per_byte * graph.totals["mean_output"][0]
    fastest = np.unravel_index(np.where(is_local, np.inf, times).argmin(), times.shape)
    tiny = 1e-3 / hardware.settings["time_scale"][0]
    distance = np.where(is_local, 0.0, (times + tiny) / (times[fastest] + tiny))
    group = (distance <= _MAX_NEAR_DISTANCE).argmax(axis=1)
    group_speed = np.bincount(group, speeds)[group] / speeds.sum()
    costs = float(latency[fastest]), float(per_byte[fastest])
    return Links(distance, group, group_speed, *costs, float(distance.max()))
