"""Solving a problem with Stable-Baselines3, by learning from scratch or with a trained policy."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from regal_agents.learned.sb3.model import ModelSpec, RolloutSize
from regal_agents.learned.sb3.recomputation import RECOMPUTE_ENV
from regal_agents.training.data_record import note_training
from regal_agents.training.learner import torch_threads
from regal_agents.training.policies import load_weights, read_policy
from regal_env import Evaluator, GraphProblem, InputError, SearchOver, make_env
from regal_env.toolkit import Floats, check_options
from regal_env.toolkit.envs import env_class
from regal_env.toolkit.files import PathLike

_MAX_GRAPH_ENVS, _MIN_EPISODES_PER_ENV = 8, 40
# On GraphProposal, the budget is divided among this many searches.
_SEARCHES = 40
# On GraphRecompute, a training graph at a limit of 50% takes about one action per this many ops.
_OPS_PER_EVICTION = 8
# A rollout's size is fixed before training, so under a time limit it rests on these rough rates.
_PLANS_PER_SECOND, _GRAPH_STEPS_PER_SECOND, _CONFIGS_PER_SECOND = 10_000, 500, 5


class _IdleAfterBudget(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that ends episodes at once, instead of raising, when the budget is spent.

    That lets the other parallel environments finish the episodes that they were already charged
    for.
    """

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._first, info = self.env.reset(**arguments)
        return self._first, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        try:
            return self.env.step(action)
        except SearchOver:
            return self._first, 0.0, True, False, {}


class _StepCallback(BaseCallback):
    """A callback that calls a function with the steps so far, and stops when it returns false."""

    def __init__(self, function: Callable[[int], bool]) -> None:
        super().__init__()
        self._function = function

    def _on_step(self) -> bool:
        return self._function(self.num_timesteps)


def learn_on_budget(
    algorithm: str,
    network: str,
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    env_id: str | None,
    settings: Mapping[str, Any],
) -> None:
    """Train a new policy on the evaluator's problem, charging every episode to the budget."""
    spec = ModelSpec(algorithm, network)
    problem, budget, abandoned = evaluator.problem, evaluator.evaluations_left, evaluator.unfinished
    seconds = evaluator.seconds_left
    options: dict[str, int] = {}
    if "budget" in (env_class(env_id).space_arguments if env_id else ()):
        plans = int(min(budget, seconds * _PLANS_PER_SECOND))
        options["budget"] = max(plans // _SEARCHES, 1)  # Each step is a whole search.
        rollout = RolloutSize.sized_for(_SEARCHES, 1)
    elif isinstance(problem, GraphProblem):
        ops, ops_per_step = (
            len(problem.graph.ops),
            _OPS_PER_EVICTION if env_id == RECOMPUTE_ENV else 1,
        )
        episodes = int(min(budget, seconds * _GRAPH_STEPS_PER_SECOND * ops_per_step / ops))
        # Parallel environments batch the network's calls, but each must finish enough episodes.
        count = min(max(episodes // _MIN_EPISODES_PER_ENV, 1), _MAX_GRAPH_ENVS)
        rollout = RolloutSize.sized_for(episodes * ops // ops_per_step, count)
    else:
        rollout = RolloutSize.sized_for(int(min(budget, seconds * _CONFIGS_PER_SECOND)), 1)
    envs = DummyVecEnv(
        [lambda: _IdleAfterBudget(spec.filter_observations(make_env(evaluator, env_id, **options)))]
        * rollout.envs
    )

    def should_continue(steps: int) -> bool:
        # Make schedules, such as DQN's exploration rate, follow the fraction of the run spent.
        total = steps * budget / max(budget - evaluator.evaluations_left, 1)
        if by_time := evaluator.fraction_of_time_spent:
            total = min(total, steps / by_time)
        model._total_timesteps = total
        if evaluator.trace and not evaluator.seconds_left:
            return False  # Finishing the episodes in progress could take long.
        return evaluator.remaining + evaluator.unfinished > abandoned

    with torch_threads():
        model = spec.build(envs, rollout, rng, settings)
        model.learn(sys.maxsize, _StepCallback(should_continue), log_interval=None)


def run_trained_policy(
    agent: str, algorithm: str, evaluator: Evaluator[Any], rng: np.random.Generator, path: PathLike
) -> None:
    """Run a policy that `train` saved, until the budget is spent.

    `algorithm` is used only for a version 1 policy file, which doesn't name its algorithm.
    """
    description, weights = read_policy(path, agent)
    arguments = {"algorithm": algorithm} | description.network
    check_options(f"{path}: the network", ModelSpec, arguments)
    spec = ModelSpec(**arguments)
    try:
        env = spec.filter_observations(make_env(evaluator, description.env, **description.spaces))
    except InputError as error:
        message = f"{path}: this policy wasn't trained for such a problem: {error}"
        raise InputError(message) from None
    policy = spec.build(DummyVecEnv([lambda: env]), RolloutSize.sized_for(0, 1), rng, {}).policy
    mismatch = (
        "this policy was trained for other devices or another kernel; "
        f"its environment's options were {description.training.get('env_options')}"
    )
    load_weights(policy, weights, path, mismatch)
    note_training(evaluator, description)
    run_until_budget_spent(policy, env, evaluator, rng)


def run_until_budget_spent(
    policy: BasePolicy, env: gym.Env[Any, Any], evaluator: Evaluator[Any], rng: np.random.Generator
) -> None:
    """Run one episode with the most likely actions, then sampled ones until the budget is spent."""
    greedy, env.np_random = True, rng
    with torch_threads():
        while evaluator.remaining:
            run_episode(policy, env, env.reset()[0], greedy)
            greedy = False


def run_episode(policy: BasePolicy, env: gym.Env[Any, Any], obs: Any, greedy: bool) -> float:
    """Run an episode from its first observation, and return the sum of its rewards."""
    total, terminated, state = 0.0, False, None
    while not terminated:
        masks: dict[str, Any] = {}
        if isinstance(policy, MaskableActorCriticPolicy) and env.has_wrapper_attr("action_masks"):
            masks["action_masks"] = env.get_wrapper_attr("action_masks")()
        action, state = policy.predict(obs, state, deterministic=greedy, **masks)
        obs, reward, terminated, _, _ = env.step(action)
        total += float(reward)
    return total


def run_first_episodes(policy: BasePolicy, envs: Any) -> Floats:
    """Run each of a vector environment's first episodes greedily, and return their returns."""
    totals, is_running = np.zeros(envs.num_envs), np.ones(envs.num_envs, dtype=np.bool_)
    obs, state = envs.reset(seed=0)[0], None
    while is_running.any():
        masks: dict[str, Any] = {}
        if isinstance(policy, MaskableActorCriticPolicy):
            masks["action_masks"] = envs.action_masks()
        actions, state = policy.predict(obs, state, deterministic=True, **masks)
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        totals += rewards * is_running
        is_running &= ~(terminated | truncated)
    return totals
