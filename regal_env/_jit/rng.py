"""Coarse random numbers, for compiled code that needs very many."""

import math

import numpy as np
from numpy.typing import NDArray

Draws = NDArray[np.uint16]


def short_draws(rng: np.random.Generator, shape: tuple[int, ...]) -> Draws:
    """Uniform below 2**16. Cutting four from each word is faster than asking NumPy for them."""
    count = math.prod(shape)
    words = rng.integers(2**64, size=(count + 3) // 4, dtype=np.uint64)
    return words.view(np.uint16)[:count].reshape(shape)
