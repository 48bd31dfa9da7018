"""PPO for `graph-policy`. Minibatches hold whole episodes, so the GNN runs once per episode."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch.nn import functional

from regal_agents.learned.graph_network.action_network import VALUE_SCALE, ActionNetwork, log_probs
from regal_agents.learned.graph_network.choice_features import LegalActions
from regal_agents.learned.graph_network.encoder import to_tensors
from regal_agents.learned.graph_network.packing import ObservationBatch
from regal_agents.learned.graph_policy.constants import ENV_IDS, NAME
from regal_agents.learned.graph_policy.episodes import Transitions, run_episodes
from regal_agents.training.config import TrainConfig
from regal_agents.training.graphs import require_env, validation_setup, variant_options
from regal_agents.training.learner import IterationResult, Learner, check_nonnegative
from regal_env import InputError
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import starts_of

_EPISODES_PER_UPDATE = 4
_CLIP, _VALUE_WEIGHT = 0.2, 0.25


class _RolloutBatch(NamedTuple):
    """The transitions of several episodes, concatenated into one batch of states."""

    legal: LegalActions
    logits: Floats
    chosen: Ints
    advantages: Floats
    returns: Floats


class GraphPolicyLearner(Learner):
    """The PPO trainer of the `graph-policy` agent. One training step is one action.

    Each iteration collects one episode per environment (64 by default), and makes one pass over
    them in minibatches of four episodes.

    Args:
        config: The options that all agents share.
        learning_rate: Adam's peak learning rate, which warms up and then follows a cosine decay.
        ent_coef: The initial weight of the entropy bonus. It decays linearly to zero.
        gae_lambda: The lambda of generalised advantage estimation (GAE). Rewards aren't discounted.
        width: The size of the embeddings and of the hidden layers.
        rounds: The number of message-passing layers.
        env_variants: Overrides of the environment's options, for training on several kinds of
            hardware, such as `[{}, {"bandwidth": 1}]`. Each iteration picks one at random. The
            former name, `turns`, is also accepted.
    """

    network: ActionNetwork
    default_envs = 64

    def __init__(
        self,
        config: TrainConfig,
        *,
        learning_rate: float = 3e-3,
        ent_coef: float = 0.01,
        gae_lambda: float = 0.9,
        width: int = 32,
        rounds: int = 2,
        env_variants: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(config)
        require_env(NAME, config, *ENV_IDS)
        check_nonnegative(ent_coef=ent_coef, gae_lambda=gae_lambda)
        if gae_lambda > 1:
            raise InputError(f"gae_lambda must be from 0 to 1, not {gae_lambda}")
        self._ent_coef, self._lambda = ent_coef, gae_lambda
        variants = variant_options(config, env_variants)
        self._envs = [self._make_envs(self.num_envs, each) for each in variants]
        options, count = validation_setup(config, self.default_validation_episodes)
        self._validation_envs = self._make_envs(count, options) if count else None
        self.spaces, self.architecture = {}, {"width": width, "rounds": rounds}
        self.network = ActionNetwork(width, rounds)
        self.set_up_optimizer(learning_rate)

    def _make_envs(self, count: int, options: Mapping[str, Any]) -> Any:
        return gym.make_vec(self.config.env_id, count, **{**options, "copy": False})

    def _collect(
        self, envs: Any, obs: ObservationBatch, rng: np.random.Generator, noise: float
    ) -> list[Transitions]:
        def step(actions: Ints) -> tuple[Floats, Bools]:
            _, rewards, ended, _, _ = envs.step(actions)  # Steps after an autoreset are ignored.
            return rewards, ended

        return list(run_episodes(self.network, obs, step, rng, np.full(envs.num_envs, noise)))

    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        envs = self._envs[rng.integers(len(self._envs))]
        obs, _ = envs.reset(seed=int(rng.integers(2**62)))
        initial = {name: array.copy() for name, array in obs.items()}
        rollout = self._collect(envs, obs, rng, noise=1)
        batch = _to_batch(rollout, envs.num_envs, self._lambda)
        entropies = []
        for first in range(0, envs.num_envs, _EPISODES_PER_UPDATE):
            end = first + _EPISODES_PER_UPDATE
            graphs = {name: array[first:end] for name, array in initial.items()}
            entropies.append(self._update(graphs, _minibatch(batch, first, end), steps_done))
        metrics = {"return": _mean_return(rollout), "entropy": float(np.mean(entropies))}
        return IterationResult(len(batch.chosen), metrics)

    def _update(self, obs: ObservationBatch, batch: _RolloutBatch, steps_done: int) -> float:
        """Take one gradient step on PPO's clipped objective, and return the policy's entropy."""
        legal = batch.legal
        state, old_logits, chosen, advantages, returns = to_tensors(
            self.network, legal.state, *batch[1:]
        )
        logits, values = self.network(self.network.embed(obs), legal)
        log_p = log_probs(logits, state, len(chosen))
        ratios = (log_p[chosen] - log_probs(old_logits, state, len(chosen))[chosen]).exp()
        surrogate = torch.min(ratios * advantages, ratios.clamp(1 - _CLIP, 1 + _CLIP) * advantages)
        entropy = -(log_p.exp() * log_p).sum() / len(chosen)
        value_loss = functional.smooth_l1_loss(values / VALUE_SCALE, returns / VALUE_SCALE)
        bonus = self._ent_coef * (1 - steps_done / self.config.steps) * entropy
        self.gradient_step(_VALUE_WEIGHT * value_loss - surrogate.mean() - bonus, steps_done)
        return entropy.item()

    def validate(self) -> float | None:
        envs = self._validation_envs
        if envs is None:
            return None
        obs, _ = envs.reset(seed=0)
        for graph, env in enumerate(envs.envs):
            env.reset(options={"graph": graph})
        return _mean_return(self._collect(envs, obs, np.random.default_rng(0), noise=0))


def _mean_return(rollout: Sequence[Transitions]) -> float:
    return float(sum(step.rewards.sum() for step in rollout)) / len(rollout[0].graphs)


def _advantages(rollout: Sequence[Transitions], episodes: int, gae_lambda: float) -> Floats:
    """Return the generalised advantage estimate (GAE) of each state, in the rollout's order."""
    next_value, advantage, by_step = np.zeros(episodes), np.zeros(episodes), []
    for step in reversed(rollout):
        td_error = step.rewards + next_value[step.graphs] - step.values
        advantage[step.graphs] = td_error + gae_lambda * advantage[step.graphs]
        next_value[step.graphs] = step.values
        by_step.append(advantage[step.graphs])
    return np.concatenate(by_step[::-1], dtype=np.float32)


