"""The benchmark cases and the schedules of Gu 2020 (arXiv 2007.13055), as our configurations."""

from itertools import product
from typing import Any

from regal_env.toolkit.tuning import Config
from regal_kernels.block_sparse.schedules import VALUES, configuration

CASES: tuple[dict[str, Any], ...] = tuple(
    {"size": (m, n, k), "block": block, "sparsity": sparsity}
    for (n, k), m, block, sparsity in product(
        ((128, 768), (1024, 1024)), (1, 8), (8, 16, 32), (0.8, 0.85, 0.95)
    )
)

_WARP = 32

REFERENCE = configuration("PEP", GROUP_N=_WARP)
"""The baseline configuration, one thread for each output. It is valid for every shape."""


def paper_schedules(block: int) -> dict[str, list[Config]]:
    """List the configurations that implement each of the paper's five schedules.

    Args:
        block: The side of a block, which must be 8 or more.

    Returns:
        The configurations of each schedule, by its name in the paper. Only the autotuned schedule,
            PRWB_AT, has more than one.
    """
    counts = [count for count in VALUES["COLUMN_THREADS"] if count <= block]
    return {
        "PEP": [REFERENCE],
        "PTP": [configuration("PTP", GROUP_N=_WARP)],
        "PROB": [configuration("PROB", BLOCK_THREADS=_WARP)],
        "PRWB": [_prwb(8)],
        "PRWB_AT": [_prwb(count) for count in counts],
    }


def _prwb(threads: int) -> Config:
    """Return the paper's PRWB schedule, in which `threads` threads split a block's columns.

    With one thread it equals the PEP schedule, and the search space lists it under that name.
    """
    return configuration("PRWB" if threads > 1 else "PEP", COLUMN_THREADS=threads)
