"""The bundled tasks. A task never changes: changed graphs or hardware get a new version."""

from itertools import permutations
from typing import Any

from regal_env.graph.tasks.distribution import HardwareDistribution
from regal_env.graph.tasks.task import Task

_SUITE = "models-v2"
# Bandwidths are in bytes per microsecond, and latencies in microseconds.
_GB_PER_S, _GBIT_PER_S = 1000.0, 125.0
_HOST_SPEEDS = (
    (0.5, 0.5, 0.5, 0.5),
    (1.0, 1.0, 0.5, 0.5),
    (1.0, 1.0, 1.0, 1.0),
    (2.0, 2.0, 1.0, 1.0),
)


def _each(keyword: str, *values: float, unit: float = 1.0) -> list[dict[str, Any]]:
    return [{keyword: value * unit} for value in values]


SLOW_LINKS = Task(
    "slow-links-v1",
    "4 equal devices with slow links, queued transfers and no memory limit",
    _SUITE,
    HardwareDistribution(
        {"devices": 4, "transfers": "queued", "speeds": None},
        (_each("bandwidth", 8, 10, 12.5, 16, unit=_GB_PER_S), _each("latency", 10, 15, 20, 25)),
    ),
)
TIGHT_MEMORY = Task(
    "tight-memory-v1",
    "2 equal devices with blocking transfers and a tight memory limit",
    _SUITE,
    HardwareDistribution(
        {"devices": 2, "transfers": "blocking", "speeds": None},
        (_each("bandwidth", 50, 100, 150, 300, unit=_GB_PER_S), _each("latency", 2, 3, 5)),
        headrooms=(0, 2, 5, 10),
    ),
)
CLUSTER = Task(
    "cluster-v1",
    "8 heterogeneous devices on two hosts, with queued transfers and a memory limit",
    _SUITE,
    HardwareDistribution(
        {"devices": 8, "hosts": (4, 4), "transfers": "queued"},
        (
            [{"speeds": first + second} for first, second in permutations(_HOST_SPEEDS, 2)],
            _each("bandwidth", 50, 100, 150, 300, unit=_GB_PER_S),
            _each("latency", 2, 3, 5),
            _each("network_bandwidth", 50, 100, 200, unit=_GBIT_PER_S),
            _each("network_latency", 10, 20),
        ),
        headrooms=(25, 50, 75, 100, 150),
    ),
)
RECOMPUTE = Task(
    "recompute-v1",
    "training steps on 1 device, with a memory limit that needs recomputation",
    _SUITE,
    HardwareDistribution(
        {"devices": 1, "transfers": "blocking", "speeds": None, "bandwidth": None, "latency": 0.0},
        headrooms=(0, 0.1, 0.2, 0.3, 0.4, 0.5),
    ),
    recompute=True,
)
