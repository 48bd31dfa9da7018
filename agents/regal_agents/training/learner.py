"""What an agent supplies in order to be trained."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from regal_agents.training import Course
from regal_agents.training.policies import Weights, load_weights
from regal_env import InputError
from regal_env.toolkit import keyword_options
from regal_env.toolkit.files import PathLike


class Round(NamedTuple):
    """What a round of learning did."""

    steps: int
    figures: Mapping[str, float]
    """For TensorBoard. `"return"` is the mean of the episodes that ended, if any did."""


class Learner(ABC):
    """Made as `cls(course, **settings)`, with torch already seeded.

    Attributes:
        network: all that a policy's weights hold.
        optimizers: those whose state a checkpoint keeps.
        spaces, architecture: what the policy's description needs to build the network again.
        facts: whatever else the training's record should state.
        default_envs, default_validation_episodes: for a course that leaves them open.
    """

    network: torch.nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    spaces: Mapping[str, int | str]
    architecture: Mapping[str, Any]
    default_envs = 1
    default_validation_episodes = 100

    def __init__(self, course: Course) -> None:
        self.course, self.device = course, choose_device(course.torch_device)
        self.facts: dict[str, Any] = {}

    @property
    def num_envs(self) -> int:
        return self.course.envs or self.default_envs

    def default_settings(self) -> dict[str, Any]:
        """The value of each setting that isn't given."""
        return keyword_defaults(type(self))

    def start_from(self, weights: Weights, path: PathLike) -> None:
        """Take over the weights of the policy at `path`."""
        load_weights(self.network, weights, path)

    @abstractmethod
    def learn(self, rng: np.random.Generator, steps_done: int) -> Round:
        """Play and update once. `rng` and torch's seed depend only on the seed and the steps."""

    @abstractmethod
    def validate(self) -> float | None:
        """The mean return on episodes that are never learned from, or None if there are none."""

    def close(self) -> None:  # noqa: B027
        """Release the environments."""

    def descend(self, loss: torch.Tensor, learning_rate: float, steps_done: int) -> None:
        """One clipped step, at a rate that warms up and then falls to nothing as a cosine.

        The warm-up is from a tenth of the rate, over about the first 2% of the steps.
        """
        done = steps_done / self.course.steps
        (optimizer,) = self.optimizers
        for group in optimizer.param_groups:
            shape = min(0.1 + 50 * done, (1 + math.cos(math.pi * done)) / 2)
            group["lr"] = learning_rate * shape
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()


def keyword_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    options = keyword_options(function).values()
    return {each.name: each.default for each in options if each.default is not each.empty}


def check_rates(**rates: float) -> None:
    for name, value in rates.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be a finite number, 0 or more, not {value}")


def choose_device(name: str) -> torch.device:
    """`"auto"` is the GPU if torch has one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"torch can't use the device {name!r}: {error}") from None


@contextmanager
def torch_threads(count: int = 1) -> Iterator[None]:
    """Sums split over threads round differently, and a seed must give one result on any machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
