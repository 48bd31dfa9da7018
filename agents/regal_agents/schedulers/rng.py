"""Random numbers for compiled code, which can't take a NumPy generator: SplitMix64."""

import numpy as np
from numpy.typing import NDArray

from regal_env.toolkit.jit import inner

Dice = NDArray[np.uint64]  # [1]


def new_dice(rng: np.random.Generator) -> Dice:
    return rng.integers(2**64, size=1, dtype=np.uint64)


@inner
def uniform(dice: Dice) -> float:
    """In (0, 1)."""
    dice[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (dice[0] ^ (dice[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@inner
def below(dice: Dice, count: int) -> int:
    return int(uniform(dice) * count)


@inner
def any_scale(dice: Dice, most: int) -> int:
    """From 1 to `most`, each doubling as likely as any other."""
    return int((most + 1.0) ** uniform(dice))
