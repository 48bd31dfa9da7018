"""The interface between a learning agent and the shared training loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from regal_agents.training.config import TrainConfig
from regal_agents.training.policies import Weights, load_weights
from regal_env import InputError
from regal_env.toolkit import keyword_options
from regal_env.toolkit.files import PathLike


class IterationResult(NamedTuple):
    """The number of steps that one training iteration took, and its metrics."""

    steps: int
    metrics: Mapping[str, float]
    """Scalars for TensorBoard. `"return"` is the mean return of the episodes that ended, if any."""


class Learner(ABC):
    """The base class of an agent's learning algorithm.

    The training loop seeds torch, and then constructs it as `cls(config, **settings)`.

    Attributes:
        network: The module whose state dict is saved as the policy's weights.
        optimizer: The optimizer, whose state is saved in checkpoints.
        spaces: The environment arguments that determine the spaces that the network needs.
        architecture: The arguments with which the network is rebuilt when the policy is loaded.
        extra_record: Additional entries for the training record in `policy.json`.
        default_envs: The number of parallel environments, if the user gives none.
        default_validation_episodes: The number of validation graphs, if the user gives none.
    """

    network: torch.nn.Module
    optimizer: torch.optim.Optimizer
    spaces: Mapping[str, int | str]
    architecture: Mapping[str, Any]
    default_envs = 1
    default_validation_episodes = 100

    def __init__(self, config: TrainConfig) -> None:
        self.config, self.device = config, choose_device(config.torch_device)
        self.extra_record: dict[str, Any] = {}

    @property
    def num_envs(self) -> int:
        return self.config.envs or self.default_envs

    def set_up_optimizer(self, learning_rate: float, weight_decay: float = 0.0) -> None:
        """Move the network to the training device, and create AdamW with a peak learning rate."""
        check_nonnegative(learning_rate=learning_rate)
        self._learning_rate = learning_rate
        parameters = self.network.to(self.device).parameters()
        self.optimizer = torch.optim.AdamW(parameters, weight_decay=weight_decay)

    def default_settings(self) -> dict[str, Any]:
        """Return the default value of each of the learner's own options."""
        return keyword_defaults(type(self))

    def start_from(self, weights: Weights, path: PathLike) -> None:
        """Initialise the network with another policy's weights. Errors name its `path`."""
        load_weights(self.network, weights, path)

    @abstractmethod
    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        """Run one training iteration: collect a batch of experience, and update the network on it.

        `rng` and torch's seed depend only on the run's seed and `steps_done`, so a resumed run
        draws the same random numbers as an uninterrupted one.
        """

    def validate(self) -> float | None:
        """Return the mean return on the validation episodes, or None if there are none."""
        return None

    def close(self) -> None:  # noqa: B027
        """Close the learner's environments."""

    def gradient_step(self, loss: torch.Tensor, steps_done: int) -> None:
        """Take one optimizer step, with gradient clipping and a cosine learning-rate schedule.

        The rate warms up linearly from a tenth of its peak over about the first 2% of the
        run, and decays to zero by its end.
        """
        done = steps_done / self.config.steps
        factor = min(0.1 + 50 * done, (1 + math.cos(math.pi * done)) / 2)
        for group in self.optimizer.param_groups:
            group["lr"] = self._learning_rate * factor
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, error_if_nonfinite=True)
        self.optimizer.step()


def keyword_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the default value of each of a function's keyword arguments that has one."""
    options = keyword_options(function).values()
    return {each.name: each.default for each in options if each.default is not each.empty}


def check_nonnegative(**values: float) -> None:
    """Raise `InputError` for any named value that is negative, infinite or NaN."""
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be a finite number, 0 or more, not {value}")


def choose_device(name: str) -> torch.device:
    """Return the named torch device. `"auto"` selects a GPU if torch has one, and else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()  # The device "meta" allocates tensors, but holds no values.
    except (RuntimeError, AssertionError, ImportError) as error:
        # For a backend that it was built without, torch lists all of its others.
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"torch can't use the device {name!r}: {cause}") from None
    return probe.device


@contextmanager
def torch_threads(count: int = 1) -> Iterator[None]:
    """Set torch's number of CPU threads for the duration of a `with` block.

    The rounding of a parallel sum depends on the number of threads, so a fixed number makes a seed
    give the same result on any machine.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
