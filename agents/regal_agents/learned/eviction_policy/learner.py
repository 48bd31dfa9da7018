"""Training of the eviction policy by evolution strategies, on whole compiled episodes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from regal_agents.learned.eviction_policy.constants import ENV_ID, NAME
from regal_agents.learned.eviction_policy.features import CONTEXT_FEATURES, FEATURES
from regal_agents.learned.eviction_policy.rollout import Rollout
from regal_agents.learned.scorer.evolution import estimate_gradient
from regal_agents.learned.scorer.network import ScorerNetwork
from regal_agents.learned.scorer.weights import ScorerWeights
from regal_agents.training.config import TrainConfig
from regal_agents.training.graphs import validation_setup, variant_options
from regal_agents.training.learner import IterationResult, Learner, check_nonnegative
from regal_agents.training.policies import Weights
from regal_env import GraphProblem, InputError
from regal_env.toolkit import Floats, whole_number
from regal_env.toolkit.files import PathLike

# Training starts from the rule of `greedy_eviction_action`. A tensor that can't be recomputed is
# dropped last, unless it is large or nothing needs it.
_GREEDY_WEIGHTS = {"chain_density": -1, "distance": 1, "is_unneeded": 10}
_GREEDY_WEIGHTS |= {"is_needed_source": -50, "source_size": 35}
# An episode's time grows quadratically, so graphs with more ops than this are drawn less often.
_SMALL_GRAPH = 400
# A training episode is abandoned, and counts as infeasible, after this many evictions per tensor.
_MAX_EVICTIONS = 1
_MIN_EXTRA, _INFEASIBLE_LOSS, _OVERSHOOT_WEIGHT, _MAX_DIFFERENCE = 0.01, 0.5, 3.0, 0.3
_SAMPLED_PROBLEMS, _SAMPLED_DECISIONS = 32, 16


class _TrainingProblem(NamedTuple):
    rollout: Rollout
    capacity: int
    peak: int  # the capacity at which nothing has to be evicted


class EvictionLearner(Learner):
    """Evolution strategies with antithetic sampling. One training step is one episode.

    An episode's loss is the logarithm of its extra time. One that exceeds the limit counts as at
    least doubling the time, and has a penalty that grows with the excess. Each iteration takes
    one gradient step on `envs` pairs of episodes (32 by default).

    Args:
        config: The options that all agents share.
        learning_rate: Adam's peak learning rate, which warms up and then follows a cosine decay.
        width: The size of the two hidden layers, a multiple of 32. With 0 the policy is linear.
        noise_std: The standard deviation of the noise on the weights.
        problems: The number of problems that are drawn from each variant before training.
        max_headroom: In a third of the pairs the limit is raised, by a random share of its
            distance to the peak without evictions. This is the largest such share.
        env_variants: Overrides of the environment's options, for training on several kinds of
            problems, such as `[{}, {"task": None, "graphs": "training-v1"}]`.
        shares: How often each variant is drawn, relative to the others. By default all are equal.
    """

    network: ScorerNetwork
    default_envs = 32

    def __init__(
        self,
        config: TrainConfig,
        *,
        learning_rate: float = 0.01,
        width: int = 32,
        noise_std: float = 0.05,
        problems: int = 200,
        max_headroom: float = 0.8,
        env_variants: Sequence[Mapping[str, Any]] = (),
        shares: Sequence[float] = (),
    ) -> None:
        super().__init__(config)
        if config.env_id != ENV_ID:
            raise InputError(f"{NAME} learns on {ENV_ID}, not on {config.env_id}")
        if not 0 < noise_std < math.inf:
            raise InputError(f"noise_std must be a finite number above 0, not {noise_std}")
        if not 0 <= max_headroom < 1:
            raise InputError(f"max_headroom must be 0 or more and below 1, not {max_headroom}")
        self._noise_std, self._max_headroom = noise_std, max_headroom
        self.spaces, self.architecture = {}, {"width": width}
        self.network = ScorerNetwork(len(FEATURES), len(CONTEXT_FEATURES), width)
        self.set_up_optimizer(learning_rate)
        variants = variant_options(config, env_variants)
        self._problems: list[_TrainingProblem] = []
        weights = [
            share * self._draw_problems(options, whole_number("problems", problems))
            for options, share in zip(variants, _checked_shares(shares, len(variants)), strict=True)
        ]
        self._probabilities = np.concatenate(weights)
        options, count = validation_setup(config, self.default_validation_episodes)
        self._validation = list(_problems_of(options, count, seed=0))
        self._initialize_network()

    def _draw_problems(self, options: Mapping[str, Any], count: int) -> Floats:
        """Add a variant's problems that need evictions, and return their probabilities."""
        like, weights = self.network.to_weights(), []
        for problem in _problems_of(options, count, self.config.seed, shuffles=True):
            if not (rollout := Rollout(problem, like)).play(like, decisions=0):
                capacity, peak = rollout.state.problem.capacity, rollout.state.profile.memory.max()
                self._problems.append(_TrainingProblem(rollout, capacity, int(peak)))
                weights.append(min(_SMALL_GRAPH / len(problem.graph.ops), 1.0) ** 1.5)
        if not weights:
            raise InputError(
                f"none of the {count} problems drawn has a tensor to evict, so there is nothing to "
                "learn. Give a lower memory limit, or graphs whose ops can be recomputed"
            )
        return np.asarray(np.divide(weights, sum(weights)))

    def _initialize_network(self) -> None:
        """Make the network the greedy rule, and standardise the features that this rule meets."""
        network, rows, contexts = self.network, [], []
        greedy = network.linear.new_tensor([_GREEDY_WEIGHTS.get(name, 0) for name in FEATURES])
        with torch.no_grad():
            network.output.zero_()
            network.linear.copy_(greedy)
            weights, rng = network.to_weights(), np.random.default_rng(self.config.seed)
            for index in rng.choice(len(self._problems), _SAMPLED_PROBLEMS, p=self._probabilities):
                rollout = self._problems[index].rollout
                rollout.restart()
                rollout.play(weights, decisions=0)
                for sample in range(_SAMPLED_DECISIONS):
                    count = rollout.state.episode.evictable.sum()
                    has_ended = rollout.play(weights, decisions=1)
                    rows.append(rollout.buffers.rows[:count].copy())
                    contexts.append(rollout.buffers.context.copy())
                    if has_ended or rollout.play(weights, decisions=sample**2 // 2):
                        break
            network.fit_standardization(np.concatenate(rows), np.concatenate(contexts))
            network.linear.div_(network.get_buffer("scale"))

    def start_from(self, weights: Weights, path: PathLike) -> None:
        """Load a policy of the same width, or a linear one as the linear part of any."""
        if "output" in weights and not weights["output"].numel():
            own = self.network.state_dict()
            weights = own | {name: each for name, each in weights.items() if each.numel()}
        super().start_from(weights, path)

    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        instances, extra_times, failures = [], [], []
        for index in rng.choice(len(self._problems), self.num_envs, p=self._probabilities):
            rollout, capacity, peak = self._problems[index]
            headroom = max(rng.uniform(-2, 1), 0.0) * self._max_headroom
            instances.append((rollout, capacity + int(headroom * (peak - capacity))))

        def loss_of(weights: ScorerWeights, instance: tuple[Rollout, int]) -> float:
            rollout, capacity = instance
            rollout.restart(capacity)
            has_ended = rollout.play(weights, _MAX_EVICTIONS * len(rollout.state.evictions))
            extra_times.append(rollout.extra_compute)
            failures.append(not has_ended or rollout.overshoot > 0)
            if failures[-1]:  # Giving up early saves time, and must still be worse.
                penalty = _INFEASIBLE_LOSS + _OVERSHOOT_WEIGHT * rollout.overshoot
                return math.log(max(extra_times[-1], 1.0)) + penalty
            return math.log(extra_times[-1] + _MIN_EXTRA)

        gradient, losses = estimate_gradient(
            self.network.to_weights(), instances, loss_of, self._noise_std, _MAX_DIFFERENCE, rng
        )
        self.gradient_step(self.network.loss_with_gradient(gradient), steps_done)
        metrics = {"loss": losses.mean(), "extra_compute": fmean(extra_times)}
        return IterationResult(losses.size, metrics | {"feasible": 1 - fmean(failures)})

    def validate(self) -> float | None:
        weights, returns = self.network.to_weights(), []
        for problem in self._validation:
            rollout = Rollout(problem, weights)
            rollout.play(weights)
            returns.append(-problem.evaluate_steps(rollout.steps).score)
        return fmean(returns) if returns else None


def _checked_shares(shares: Any, count: int) -> Floats:
    """Return the probability of each of `count` variants."""
    is_list = isinstance(shares, Sequence) and all(isinstance(x, int | float) for x in shares)
    if not is_list or len(shares) not in (0, count) or (shares and not any(shares)):
        raise InputError(
            f"shares must list one number for each of the {count} variants, and not only zeros, "
            f"but is {shares!r}"
        )
    for share in shares:
        check_nonnegative(shares=share)
    return np.asarray(np.divide(shares or [1] * count, sum(shares) or count))


def _problems_of(
    options: Mapping[str, Any], count: int, seed: int, *, shuffles: bool = False
) -> Iterator[GraphProblem]:
    """Yield the problems of an environment's episodes, going through its graphs in turn."""
    if not count:
        return
    with closing(gym.make(ENV_ID, **{**options, "observation": "compact"})) as wrapped:
        env: Any = wrapped.unwrapped
        env.np_random = rng = np.random.default_rng(seed)
        order: list[int | None] = [None]
        if not callable(env.graphs):
            size = len(env.graphs)
            order = rng.permutation(size).tolist() if shuffles else list(range(size))
        # Equal graphs are consecutive, so that each is loaded only once.
        for index in sorted(each % len(order) for each in range(count)):
            env.reset(options={} if order[index] is None else {"graph": order[index]})
            yield env.problem
