"""BRKGA's crossover operator, compiled because in NumPy it takes a fifth of a search's time."""

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.decorators import compiled
from regal_env._jit.intrinsics import select
from regal_env._jit.rng import Draws, short_draws
from regal_env.core.errors import InputError


def uniform_crossover(
    keys: Floats, elites: Ints, others: Ints, bias: float, rng: np.random.Generator, out: Floats
) -> None:
    """Create children by parameterised uniform crossover of an elite and a non-elite parent.

    Args:
        keys: `[row, key]` The population.
        elites: `[child]` The row of each child's elite parent.
        others: `[child]` The row of each child's other parent.
        bias: The probability that a key comes from the elite parent, rounded to 16 bits.
        rng: The source of randomness.
        out: `[child, key]` Receives the children.
    """
    if keys.ndim != 2 or out.shape[1:] != keys.shape[1:]:
        raise InputError(f"children of shape {out.shape} don't match parent keys of {keys.shape}")
    for parents in (elites, others):
        if parents.shape != (len(out),) or not ((parents >= 0) & (parents < len(keys))).all():
            raise InputError(f"each of {len(out)} children needs parents among {len(keys)} rows")
    _mix(keys, elites, others, short_draws(rng, out.shape), round(bias * 2**16), out)


@compiled
def _mix(keys: Floats, elites: Ints, others: Ints, draws: Draws, cutoff: int, out: Floats) -> None:
    for child in range(len(out)):
        elite, other = keys[elites[child]], keys[others[child]]
        row, drawn = out[child], draws[child]
        for key in range(len(row)):
            row[key] = select(drawn[key] < cutoff, elite[key], other[key])
