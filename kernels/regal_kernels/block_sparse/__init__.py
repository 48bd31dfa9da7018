"""Block-sparse matrix multiplication, based on Gu 2020 (arXiv 2007.13055)."""

from regal_kernels.block_sparse.definition import block_sparse
from regal_kernels.block_sparse.multiply import Linear, linear
from regal_kernels.block_sparse.paper import CASES, REFERENCE, paper_schedules
from regal_kernels.block_sparse.schedules import VALUES, configuration

__all__ = [
    "CASES",
    "REFERENCE",
    "VALUES",
    "Linear",
    "block_sparse",
    "configuration",
    "linear",
    "paper_schedules",
]
