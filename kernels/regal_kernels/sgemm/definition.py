"""The description of the SGEMM kernel, with its arguments and NumPy's expected result."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files

import numpy as np

from regal_env import InputError, Kernel, Output, ParameterSpace
from regal_env.toolkit import unknown_name
from regal_env.toolkit.tuning import Argument
from regal_kernels.products import MAX_ELEMENTS, TOLERANCE, check_host_memory, matmul_sizes
from regal_kernels.sgemm.standard import STANDARD
from regal_kernels.sgemm.wide import WIDE

SPACES = {"standard": STANDARD, "wide": WIDE}
"""SGEMM's search spaces by name, each with its source file, parameter values and constraints."""


def sgemm(size: int | Sequence[int] = 512, space: str = "standard") -> Kernel:
    """Dense matrix multiplication in float32, at any size.

    Args:
        size: (M, N, K), or one number for all three.
        space: `"standard"` for the parameters of the UCI SGEMM table, or `"wide"` for a second
            kernel with larger tiles, which is designed for GPUs.

    Returns:
        The kernel, for `KernelProblem` or `Winner`.

    Raises:
        InputError: The size is invalid or too large, or the space is unknown.

    Examples:
        >>> len(sgemm(256).space)
        241600
    """
    if space not in SPACES:
        raise unknown_name("space", space, SPACES)
    variant = SPACES[space]
    m, n, k = matmul_sizes(size)
    if max(m * k, n * k, m * n) > MAX_ELEMENTS:
        raise InputError(f"at size {size} a matrix has 2**31 elements or more, which is too many")
    return Kernel(
        name="sgemm",
        source=files(__package__).joinpath(variant.file).read_text(),
        space=ParameterSpace(variant.values, variant.constraints),
        reference=variant.reference,
        launch=partial(variant.launch, m, n),
        arguments=partial(_arguments, m, n, k),
        macros={"SIZE_M": m, "SIZE_N": n, "SIZE_K": k},
        local_memory=variant.local_memory,
        features=variant.features,
        size=f"{m}x{n}x{k}",
        flops=2.0 * m * n * k,
    )


def _arguments(m: int, n: int, k: int, rng: np.random.Generator) -> Sequence[Argument]:
    check_host_memory(k * (m + n), m * n)
    a = rng.uniform(-1, 1, (k, m)).astype(np.float32)
    b = rng.uniform(-1, 1, (k, n)).astype(np.float32)
    a64, b64 = a.astype(np.float64), b.astype(np.float64)
    return a, b, Output(b64.T @ a64, TOLERANCE * (np.abs(b64).T @ np.abs(a64)))
