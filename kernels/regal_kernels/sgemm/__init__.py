"""Single-precision matrix multiplication, in the UCI SGEMM table's search space or a wider one."""

from regal_kernels.sgemm.definition import SPACES, sgemm
from regal_kernels.sgemm.multiply import matmul
from regal_kernels.sgemm.standard import REFERENCE, VALUES

__all__ = ["REFERENCE", "SPACES", "VALUES", "matmul", "sgemm"]
