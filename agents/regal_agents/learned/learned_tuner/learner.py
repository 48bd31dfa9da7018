"""Fitting the prior to a replay environment's recordings."""

import math
from contextlib import closing

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from regal_agents.learned.learned_tuner import DIGEST_LENGTH, NAME, TRAINED_ON
from regal_agents.learned.learned_tuner.network import USUAL_LENGTH, PriorNetwork
from regal_agents.training import Course
from regal_agents.training.learner import Learner, Round, check_rates
from regal_agents.training.policies import Weights, weights_of
from regal_env import InputError, ReplayProblem
from regal_env.toolkit.envs import ReplayEnv, env_class
from regal_env.toolkit.files import PathLike

_ROWS, _ROWS_TOGETHER = 256, 48
_NOISE = 0.02
_LENGTH_PULL = 0.02


class PriorLearner(Learner):
    """A step is one configuration that is looked up. There is no validation."""

    network: PriorNetwork

    def __init__(self, course: Course, *, learning_rate: float = 5e-3, width: int = 128) -> None:
        super().__init__(course)
        if not issubclass(env_class(course.env_id), ReplayEnv):
            raise InputError(f"{NAME} learns on a replay, not on {course.env_id}")
        check_rates(learning_rate=learning_rate)
        with closing(gym.make(course.env_id, **course.env_options)) as env:
            problems: list[ReplayProblem] = env.get_wrapper_attr("problems")
        values = {name: list(own) for name, own in problems[0].space.values.items()}
        self.architecture = {
            "values": values,
            "features": list(problems[0].features),
            "devices": len(problems),
            "width": width,
        }
        self.network, self.spaces = PriorNetwork(**self.architecture), {}
        self._read(problems)
        self.facts = {TRAINED_ON: [each.recording.digest[:DIGEST_LENGTH] for each in problems]}
        self.network.to(self.device)
        self._rate, self.optimizers = learning_rate, [torch.optim.Adam(self.network.parameters())]

    def _read(self, problems: list[ReplayProblem]) -> None:
        """Keep each recording's inputs and log times, fastest first. A failure is the slowest."""
        network, times = self.network, [each.recording.times_ms[each.rows] for each in problems]
        pairs = list(zip(problems, (own.argsort(kind="stable") for own in times), strict=True))
        raw = np.concatenate([network.raw_features(*pair) for pair in pairs])
        network.low[:] = torch.tensor(raw.min(axis=0))
        network.span[:] = torch.tensor(np.where(np.ptp(raw, axis=0) > 0, np.ptp(raw, axis=0), 1))
        inputs = [network.inputs(*pair) for pair in pairs]
        network.varies[:] = torch.tensor(np.ptp(np.concatenate(inputs), axis=0) > 0)
        logs = [np.log(np.sort(own).clip(max=own[np.isfinite(own)].max())) for own in times]
        network.deviation.fill_(np.mean([own.std() for own in logs]) or 1)
        self._inputs, self._logs = (
            [torch.tensor(own, dtype=torch.float32, device=self.device) for own in arrays]
            for arrays in (inputs, [own - own.mean() for own in logs])
        )

    def start_from(self, weights: Weights, path: PathLike) -> None:
        """What describes the recordings stays: their ranges, and the layer with one output each."""
        own, last_layer = weights_of(self.network), f"log_times.{len(self.network.log_times) - 1}"
        stay = [*dict(self.network.named_buffers()), f"{last_layer}.weight", f"{last_layer}.bias"]
        super().start_from({**weights, **{name: own[name] for name in stay}}, path)

    def learn(self, rng: np.random.Generator, steps_done: int) -> Round:
        errors, surprises = [], []
        for device, (inputs, logs) in enumerate(zip(self._inputs, self._logs, strict=True)):
            # A tuner spends its time among the fast ones, so half of the rows lean far to them.
            leaning = rng.random(_ROWS) ** np.resize([1, 4], _ROWS)
            rows = (leaning * len(logs)).astype(np.int64)
            predicted = self.network(inputs[rows])[:, device]
            errors.append(functional.smooth_l1_loss(predicted, logs[rows], beta=0.05))
            together = np.unique(rows[:_ROWS_TOGETHER])
            surprises.append(self._surprise(inputs[together], logs[together]))
        error, surprise = torch.stack(errors).mean(), torch.stack(surprises).mean()
        pull = _LENGTH_PULL * self.network.log_lengths.square().sum()
        self.descend(error + surprise + pull, self._rate, steps_done)
        figures = {"log_time_error": error.item(), "surprise": surprise.item()}
        return Round(_ROWS * len(self._logs), figures)

    def _surprise(self, inputs: Tensor, logs: Tensor) -> Tensor:
        """Minus the log-likelihood of a row, under a Gaussian process with the learned lengths."""
        scaled = inputs / (USUAL_LENGTH * self.network.log_lengths.exp())
        r = math.sqrt(5) * ((scaled[:, None] - scaled).square().sum(dim=2) + 1e-9).sqrt()
        covariance = 1 + 2 * (1 + r + r * r / 3) * (-r).exp()
        covariance = covariance + _NOISE * torch.eye(len(logs), device=self.device)
        normal = torch.distributions.MultivariateNormal(0 * logs, covariance, validate_args=False)
        likelihood: Tensor = normal.log_prob(logs / self.network.deviation)  # type: ignore[no-untyped-call]
        return -likelihood / len(logs)

    def validate(self) -> None:
        return None
