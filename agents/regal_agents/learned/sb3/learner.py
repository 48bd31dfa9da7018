"""Training of a Stable-Baselines3 algorithm on a registered environment, in the shared loop."""

from contextlib import closing, suppress
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from regal_agents.learned.sb3.model import ModelSpec, RolloutSize
from regal_agents.learned.sb3.search import run_episode, run_first_episodes
from regal_agents.sb3.candidate_policy import DISPATCH_ENV
from regal_agents.training.config import TrainConfig
from regal_agents.training.graphs import validation_setup
from regal_agents.training.learner import IterationResult, Learner
from regal_env.envs.sb3 import make_vec_env
from regal_env.toolkit.envs import env_class, is_live

_DEFAULT_ENVS = 8


class _IterationOver(Exception):
    pass


class _StopAfterRollout(BaseCallback):
    """A callback that exits `model.learn` between two rollouts, and collects episode returns.

    Passing fewer steps to `learn` wouldn't do, because its schedules depend on the run's total.
    """

    def __init__(self, at_steps: int) -> None:
        super().__init__()
        self._at_steps = at_steps
        self.returns: list[float] = []

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self._at_steps:
            raise _IterationOver

    def _on_step(self) -> bool:
        self.returns += [float(i["episode"]["r"]) for i in self.locals["infos"] if "episode" in i]
        return True


class Sb3Learner(Learner):
    """The trainer of the `ppo`, `maskable-ppo` and `sb3` agents. One training step is one action.

    A checkpoint doesn't include unfinished episodes or a replay buffer.

    Args:
        config: The options that all agents share. `envs` defaults to 8, or to 1 for an environment
            that times kernels on a device.
        algorithm: The name of a Stable-Baselines3 or sb3-contrib algorithm. Only the `sb3` agent
            takes this option.
        network: `"dense"` for an MLP, or `"graph"` for `GraphPolicy`. In GraphDispatch, the MLP
            of `PPO`, `MaskablePPO` and `A2C` is `CandidatePolicy`.
        **options: Hyperparameters for the algorithm's constructor. `gamma` defaults to 1, and the
            rollout, minibatch and buffer sizes are derived from the run's length and the spaces.
    """

    default_validation_episodes = 20

    def __init__(
        self, config: TrainConfig, *, algorithm: str = "PPO", network: str = "dense", **options: Any
    ) -> None:
        super().__init__(config)
        self._spec, cls = ModelSpec(algorithm, network), env_class(config.env_id)
        # Environments that time kernels in one process would only wait for each other.
        self.default_envs = 1 if is_live(config.env_id) else _DEFAULT_ENVS
        self._rollout = RolloutSize.sized_for(config.steps, self.num_envs)
        overrides: dict[str, Any] = {}
        is_dispatch = config.env_id == DISPATCH_ENV
        is_full = config.env_options.get("observation", "full") == "full"
        if is_dispatch:
            overrides["indices"] = False  # They are only for graph networks.
        elif cls.family == "graph" and network == "dense" and is_full:
            overrides["observation"] = "compact"  # A dense network can't read the edges.
        has_real_graphs = is_dispatch or config.env_options.get("task") is not None
        self._validates_in_batch = has_real_graphs and gym.spec(config.env_id).vector_entry_point
        self._num_validation = 0
        if cls.family == "graph":
            split, self._num_validation = validation_setup(config, self.default_validation_episodes)
            self._validation_options: dict[str, Any] = split | overrides
        self._envs = self._make_envs(self.num_envs, {**config.env_options, **overrides})
        rng = np.random.default_rng(config.seed)
        try:
            self._model = self._spec.build(self._envs, self._rollout, rng, options, self.device)
        except BaseException:
            self.close()
            raise
        self.network, self.optimizer = self._model.policy, self._model.policy.optimizer
        sizes = cls.space_arguments if network == "dense" else {"levels"} & {*cls.space_arguments}
        spaces = {name: self._envs.get_attr(name)[0] for name in sizes if name != "indices"}
        for name in getattr(cls, "optional_arguments", ()) if network == "dense" else ():
            if (flag := self._envs.get_attr(name)[0]) is not None:
                spaces[name] = bool(flag)
        self.spaces = spaces
        self.architecture = {"algorithm": self._spec.algorithm, "network": network}

    def _make_envs(self, count: int, options: dict[str, Any]) -> VecEnv:
        env_id = self.config.env_id
        if gym.spec(env_id).vector_entry_point:
            return make_vec_env(env_id, count, **options)
        return DummyVecEnv([lambda: Monitor(gym.make(env_id, **options))] * count)

    def default_settings(self) -> dict[str, Any]:
        return self._spec.default_settings(self._envs, self._rollout) | super().default_settings()

    def learn(self, rng: np.random.Generator, steps_done: int) -> IterationResult:
        model, callback = self._model, _StopAfterRollout(steps_done + self._rollout.size)
        # Reseed a resumed run, so that it doesn't repeat its first episodes.
        if model.num_timesteps != steps_done:
            model.num_timesteps = steps_done
            model.set_random_seed(int(rng.integers(2**31)))
        with suppress(_IterationOver):
            left = self.config.steps - steps_done
            model.learn(left, callback, log_interval=None, reset_num_timesteps=False)
        metrics = {
            name.removeprefix("train/"): float(value)
            for name, value in model.logger.name_to_value.items()
            if name.startswith("train/")
        }
        if callback.returns:
            metrics["return"] = fmean(callback.returns)
        return IterationResult(model.num_timesteps - steps_done, metrics)

    def validate(self) -> float | None:
        if not (graphs := range(self._num_validation)):
            return None
        if self._validates_in_batch:  # Their episodes are too long to run one at a time.
            options: dict[str, Any] = self._validation_options | {"evaluate": True}
            with closing(gym.make_vec(self.config.env_id, len(graphs), **options)) as envs:
                return fmean(run_first_episodes(self._model.policy, envs))
        with closing(gym.make(self.config.env_id, **self._validation_options)) as env:
            starts = (env.reset(seed=graph, options={"graph": graph})[0] for graph in graphs)
            with torch.no_grad():
                return fmean(run_episode(self._model.policy, env, each, True) for each in starts)

    def close(self) -> None:
        self._envs.close()
