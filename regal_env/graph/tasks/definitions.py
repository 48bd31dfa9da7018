"""The bundled tasks. A task never changes: changed graphs or hardware get a new version."""

from typing import Any

from regal_env.graph.tasks.distribution import HardwareDistribution
from regal_env.graph.tasks.task import Task

_SUITE = "models-v2"
# Bandwidths are in bytes per microsecond, and latencies in microseconds.
_GB_PER_S, _GBIT_PER_S = 1000.0, 125.0


def _each(keyword: str, *values: Any, unit: float = 1.0) -> list[dict[str, Any]]:
    return [{keyword: value * unit} for value in values]


SLOW_LINKS = Task(
    "slow-links-v1",
    "4 equal devices with slow links and no memory limit",
    _SUITE,
    HardwareDistribution(
        {"devices": 4, "transfers": "blocking", "speeds": None},
        (_each("bandwidth", 8, 16, 32, unit=_GB_PER_S), _each("latency", 2, 5, 10)),
    ),
)
TIGHT_MEMORY = Task(
    "tight-memory-v1",
    "2 equal devices, each with about half of the memory that the graph needs",
    _SUITE,
    HardwareDistribution(
        {"devices": 2, "transfers": "blocking", "speeds": None},
        (_each("bandwidth", 50, 100, 150, 300, unit=_GB_PER_S), _each("latency", 2, 5)),
        headrooms=(0, 5, 10, 15),
    ),
)
CLUSTER = Task(
    "cluster-v1",
    "8 heterogeneous devices on two hosts, with queued transfers and memory limits",
    _SUITE,
    HardwareDistribution(
        {"devices": 8, "hosts": (4, 4), "transfers": "queued"},
        (
            [{"speeds": (1.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5)}],
            _each("bandwidth", 50, 100, 150, 300, unit=_GB_PER_S),
            _each("latency", 2, 5),
            _each("network_bandwidth", 25, 50, 100, 200, unit=_GBIT_PER_S),
            _each("network_latency", 10, 20),
        ),
        headrooms=(10, 25, 50, 100),
    ),
)
RECOMPUTE = Task(
    "recompute-v1",
    "training steps on 1 device, with a memory limit that needs recomputation",
    _SUITE,
    HardwareDistribution(
        {"devices": 1, "transfers": "blocking", "speeds": None, "bandwidth": None, "latency": 0.0},
        headrooms=(0, 2, 5),
    ),
    recompute=True,
)