def _to_batch(rollout: Sequence[Transitions], episodes: int, gae_lambda: float) -> _RolloutBatch:
    """Concatenate a rollout's steps, offsetting each step's state and action indices."""
    advantages = _advantages(rollout, episodes, gae_lambda)
    legal = LegalActions(*map(np.concatenate, zip(*(step.legal for step in rollout), strict=True)))
    num_states = np.array([len(step.graphs) for step in rollout])
    num_actions = np.array([len(step.logits) for step in rollout])
    first_state, first_action = starts_of(num_states)[:-1], starts_of(num_actions)[:-1]
    return _RolloutBatch(
        legal._replace(state=legal.state + first_state.repeat(num_actions)),
        np.concatenate([step.logits for step in rollout]),
        np.concatenate([step.chosen for step in rollout]) + first_action.repeat(num_states),
        (advantages - advantages.mean()) / (advantages.std() + 1e-8),
        advantages + np.concatenate([step.values for step in rollout]),
    )


def _minibatch(batch: _RolloutBatch, first: int, end: int) -> _RolloutBatch:
    """Return the transitions of episodes `first` to `end - 1`, with indices starting from 0."""
    is_kept = (batch.legal.graph >= first) & (batch.legal.graph < end)
    (kept,), (states,) = is_kept.nonzero(), is_kept[batch.chosen].nonzero()
    per_action = [array[kept] for array in batch.legal[:-1]]
    legal = LegalActions._make([*per_action, batch.legal.base_value[states]])
    return _RolloutBatch(
        legal._replace(state=states.searchsorted(legal.state), graph=legal.graph - first),
        batch.logits[kept],
        kept.searchsorted(batch.chosen[states]),
        batch.advantages[states],
        batch.returns[states],
    )
