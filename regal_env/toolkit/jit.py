"""Compiling functions with numba, and CSR arrays, for agents."""

from regal_env._jit.csr import invert_lists, owners, starts_of, sum_lists
from regal_env._jit.decorators import compiled, inner
