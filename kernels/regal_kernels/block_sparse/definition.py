"""The description of the block-sparse kernel, with its arguments and SciPy's expected result."""

import hashlib
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from regal_env import InputError, Kernel, Output
from regal_env.toolkit.tuning import Argument
from regal_kernels.block_sparse.paper import CASES, REFERENCE
from regal_kernels.block_sparse.schedules import Shape
from regal_kernels.block_sparse.weights import Block, random_weights, to_bsr
from regal_kernels.products import MAX_ELEMENTS, TOLERANCE, check_host_memory, matmul_sizes

if TYPE_CHECKING:
    from scipy.sparse import bsr_array

# A single launch at these sizes is too short to time, so a sample repeats it for this long.
_SAMPLE_MS = 0.5


def block_sparse(
    size: int | Sequence[int] | None = None,
    *,
    block: Block | None = None,
    sparsity: float | None = None,
    seed: int | None = None,
    weights: Any = None,
) -> Kernel:
    """Y = X Wᵀ in float32, for a dense M×K matrix X and a block-sparse N×K matrix W.

    Args:
        size: (M, N, K), or one number for all three. The default is (8, 1024, 1024). With
            `weights`, one number gives M alone.
        block: The side of a block, or its (rows, columns). The default is 16 for a random W, and
            the matrix's block size for BSR `weights`.
        sparsity: The fraction of a random W's blocks that are zero. The default is 0.85.
        seed: The seed of a random W. The default is 0.
        weights: A W to use instead of a random one: a `scipy.sparse` matrix, an `.npz` file of one,
            or a NumPy array.

    Returns:
        The kernel, for `KernelProblem` or `Winner`.

    Raises:
        InputError: The sizes, the block size and the weights are invalid or don't fit together.

    Examples:
        >>> block_sparse((8, 64, 64), block=8, sparsity=0.75).case["sparsity"]
        0.75
    """
    if weights is None:
        m, n, k = _sizes((8, 1024, 1024) if size is None else size)
        w = random_weights(
            n,
            k,
            16 if block is None else block,
            0.85 if sparsity is None else sparsity,
            0 if seed is None else seed,
        )
    elif sparsity is not None or seed is not None:
        raise InputError("sparsity and seed are for a random W, and can't be given with weights")
    else:
        w = to_bsr(weights, block)
        size = 8 if size is None else size
        m, n, k = _sizes(size if isinstance(size, list | tuple) else (size, *w.shape))
        if (n, k) != w.shape:
            raise InputError(f"size says that W is {n}x{k}, and it is {w.shape[0]}x{w.shape[1]}")
    shape = Shape(m, n, k, *w.blocksize)
    zeros = round(1 - w.data.size / (n * k), 6)
    return Kernel(
        name="block_sparse",
        source=files(__package__).joinpath("block_sparse.cl").read_text(),
        space=shape.space,
        reference=REFERENCE,
        launch=shape.launch,
        arguments=partial(_arguments, m, w),
        macros=shape.macros,
        local_memory=shape.local_memory,
        features=shape.features,
        # A stored case ignores the arrays' contents, but the sparsity pattern affects the time.
        size=f"{m}x{n}x{k}/b{shape.block_n}x{shape.block_k}/s{zeros:.2f}/{pattern_digest(w)}",
        flops=2.0 * m * w.data.size,
        sample_ms=_SAMPLE_MS,
        case={**vars(shape), "sparsity": zeros},
        cases=CASES if weights is None else (),
    )


def inputs(x: NDArray[np.float32], w: "bsr_array") -> list[Any]:
    """Return the kernel's input arguments: the three sizes, X, and W's arrays in BSR format."""
    sizes = (np.int32(size) for size in (len(x), *w.shape))
    blocks, indices = w.data, w.indices
    if not len(indices):  # A buffer can't be empty, so add a block that no row refers to.
        blocks, indices = np.ones((1, *w.blocksize), np.float32), np.zeros(1)
    return [*sizes, x, blocks, indices.astype(np.int32), w.indptr.astype(np.int32)]


def pattern_digest(w: "bsr_array") -> str:
    """Return a short hash of the positions of W's non-zero blocks."""
    positions = np.concatenate((w.indptr, w.indices)).astype("<i8")
    return hashlib.sha256(positions.tobytes()).hexdigest()[:8]


def _sizes(size: Any) -> tuple[int, int, int]:
    m, n, k = matmul_sizes(size)
    if m * max(n, k) > MAX_ELEMENTS:
        raise InputError(f"at size {size} X or Y has 2**31 elements or more, which is too many")
    return m, n, k


def _arguments(m: int, w: "bsr_array", rng: np.random.Generator) -> Sequence[Argument]:
    check_host_memory(m * w.shape[1] + w.data.size, m * w.shape[0])
    x = rng.uniform(-1, 1, (m, w.shape[1])).astype(np.float32)
    x64, w64 = x.astype(np.float64), w.astype(np.float64)
    # A device may round each term that is too small to be a normal float32 to zero.
    flushed = w.shape[1] * float(np.finfo(np.float32).tiny)
    tolerance = TOLERANCE * (abs(w64) @ np.abs(x64).T).T + flushed
    return *inputs(x, w), Output((w64 @ x64.T).T, tolerance)
