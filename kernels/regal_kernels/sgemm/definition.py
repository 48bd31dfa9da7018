"""The kernel: its space, launch sizes, NumPy reference and features."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from regal_env import InputError, Kernel, Launch, Output, ParameterSpace
from regal_env.core.errors import whole_number
from regal_env.tuning.arguments import Argument

# sgemm.cl says what each does. The order is the table's.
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

# Rounding errors of either sign mostly cancel, so a float32 dot product is off by a few epsilons
# of the sum of its terms' magnitudes, whatever K. One missing term is off by about 1/K of that sum.
_TOLERANCE = 16 * float(np.finfo(np.float32).eps)


def sgemm(size: int | Sequence[int] = 512) -> Kernel:
    """Matrix multiplication in float32, of any size: one number, or (M, N, K)."""
    sizes = tuple(size) if isinstance(size, list | tuple) else (size,) * 3
    if len(sizes) != 3:
        raise InputError(f"size must be one number, or three (M, N, K), not {size!r}")
    m, n, k = (whole_number("size", each) for each in sizes)
    if max(m * k, n * k, m * n) >= 2**31:
        raise InputError(f"at size {size} a matrix has 2**31 elements or more, which is too many")
    return Kernel(
        name="sgemm",
        source=files(__package__).joinpath("sgemm.cl").read_text(),
        space=ParameterSpace(VALUES, [_tiles_divide]),
        reference=REFERENCE,
        launch=partial(_launch, m, n),
        arguments=partial(_arguments, m, n, k),
        macros={"SIZE_M": m, "SIZE_N": n, "SIZE_K": k},
        local_memory=_local_memory,
        features=_FEATURES,
        size=f"{m}x{n}x{k}",
        flops=2.0 * m * n * k,
    )


def _tiles_divide(c: Mapping[str, Any]) -> Any:
    """Each tile must share out evenly among the threads, both to compute it and to load it."""
    threads = c["MDIMC"] * c["NDIMC"]
    return (
        (c["MWG"] % (c["MDIMC"] * c["VWM"]) == 0)
        & (c["NWG"] % (c["NDIMC"] * c["VWN"]) == 0)
        & (c["MWG"] % (c["MDIMA"] * c["VWM"]) == 0)
        & (c["NWG"] % (c["NDIMB"] * c["VWN"]) == 0)
        & (c["KWG"] % (threads // c["MDIMA"]) == 0)
        & (c["KWG"] % (threads // c["NDIMB"]) == 0)
    )


def _local_memory(c: Mapping[str, Any]) -> Any:
    return 4 * c["KWG"] * (c["SA"] * c["MWG"] + c["SB"] * c["NWG"])


def _work_m(c: Mapping[str, Any]) -> Any:
    return c["MWG"] // c["MDIMC"]


def _work_n(c: Mapping[str, Any]) -> Any:
    return c["NWG"] // c["NDIMC"]


def _work(c: Mapping[str, Any]) -> Any:
    return _work_m(c) * _work_n(c)


def _group_size(c: Mapping[str, Any]) -> Any:
    return c["MDIMC"] * c["NDIMC"]


_FEATURES = {
    "elements of a thread along M": _work_m,
    "elements of a thread along N": _work_n,
    "elements of a thread": _work,
    "threads of a group": _group_size,
}


def _launch(m: int, n: int, c: Mapping[str, Any]) -> Launch:
    tiles_m, tiles_n = -(-m // c["MWG"]), -(-n // c["NWG"])
    return Launch((tiles_m * c["MDIMC"], tiles_n * c["NDIMC"]), (c["MDIMC"], c["NDIMC"]))


def _arguments(m: int, n: int, k: int, rng: np.random.Generator) -> Sequence[Argument]:
    a = rng.uniform(-1, 1, (k, m)).astype(np.float32)
    b = rng.uniform(-1, 1, (k, n)).astype(np.float32)
    a64, b64 = a.astype(np.float64), b.astype(np.float64)
    return a, b, Output(b64.T @ a64, _TOLERANCE * (np.abs(b64).T @ np.abs(a64)))
