"""The observations that describe links, which exist only if the hardware needs them."""

import numpy as np

from regal_env._jit.arrays import Floats
from regal_env._jit.decorators import inner
from regal_env.envs.graph.context import Features, Observation, ObservationScales
from regal_env.envs.graph.spaces import LINK_FEATURES, MAX_RATIO, MAX_SEND_RATIO
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.rules import mean_transfer_times
from regal_env.graph.sim.tables import Tables
from regal_env.graph.topology import BANDWIDTH, LATENCY


def needs_link_features(problem: GraphProblem) -> bool:
    """Return whether `graph_features` is too little to describe the problem's sends."""
    tables, has_measured_sends = problem.tables, problem.graph.arrays.transfer_cost is not None
    return bool(len(tables.pair_costs)) or tables.queued or tables.staged or has_measured_sends


def link_constants(problem: GraphProblem, scales: ObservationScales) -> Observation:
    """Return `link_features` and `send_times`, without padding."""
    tables, host = problem.tables, np.array(problem.hardware.host_of)
    latency: float | Floats = scales.latency
    bandwidth: float | Floats = scales.bandwidth
    if len(tables.pair_costs):
        latency, bandwidth = tables.pair_costs[..., LATENCY], tables.pair_costs[..., BANDWIDTH]
    is_occupied = np.full(len(host), not tables.overlapped)
    if tables.staged:
        is_occupied[tables.num_accelerators :] = False
    with np.errstate(over="ignore"):
        columns = {
            "latency": latency / scales.op_time_unit,
            "send_time": scales.byte_unit / bandwidth / scales.op_time_unit,
            "same_host": host[:, None] == host,
            "occupies_source": is_occupied[:, None],
            "occupies_target": is_occupied,
            "occupies_link": tables.queued,
        }
        send_times = np.minimum(mean_transfer_times(tables) / scales.op_time_unit, MAX_RATIO)
    features = np.empty((len(host), len(host), len(LINK_FEATURES)), dtype=np.float32)
    for column, name in enumerate(LINK_FEATURES):
        features[..., column] = np.minimum(columns[name], MAX_SEND_RATIO)
    features[np.diag_indices(len(host))] = 0
    return {"link_features": features, "send_times": send_times[:, None].astype(np.float32)}


@inner
def write_routes(tables: Tables, by_link: Floats, unit: float, by_pair: Features) -> None:
    """Write the highest value on the route between each pair of devices, if it is observed."""
    for source in range(len(by_pair)):
        for target in range(len(by_pair)):
            highest = 0.0
            if tables.queued and source != target:
                for hop in range(tables.routes.shape[2]):
                    if tables.routes[source, target, hop] >= 0:
                        highest = max(highest, by_link[tables.routes[source, target, hop]])
            by_pair[source, target] = min(highest / unit, MAX_RATIO)
