"""Support for agents that use numba: decorators, CSR arrays, dense layers and random numbers."""

from regal_env._jit.csr import invert_lists, owners, starts_of, sum_lists
from regal_env._jit.decorators import compiled, inner
from regal_env._jit.dense import Floats32, dense_layer, dot
from regal_env._jit.intrinsics import nonnegative
from regal_env._jit.rng import (
    RngState,
    new_rng_state,
    random_index,
    random_log_uniform,
    random_uniform,
)
