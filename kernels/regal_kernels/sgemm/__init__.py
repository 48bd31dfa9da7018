"""Single-precision matrix multiplication, in the 14-parameter space of the UCI SGEMM table."""

from regal_kernels.sgemm.definition import REFERENCE, VALUES, sgemm
from regal_kernels.sgemm.multiply import matmul

__all__ = ["REFERENCE", "VALUES", "matmul", "sgemm"]
