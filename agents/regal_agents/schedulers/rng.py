"""The SplitMix64 random number generator, for compiled code that can't use NumPy's generators."""

import numpy as np
from numpy.typing import NDArray

from regal_env.toolkit.jit import inner

RngState = NDArray[np.uint64]  # [1]


def new_rng_state(rng: np.random.Generator) -> RngState:
    return rng.integers(2**64, size=1, dtype=np.uint64)


@inner
def random_uniform(rng_state: RngState) -> float:
    """Draw a number uniformly from the open interval (0, 1)."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (rng_state[0] ^ (rng_state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@inner
def random_index(rng_state: RngState, count: int) -> int:
    return int(random_uniform(rng_state) * count)


@inner
def random_log_uniform(rng_state: RngState, most: int) -> int:
    """Draw an integer from 1 to `most`, with a log-uniform distribution."""
    return int((most + 1.0) ** random_uniform(rng_state))
