"""Creating the sparse matrix W in BSR format, at random or from a user's matrix or file."""

import copy
import os
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from regal_env import InputError
from regal_env.toolkit import whole_number
from regal_kernels.products import MAX_ELEMENTS, check_host_memory

Block = int | Sequence[int]
"""A block size: the side of a square block, or its rows and columns."""


def random_weights(n: int, k: int, block: Block, sparsity: float, seed: int) -> sparse.bsr_array:
    """Return a random N×K matrix in which the fraction `sparsity` of the blocks is zero."""
    if isinstance(sparsity, bool) or not (isinstance(sparsity, Real) and 0 <= sparsity <= 1):
        raise InputError(f"sparsity is the fraction of zero blocks, from 0 to 1, not {sparsity!r}")
    height, width = _block_shape(block, (n, k))
    rows, columns = n // height, k // width
    count = round((1 - sparsity) * rows * columns)
    _check_stored(count, height, width)
    check_host_memory(count * height * width)
    rng = np.random.default_rng(whole_number("seed", seed, minimum=0))
    positions = np.sort(rng.choice(rows * columns, count, replace=False))
    blocks = rng.uniform(-1, 1, (count, height, width)).astype(np.float32)
    indptr = positions.searchsorted(np.arange(rows + 1) * columns)
    return sparse.bsr_array(
        (blocks, positions % columns, indptr), (n, k), blocksize=(height, width)
    )


def to_bsr(weights: Any, block: Block | None) -> sparse.bsr_array:
    """Return a float32 BSR copy, with duplicates summed, indices sorted and zero blocks dropped.

    Args:
        weights: A `scipy.sparse` matrix, the path of a file from `scipy.sparse.save_npz`, or a
            NumPy array, of shape `[N, K]`.
        block: The side of a block, or its (rows, columns). It may be omitted for a BSR matrix.
    """
    if not isinstance(weights, str | os.PathLike):
        return _converted(weights, block)
    try:
        return _converted(_read(Path(weights)), block)
    except InputError as error:
        raise InputError(f"{weights}: {error}") from None


def _read(path: Path) -> Any:
    """Load a sparse matrix from an `.npz` file. SciPy never unpickles, so a file can't run code."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"can't open it: {error.strerror}") from None
    try:
        with file:
            if file.read(2) != b"PK":
                raise ValueError("it isn't a zip archive")
            file.seek(0)
            return sparse.load_npz(file)
    except Exception as error:  # zipfile, zlib, NumPy and SciPy each raise different types.
        cause = str(error).replace(f"The file {file}", "it")
        raise InputError(
            f"this file is damaged, or wasn't written by scipy.sparse.save_npz: {cause}"
        ) from None


def _converted(matrix: Any, block: Block | None) -> sparse.bsr_array:
    if not (sparse.issparse(matrix) or isinstance(matrix, np.ndarray)):
        raise InputError(
            "weights is a scipy.sparse matrix, a NumPy array or the name of an .npz file, "
            f"not a {type(matrix).__name__}"
        )
    if np.ma.is_masked(matrix):
        raise InputError("W has masked entries: say what they are, as with weights.filled(0)")
    if matrix.ndim != 2 or not 0 < min(matrix.shape) <= max(matrix.shape) <= MAX_ELEMENTS:
        raise InputError(f"W needs two dimensions, each from 1 to 2**31 - 1, not {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"W must hold real numbers, not {matrix.dtype}")
    if block is None and not hasattr(matrix, "blocksize"):
        raise InputError("W isn't in BSR form, so it needs a block size, such as block=16")
    height, width = _block_shape(matrix.blocksize if block is None else block, matrix.shape)
    elements = _to_coo(matrix)
    _check_values(elements)
    rows = sparse.csr_array(elements).astype(np.float32)
    rows.eliminate_zeros()
    converted = rows.tobsr((height, width))
    converted.sort_indices()
    _check_stored(len(converted.indices), height, width)
    return converted


def _to_coo(matrix: Any) -> sparse.coo_array:
    """Convert to float64 COO format, validating the indices first, since bad ones crash SciPy."""
    if isinstance(matrix, np.ndarray):
        return sparse.coo_array(np.asarray(matrix, dtype=np.float64))
    try:
        if matrix.format not in ("dok", "lil"):
            matrix = copy.deepcopy(matrix)  # SciPy's own copy and astype may refuse float16.
            matrix.data = matrix.data.astype(np.float64)
        if hasattr(matrix, "indptr"):
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("indptr must never decrease")
            matrix.check_format(full_check=True)
        found = matrix.tocoo()
        return sparse.coo_array((found.data, (found.row, found.col)), found.shape, np.float64)
    except ValueError as error:
        raise InputError(f"W isn't a valid {matrix.format.upper()} matrix: {error}") from None


def _check_values(elements: sparse.coo_array) -> None:
    for at in np.flatnonzero(~np.isfinite(elements.data))[:1]:
        place = f"W[{elements.row[at]}, {elements.col[at]}]"
        raise InputError(f"{place} is {elements.data[at]}, and every weight must be finite")
    sums = np.bincount(elements.row, np.abs(elements.data))
    for row in np.flatnonzero(sums > np.finfo(np.float32).max)[:1]:
        raise InputError(f"row {row} of W adds up to {sums[row]:.3g}, too much for float32")


def _block_shape(block: Block, shape: tuple[int, int]) -> tuple[int, int]:
    sides = tuple(block) if isinstance(block, list | tuple) else (block, block)
    if len(sides) != 2:
        raise InputError(f"block must be one number, or two (rows, columns), not {block!r}")
    height, width = (whole_number("block", side) for side in sides)
    for name, size, side in zip("NK", shape, (height, width), strict=True):
        if size % side:
            raise InputError(
                f"blocks of {height}x{width} don't divide W, which is {shape[0]}x{shape[1]}: "
                f"{name} = {size} isn't a multiple of {side}. Choose another block size, or pad "
                f"{name} to {size + -size % side}"
            )
    return height, width


def _check_stored(count: int, height: int, width: int) -> None:
    if count * height * width > MAX_ELEMENTS:
        raise InputError(f"{count:,} blocks of {height}x{width} hold 2**31 elements or more")
