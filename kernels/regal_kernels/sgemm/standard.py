"""SGEMM's standard search space: the 14 parameters of the UCI SGEMM table."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from regal_env import Launch
from regal_kernels.sgemm.variant import Variant

# sgemm.cl explains each parameter. They are in the order of the table's columns.
VALUES = {
    "MWG": (16, 32, 64, 128),
    "NWG": (16, 32, 64, 128),
    "KWG": (16, 32),
    "MDIMC": (8, 16, 32),
    "NDIMC": (8, 16, 32),
    "MDIMA": (8, 16, 32),
    "NDIMB": (8, 16, 32),
    "KWI": (2, 8),
    "VWM": (1, 2, 4, 8),
    "VWN": (1, 2, 4, 8),
    "STRM": (0, 1),
    "STRN": (0, 1),
    "SA": (0, 1),
    "SB": (0, 1),
}

# The space's first configuration: small tiles, no vectors, no staging. Any device can run it.
REFERENCE = {name: values[0] for name, values in VALUES.items()}


def _threads(c: Mapping[str, Any]) -> Any:
    return c["MDIMC"] * c["NDIMC"]


def _tile_divides(tile: str, threads: str, vector: str, c: Mapping[str, Any]) -> Any:
    """Return whether a tile divides evenly into vectors for the threads that compute or load it."""
    return c[tile] % (c[threads] * c[vector]) == 0


def _depth_divides(loaders: str, c: Mapping[str, Any]) -> Any:
    return c["KWG"] % (_threads(c) // c[loaders]) == 0


def _local_memory(c: Mapping[str, Any]) -> Any:
    return 4 * c["KWG"] * (c["SA"] * c["MWG"] + c["SB"] * c["NWG"])


def _work_m(c: Mapping[str, Any]) -> Any:
    return c["MWG"] // c["MDIMC"]


def _work_n(c: Mapping[str, Any]) -> Any:
    return c["NWG"] // c["NDIMC"]


def _work(c: Mapping[str, Any]) -> Any:
    return _work_m(c) * _work_n(c)


def _launch(m: int, n: int, c: Mapping[str, Any]) -> Launch:
    tiles_m, tiles_n = -(-m // c["MWG"]), -(-n // c["NWG"])
    return Launch((tiles_m * c["MDIMC"], tiles_n * c["NDIMC"]), (c["MDIMC"], c["NDIMC"]))


STANDARD = Variant(
    file="sgemm.cl",
    values=VALUES,
    # A constraint is called for each combination of what it reads, so each reads few parameters.
    constraints=(
        partial(_tile_divides, "MWG", "MDIMC", "VWM"),
        partial(_tile_divides, "NWG", "NDIMC", "VWN"),
        partial(_tile_divides, "MWG", "MDIMA", "VWM"),
        partial(_tile_divides, "NWG", "NDIMB", "VWN"),
        partial(_depth_divides, "MDIMA"),
        partial(_depth_divides, "NDIMB"),
    ),
    reference=REFERENCE,
    launch=_launch,
    local_memory=_local_memory,
    features={
        "elements of a thread along M": _work_m,
        "elements of a thread along N": _work_n,
        "elements of a thread": _work,
        "threads of a group": _threads,
    },
)
