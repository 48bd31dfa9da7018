"""Training one of Stable-Baselines3's algorithms beforehand, on a registered environment."""

from contextlib import closing, suppress
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from regal_agents.learned.sb3.model import Design, Rollout
from regal_agents.learned.sb3.search import play_episode
from regal_agents.training import Course
from regal_agents.training.graphs import held_out
from regal_agents.training.learner import Learner, Round
from regal_env.envs.sb3 import make_vec_env
from regal_env.toolkit.envs import env_class, is_live

_ENVS = 8


class _RoundOver(Exception):
    pass


class _Pause(BaseCallback):
    """Leaves `learn` between two rollouts. Its schedules need it to be told of all the steps."""

    def __init__(self, at_steps: int) -> None:
        super().__init__()
        self._at_steps = at_steps
        self.returns: list[float] = []

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self._at_steps:
            raise _RoundOver

    def _on_step(self) -> bool:
        self.returns += [float(i["episode"]["r"]) for i in self.locals["infos"] if "episode" in i]
        return True


class Sb3Learner(Learner):
    """`settings` are keywords of the algorithm's.

    A checkpoint doesn't hold episodes that are under way, or a replay buffer.
    """

    default_validation_episodes = 20

    def __init__(
        self, course: Course, *, algorithm: str = "PPO", network: str = "dense", **settings: Any
    ) -> None:
        super().__init__(course)
        self._design, cls = Design(algorithm, network), env_class(course.env_id)
        # Environments in one process would only wait for each other's timings.
        self.default_envs = 1 if is_live(course.env_id) else _ENVS
        self._rollout, overrides = Rollout.sized_for(course.steps, self.num_envs), {}
        is_full = course.env_options.get("observation", "full") == "full"
        if cls.family == "graph" and network == "dense" and is_full:
            overrides["observation"] = "compact"  # A dense network can't read the edges.
        self._num_held_out = 0
        if cls.family == "graph":
            options, self._num_held_out = held_out(course, self.default_validation_episodes)
            self._held_out_options: dict[str, Any] = options | overrides
        self._envs = self._make_envs(self.num_envs, {**course.env_options, **overrides})
        rng = np.random.default_rng(course.seed)
        try:
            self._model = self._design.build(self._envs, self._rollout, rng, settings, self.device)
        except BaseException:
            self.close()
            raise
        self.network, self.optimizers = self._model.policy, [self._model.policy.optimizer]
        sized = cls.space_arguments if network == "dense" else {"levels"} & {*cls.space_arguments}
        self.spaces = {name: self._envs.get_attr(name)[0] for name in sized}
        self.architecture = {"algorithm": self._design.algorithm, "network": network}

    def _make_envs(self, count: int, options: dict[str, Any]) -> VecEnv:
        env_id = self.course.env_id
        if gym.spec(env_id).vector_entry_point:
            return make_vec_env(env_id, count, **options)
        return DummyVecEnv([lambda: Monitor(gym.make(env_id, **options))] * count)

    def default_settings(self) -> dict[str, Any]:
        return self._design.default_settings(self._envs, self._rollout) | super().default_settings()

    def learn(self, rng: np.random.Generator, steps_done: int) -> Round:
        model, pause = self._model, _Pause(steps_done + self._rollout.size)
        # A resumed training mustn't replay its first episodes.
        if model.num_timesteps != steps_done:
            model.num_timesteps = steps_done
            model.set_random_seed(int(rng.integers(2**31)))
        with suppress(_RoundOver):
            left = self.course.steps - steps_done
            model.learn(left, pause, log_interval=None, reset_num_timesteps=False)
        figures = {
            name.removeprefix("train/"): float(value)
            for name, value in model.logger.name_to_value.items()
            if name.startswith("train/")
        }
        if pause.returns:
            figures["return"] = fmean(pause.returns)
        return Round(model.num_timesteps - steps_done, figures)

    def validate(self) -> float | None:
        if not (graphs := range(self._num_held_out)):
            return None
        with closing(gym.make(self.course.env_id, **self._held_out_options)) as env:
            starts = (env.reset(seed=graph, options={"graph": graph})[0] for graph in graphs)
            with torch.no_grad():
                return fmean(play_episode(self._model.policy, env, each, True) for each in starts)

    def close(self) -> None:
        self._envs.close()
