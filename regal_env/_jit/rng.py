"""Random numbers for compiled code, which can't use NumPy's generators."""

import math

import numpy as np
from numpy.typing import NDArray

from regal_env._jit.decorators import inner

Draws = NDArray[np.uint16]
RngState = NDArray[np.uint64]
"""The state of a SplitMix64 generator: an array of one 64-bit word, which each draw updates."""


def short_draws(rng: np.random.Generator, shape: tuple[int, ...]) -> Draws:
    """Draw uniform 16-bit integers in bulk. Splitting 64-bit words is faster than asking NumPy."""
    count = math.prod(shape)
    words = rng.integers(2**64, size=(count + 3) // 4, dtype=np.uint64)
    return words.view(np.uint16)[:count].reshape(shape)


def new_rng_state(rng: np.random.Generator) -> RngState:
    """Seed a SplitMix64 generator, which compiled code can draw from.

    Args:
        rng: The NumPy generator that provides the seed.

    Returns:
        The state to pass to `random_uniform`, `random_index` and `random_log_uniform`.

    Examples:
        >>> rng_state = new_rng_state(np.random.default_rng(0))
        >>> sorted({random_index(rng_state, 3) for _ in range(100)})
        [0, 1, 2]
    """
    return rng.integers(2**64, size=1, dtype=np.uint64)


@inner
def random_uniform(rng_state: RngState) -> float:
    """Draw a number from the uniform distribution on the unit interval.

    Args:
        rng_state: The generator's state, which is advanced.

    Returns:
        A number strictly between 0 and 1, so its logarithm is finite.
    """
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (rng_state[0] ^ (rng_state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@inner
def random_index(rng_state: RngState, count: int) -> int:
    """Draw an integer from a uniform distribution.

    Args:
        rng_state: The generator's state, which is advanced.
        count: The number of possible values.

    Returns:
        An integer from 0 to `count - 1`.
    """
    return int(random_uniform(rng_state) * count)


@inner
def random_log_uniform(rng_state: RngState, highest: int) -> int:
    """Draw an integer from a log-uniform distribution, in which every scale is equally likely.

    Args:
        rng_state: The generator's state, which is advanced.
        highest: The largest possible value.

    Returns:
        An integer from 1 to `highest`, or 1 if `highest` is 0.
    """
    return int((highest + 1.0) ** random_uniform(rng_state))
