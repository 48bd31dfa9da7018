"""PPO on whole episodes, so that messages pass once for a graph and not at each of its steps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch.nn import functional

from regal_agents.learned.graph_network.choice_features import Choices
from regal_agents.learned.graph_network.choices import VALUE_SCALE, ChoiceNetwork, log_chances
from regal_agents.learned.graph_network.encoder import on_device_of
from regal_agents.learned.graph_network.packing import Seen
from regal_agents.learned.graph_policy import ENV_IDS, NAME
from regal_agents.learned.graph_policy.episodes import Transitions, play_episodes
from regal_agents.training import Course
from regal_agents.training.graphs import held_out, in_turn, require_env
from regal_agents.training.learner import Learner, Round, check_rates
from regal_env import InputError
from regal_env.toolkit import Bools, Floats, Ints
from regal_env.toolkit.jit import starts_of

_EPISODES_AN_UPDATE = 4
_CLIP, _VALUE_WEIGHT = 0.2, 0.25


class _Experience(NamedTuple):
    """Some episodes' steps, as if they were all taken side by side."""

    choices: Choices
    logits: Floats
    chosen: Ints
    advantages: Floats
    returns: Floats


class PlanLearner(Learner):
    """A step is one action.

    Args:
        ent_coef: the bonus for entropy at first. It falls to nothing by the end.
        gae_lambda: how far ahead an advantage looks. There is no discount.
        turns: changes to the environment's options, which the rounds take at random.
    """

    network: ChoiceNetwork
    default_envs = 64

    def __init__(
        self,
        course: Course,
        *,
        learning_rate: float = 3e-3,
        ent_coef: float = 0.01,
        gae_lambda: float = 0.9,
        width: int = 32,
        rounds: int = 2,
        turns: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(course)
        require_env(NAME, course, *ENV_IDS)
        check_rates(learning_rate=learning_rate, ent_coef=ent_coef, gae_lambda=gae_lambda)
        if gae_lambda > 1:
            raise InputError(f"gae_lambda must be from 0 to 1, not {gae_lambda}")
        self._rate, self._ent_coef, self._lambda = learning_rate, ent_coef, gae_lambda
        self._envs = [self._make(self.num_envs, each) for each in in_turn(course, turns)]
        options, count = held_out(course, self.default_validation_episodes)
        self._held_out = self._make(count, options) if count else None
        self.spaces, self.architecture = {}, {"width": width, "rounds": rounds}
        self.network = ChoiceNetwork(width, rounds).to(self.device)
        self.optimizers = [torch.optim.Adam(self.network.parameters())]

    def _make(self, count: int, options: Mapping[str, Any]) -> Any:
        return gym.make_vec(self.course.env_id, count, **{**options, "copy": False})

    def _play(
        self, envs: Any, seen: Seen, rng: np.random.Generator, noise: float
    ) -> list[Transitions]:
        def step(actions: Ints, live: Bools) -> tuple[Floats, Bools]:
            _, rewards, ended, _, _ = envs.step(actions)  # What follows an end is thrown away.
            return rewards, ended

        return list(play_episodes(self.network, seen, step, rng, np.full(envs.num_envs, noise)))

    def learn(self, rng: np.random.Generator, steps_done: int) -> Round:
        envs = self._envs[rng.integers(len(self._envs))]
        seen, _ = envs.reset(seed=int(rng.integers(2**62)))
        at_first = {name: array.copy() for name, array in seen.items()}
        rollout = self._play(envs, seen, rng, noise=1)
        experience = _gather(rollout, envs.num_envs, self._lambda)
        entropies = []
        for first in range(0, envs.num_envs, _EPISODES_AN_UPDATE):
            end = first + _EPISODES_AN_UPDATE
            graphs = {name: array[first:end] for name, array in at_first.items()}
            entropies.append(self._update(graphs, _part(experience, first, end), steps_done))
        figures = {"return": _mean_return(rollout), "entropy": float(np.mean(entropies))}
        return Round(len(experience.chosen), figures)

    def _update(self, seen: Seen, experience: _Experience, steps_done: int) -> float:
        choices = experience.choices
        state, old_logits, chosen, advantages, returns = on_device_of(
            self.network, choices.state, *experience[1:]
        )
        logits, values = self.network(self.network.prepare(seen), choices)
        logs = log_chances(logits, state, len(chosen))
        ratios = (logs[chosen] - log_chances(old_logits, state, len(chosen))[chosen]).exp()
        gains = torch.min(ratios * advantages, ratios.clamp(1 - _CLIP, 1 + _CLIP) * advantages)
        entropy = -(logs.exp() * logs).sum() / len(chosen)
        value_loss = functional.smooth_l1_loss(values / VALUE_SCALE, returns / VALUE_SCALE)
        bonus = self._ent_coef * (1 - steps_done / self.course.steps) * entropy
        self.descend(_VALUE_WEIGHT * value_loss - gains.mean() - bonus, self._rate, steps_done)
        return entropy.item()

    def validate(self) -> float | None:
        envs = self._held_out
        if envs is None:
            return None
        seen, _ = envs.reset(seed=0)
        for graph, env in enumerate(envs.envs):
            env.reset(options={"graph": graph})
        return _mean_return(self._play(envs, seen, np.random.default_rng(0), noise=0))


def _mean_return(rollout: Sequence[Transitions]) -> float:
    return float(sum(step.rewards.sum() for step in rollout)) / len(rollout[0].graphs)


def _advantages(rollout: Sequence[Transitions], episodes: int, gae_lambda: float) -> Floats:
    """Generalised advantage estimates, in the order of the rollout's states."""
    next_value, advantage, found = np.zeros(episodes), np.zeros(episodes), []
    for step in reversed(rollout):
        td_error = step.rewards + next_value[step.graphs] - step.values
        advantage[step.graphs] = td_error + gae_lambda * advantage[step.graphs]
        next_value[step.graphs] = step.values
        found.append(advantage[step.graphs])
    return np.concatenate(found[::-1], dtype=np.float32)


def _gather(rollout: Sequence[Transitions], episodes: int, gae_lambda: float) -> _Experience:
    """Each step numbers its states and choices from 0. Here the numbers run on."""
    advantages = _advantages(rollout, episodes, gae_lambda)
    choices = Choices(*map(np.concatenate, zip(*(step.choices for step in rollout), strict=True)))
    num_states = np.array([len(step.graphs) for step in rollout])
    num_choices = np.array([len(step.logits) for step in rollout])
    first_state, first_choice = starts_of(num_states)[:-1], starts_of(num_choices)[:-1]
    return _Experience(
        choices._replace(state=choices.state + first_state.repeat(num_choices)),
        np.concatenate([step.logits for step in rollout]),
        np.concatenate([step.chosen for step in rollout]) + first_choice.repeat(num_states),
        (advantages - advantages.mean()) / (advantages.std() + 1e-8),
        advantages + np.concatenate([step.values for step in rollout]),
    )


def _part(whole: _Experience, first: int, end: int) -> _Experience:
    """The steps of the episodes from `first` up to `end`, numbered afresh."""
    all_choices = whole.choices
    is_kept = (all_choices.graph >= first) & (all_choices.graph < end)
    (kept,), (states,) = is_kept.nonzero(), is_kept[whole.chosen].nonzero()
    by_choice = [array[kept] for array in all_choices[:-1]]
    choices = Choices._make([*by_choice, all_choices.prior[states]])
    return _Experience(
        choices._replace(state=states.searchsorted(choices.state), graph=choices.graph - first),
        whole.logits[kept],
        kept.searchsorted(whole.chosen[states]),
        whole.advantages[states],
        whole.returns[states],
    )
