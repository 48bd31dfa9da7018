"""Spending a budget with Stable-Baselines3: learning from scratch, or playing a trained policy."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from regal_agents.learned.sb3.model import Design, Rollout
from regal_agents.training.learner import torch_threads
from regal_agents.training.policies import load_weights, read_policy, training_note
from regal_env import Evaluator, GraphProblem, InputError, SearchOver, make_env
from regal_env.toolkit import check_options
from regal_env.toolkit.envs import env_class
from regal_env.toolkit.files import PathLike

_MAX_GRAPH_ENVS, _LEAST_EPISODES_AN_ENV = 8, 40
# On GraphProposal, the budget is divided among this many searches.
_SEARCHES = 40


class _IdleAfterBudget(gym.Wrapper[Any, Any, Any, Any]):
    """Waits once the budget is gone, so that other environments can finish what they paid for."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._first, info = self.env.reset(**arguments)
        return self._first, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        try:
            return self.env.step(action)
        except SearchOver:
            return self._first, 0.0, True, False, {}


class _EachStep(BaseCallback):
    """Calls a function with the steps so far. Learning ends when it returns False."""

    def __init__(self, function: Callable[[int], bool]) -> None:
        super().__init__()
        self._function = function

    def _on_step(self) -> bool:
        return self._function(self.num_timesteps)


def learn_on_budget(
    design: Design,
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    env_id: str | None,
    settings: Mapping[str, Any],
) -> None:
    """Train on the problem at hand, every episode charged. The run's best is the result."""
    problem, budget, abandoned = evaluator.problem, evaluator.remaining, evaluator.unfinished
    options: dict[str, int] = {}
    if "budget" in (env_class(env_id).space_arguments if env_id else ()):
        options["budget"] = max(budget // _SEARCHES, 1)  # Each step is a whole search.
        rollout = Rollout.sized_for(_SEARCHES, 1)
    elif isinstance(problem, GraphProblem):
        # Episodes side by side share the network's calls, but an update should see whole ones.
        count = min(max(budget // _LEAST_EPISODES_AN_ENV, 1), _MAX_GRAPH_ENVS)
        rollout = Rollout.sized_for(budget * len(problem.graph.ops), count)
    else:
        rollout = Rollout.sized_for(budget, 1)
    envs = DummyVecEnv(
        [lambda: _IdleAfterBudget(design.view(make_env(evaluator, env_id, **options)))]
        * rollout.envs
    )

    def goes_on(steps: int) -> bool:
        # Schedules, such as DQN's exploration, follow the budget.
        model._total_timesteps = steps * budget / max(budget - evaluator.remaining, 1)
        return evaluator.remaining + evaluator.unfinished > abandoned

    with torch_threads():
        model = design.build(envs, rollout, rng, settings)
        model.learn(sys.maxsize, _EachStep(goes_on), log_interval=None)


def play_policy(
    agent: str, algorithm: str, evaluator: Evaluator[Any], rng: np.random.Generator, path: PathLike
) -> None:
    """Play a policy that `train` saved. One of version 1 doesn't name its algorithm."""
    description, weights = read_policy(path, agent)
    stated = {"algorithm": algorithm} | description.network
    check_options(f"{path}: the network", Design, stated)
    design = Design(**stated)
    try:
        env = design.view(make_env(evaluator, description.env, **description.spaces))
    except InputError as error:
        raise InputError(
            f"{path}: this policy wasn't trained for such a problem: {error}"
        ) from None
    policy = design.build(DummyVecEnv([lambda: env]), Rollout.sized_for(0, 1), rng, {}).policy
    shapes = {name: tensor.shape for name, tensor in policy.state_dict().items()}
    if shapes != {name: tensor.shape for name, tensor in weights.items()}:
        raise InputError(
            f"{path}: this policy was trained for other devices or another kernel; "
            f"its environment's options were {description.training.get('env_options')}"
        )
    load_weights(policy, weights, path)
    evaluator.notes["trained_beforehand"] = training_note(description)
    play(policy, env, evaluator, rng)


def play(
    policy: BasePolicy, env: gym.Env[Any, Any], evaluator: Evaluator[Any], rng: np.random.Generator
) -> None:
    """One episode of the policy's likeliest actions, and then samples until the budget is gone."""
    likeliest, env.np_random = True, rng
    with torch_threads():
        while evaluator.remaining:
            play_episode(policy, env, env.reset()[0], likeliest)
            likeliest = False


def play_episode(
    policy: BasePolicy, env: gym.Env[Any, Any], observation: Any, likeliest: bool
) -> float:
    """The return of the episode that has just begun."""
    total, terminated, state = 0.0, False, None
    while not terminated:
        masks: dict[str, Any] = {}
        if isinstance(policy, MaskableActorCriticPolicy) and env.has_wrapper_attr("action_masks"):
            masks["action_masks"] = env.get_wrapper_attr("action_masks")()
        action, state = policy.predict(observation, state, deterministic=likeliest, **masks)
        observation, reward, terminated, _, _ = env.step(action)
        total += float(reward)
    return total
