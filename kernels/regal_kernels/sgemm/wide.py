"""SGEMM's wide search space, for GPUs: larger tiles, and loads that overlap the arithmetic."""

from collections.abc import Mapping
from typing import Any

from regal_env import Launch
from regal_kernels.sgemm.variant import Variant

# sgemm_wide.cl explains each parameter.
_VALUES = {
    "MWG": (32, 64, 128, 256),
    "NWG": (32, 64, 128, 256),
    "MWI": (4, 8, 16),
    "NWI": (4, 8, 16),
    "KWG": (8, 16, 32),
    "KWI": (2, 4, 8, 16),
    "STRIP": (1, 2, 4, 8),
    "SLABS": (1, 2),
    "EARLY": (0, 1),
    "AHEAD": (0, 1),
    "INNER": (0, 1),
    "SNAKE": (0, 1),
    "VWC": (1, 4),
}

_VECTOR = 4
_MIN_THREADS, _MAX_THREADS = 64, 512
# Limits on a thread's accumulators and prefetched floats. More would spill from a GPU's registers,
# and take long to build.
_MAX_SUMS, _MAX_FETCHED = 128, 32


def _threads(c: Mapping[str, Any]) -> Any:
    return (c["MWG"] // c["MWI"]) * (c["NWG"] // c["NWI"])


def _work(c: Mapping[str, Any]) -> Any:
    return c["MWI"] * c["NWI"]


def _fetched(c: Mapping[str, Any]) -> Any:
    return c["KWG"] * (c["MWG"] + c["NWG"]) // _threads(c)


def _loads_divide(c: Mapping[str, Any]) -> Any:
    """Return whether every thread loads the same integer number of vectors from each tile."""
    loaded = _VECTOR * _threads(c)
    return (c["KWG"] * c["MWG"] % loaded == 0) & (c["KWG"] * c["NWG"] % loaded == 0)


def _strips_divide(c: Mapping[str, Any]) -> Any:
    return c["NWG"] // c["NWI"] % c["STRIP"] == 0


def _unrolling_divides(c: Mapping[str, Any]) -> Any:
    return c["KWG"] % c["KWI"] == 0


def _suits_a_gpu(c: Mapping[str, Any]) -> Any:
    return (
        (_threads(c) >= _MIN_THREADS)
        & (_threads(c) <= _MAX_THREADS)
        & (_work(c) <= _MAX_SUMS)
        & (_fetched(c) <= _MAX_FETCHED)
    )


def _local_memory(c: Mapping[str, Any]) -> Any:
    return 4 * c["SLABS"] * c["KWG"] * (c["MWG"] + c["NWG"])


def _launch(m: int, n: int, c: Mapping[str, Any]) -> Launch:
    tiles_m, tiles_n = -(-m // c["MWG"]), -(-n // c["NWG"])
    return Launch((tiles_m * _threads(c), tiles_n), (_threads(c), 1))


WIDE = Variant(
    file="sgemm_wide.cl",
    values=_VALUES,
    constraints=(_loads_divide, _strips_divide, _unrolling_divides, _suits_a_gpu),
    reference={name: values[0] for name, values in _VALUES.items()},
    launch=_launch,
    local_memory=_local_memory,
    features={
        "elements of a thread": _work,
        "threads of a group": _threads,
        "floats that a thread fetches": _fetched,
    },
)
