"""The configurations that are one change away."""

import numpy as np
from numpy.typing import ArrayLike

from regal_env import ParameterSpace
from regal_env.toolkit import Ints


def neighbours(space: ParameterSpace, numbers: ArrayLike) -> Ints:
    """The repairs of these configurations, with any one parameter at any of its values."""
    axes = np.repeat(np.arange(len(space.shape)), space.shape)
    indices = np.concatenate([np.arange(size) for size in space.shape])
    changed = np.repeat(space.positions(numbers)[:, None], len(axes), axis=1)
    changed[:, np.arange(len(axes)), axes] = indices
    return np.unique(space.nearest_to_each(changed.reshape(-1, len(space.shape))))
