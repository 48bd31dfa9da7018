"""The gradient estimate of evolution strategies (Salimans et al., 2017) for a candidate scorer."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from regal_agents.learned.scorer.weights import ScorerWeights, flatten, unflatten
from regal_env.toolkit import Floats
from regal_env.toolkit.jit import Floats32

T = TypeVar("T")


def estimate_gradient(
    weights: ScorerWeights,
    instances: Sequence[T],
    loss_of: Callable[[ScorerWeights, T], float],
    noise_std: float | Floats32,
    max_difference: float,
    rng: np.random.Generator,
) -> tuple[Floats32, Floats]:
    """Play each instance twice, with opposite Gaussian noise on the weights.

    Args:
        weights: The scorer.
        instances: The instances, each of which gets its own noise.
        loss_of: A function that plays an instance with some weights, and returns the loss.
        noise_std: The standard deviation of the noise, or one for each entry of `flatten(weights)`.
        max_difference: The differences of the losses are clipped to this, as they have heavy tails.
        rng: The source of the noise.

    Returns:
        The direction of the loss's gradient with respect to `flatten(weights)`, as a unit vector
        or zeros, and the losses as `[instance, 2]`.
    """
    centre = flatten(weights)
    noise = rng.standard_normal((len(instances), len(centre)), np.float32)
    losses, scale = np.empty((len(instances), 2)), np.asarray(noise_std, np.float32)
    for index, instance in enumerate(instances):
        step = scale * noise[index]
        for side, vector in enumerate((centre + step, centre - step)):
            losses[index, side] = loss_of(unflatten(vector, weights), instance)
    differences = np.clip(losses[:, 0] - losses[:, 1], -max_difference, max_difference)
    gradient = differences.astype(np.float32) @ noise
    return gradient / (np.linalg.norm(gradient) or np.float32(1)), losses
