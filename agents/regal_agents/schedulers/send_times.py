"""The time that a tensor takes to reach each device, if no link or device is busy."""

import numpy as np

from regal_env.graph.builders import Tables
from regal_env.graph.rules import receive_time, write_time
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import compiled


def send_times(tables: Tables, tensor: int, source: int) -> Floats:
    """Return `[device]` the time of a send from `source`. A staged send includes its write."""
    times = np.zeros(tables.cost.shape[1])
    if not (0 <= tensor < len(tables.size) and 0 <= source < len(times)):
        raise IndexError(f"there is no tensor {tensor}, or no device {source}")
    if tables.staged or len(tables.pair_costs):
        _fill_send_times(tables, tensor, source, times)
    else:
        times[np.arange(len(times)) != source] = tables.send_time[tensor]
    return times


@compiled
def _fill_send_times(tables: Tables, tensor: int, source: int, times: Floats) -> None:
    write = write_time(tables, tensor, source) if tables.staged else 0.0
    for target in range(len(times)):
        if target != source:
            times[target] = write + receive_time(tables, tensor, source, target)
