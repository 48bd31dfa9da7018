"""BRKGA's crossover. It is compiled, as in NumPy it takes a fifth of a search's time."""

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env._jit.intrinsics import select
from regal_env._jit.rng import Draws, short_draws
from regal_env.core.errors import InputError


def breed(
    keys: Floats, elites: Ints, others: Ints, bias: float, rng: np.random.Generator, out: Floats
) -> None:
    """Give each child each key of its elite with probability `bias`, to within 2**-17."""
    if keys.ndim != 2 or out.shape[1:] != keys.shape[1:]:
        raise InputError(f"children of shape {out.shape} can't be bred from keys of {keys.shape}")
    for parents in (elites, others):
        if parents.shape != (len(out),) or not ((parents >= 0) & (parents < len(keys))).all():
            raise InputError(f"each of {len(out)} children needs parents among {len(keys)} rows")
    _cross(keys, elites, others, short_draws(rng, out.shape), round(bias * 2**16), out)


@compiled
def _cross(keys: Floats, elites: Ints, others: Ints, draws: Draws, below: int, out: Floats) -> None:
    for child in range(len(out)):
        elite, other = keys[elites[child]], keys[others[child]]
        own, drawn = out[child], draws[child]
        for key in range(len(own)):
            own[key] = select(drawn[key] < below, elite[key], other[key])
