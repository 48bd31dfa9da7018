"""Running several graph episodes side by side on one evaluator's budget."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import create_empty_array
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Bools, Floats
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import Evaluator
from regal_env.envs.factory import make_env
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.step_batch import StepBatch


class EpisodeBatch:
    """One episode in each of several graph environments, all on one evaluator's problem.

    It lets a policy choose the actions of many episodes in one forward pass. Each episode costs one
    evaluation, which is charged at its first step, and its finished plan goes to the evaluator.
    Unlike a vector environment, a batch never resets an episode by itself, so it spends no budget
    that the agent didn't ask to spend.

    Args:
        evaluator: The evaluator of a graph problem.
        env_id: `"regal/GraphPlacement-v0"` (the default), `"regal/GraphSchedule-v0"` or
            `"regal/GraphRecompute-v0"`.
        size: The largest number of episodes that run at the same time.
        **options: The options of `make_env`, such as `observation` or `max_ops`.

    Raises:
        InputError: If the environment doesn't build a plan step by step.

    Examples:
        >>> import regal_env
        >>> graph = regal_env.load_suite("synthetic-v1", split="test")[0]
        >>> evaluator = regal_env.Evaluator(regal_env.GraphProblem(graph), budget=6)
        >>> batch = EpisodeBatch(evaluator, size=4)
        >>> while evaluator.remaining:
        ...     observations = batch.reset()
        ...     while not batch.ended.all():
        ...         rewards, ended = batch.step(observations["preview"][:, :, 0].argmin(axis=1))
        >>> evaluator.spent, len(rewards)
        (6, 2)
    """

    def __init__(
        self, evaluator: Evaluator[Any], env_id: str | None = None, *, size: int, **options: Any
    ) -> None:
        self._evaluator = evaluator
        self._envs: list[GraphEnv] = []
        for _ in range(whole_number("size", size)):
            env = make_env(evaluator, env_id, **options)
            if not isinstance(env, GraphEnv):
                raise InputError(
                    "an EpisodeBatch needs GraphPlacement or GraphSchedule, or GraphRecompute"
                )
            env.copy = False
            self._envs.append(env)
        self._ended = np.ones(0, dtype=np.bool_)

    @property
    def ended(self) -> Bools:
        """Whether each episode that the last `reset` started has ended, as `[episode]`."""
        return self._ended.copy()

    def reset(self, count: int | None = None) -> Observation:
        """Start `size` new episodes, or as many as the remaining budget pays for.

        Args:
            count: A smaller number of episodes to start, for example to meet a time limit.

        Returns:
            The observations, as a dict of arrays whose first axis is the episode. Every `step`
            updates these arrays in place, until the next `reset`.

        Raises:
            SearchOver: If no evaluation is left.
        """
        self._evaluator.require_budget()
        wanted = len(self._envs) if count is None else whole_number("count", count)
        count = min(wanted, len(self._envs), self._evaluator.remaining)
        batch = StepBatch.new(count)
        observations: Any = create_empty_array(self._envs[0].observation_space, count)
        for index, env in enumerate(self._envs[:count]):
            env.attach(batch, observations, index)
            env.start_episode(None, None)
        self._ended = np.zeros(count, dtype=np.bool_)
        return dict(observations)

    def step(self, actions: ArrayLike) -> tuple[Floats, Bools]:
        """Take one action in every episode that hasn't ended.

        Args:
            actions: An action for each episode. Those of episodes that have ended are ignored.

        Returns:
            Each episode's reward, which is 0 if it had already ended, and whether it has now ended.

        Raises:
            InputError: If the number of actions is wrong, or one isn't in the action space.
            ResetNeeded: If no episode is running.
        """
        if self._ended.all():
            raise gym.error.ResetNeeded("no episode is running: call reset()")
        chosen, rewards = np.asarray(actions), np.zeros(len(self._ended))
        if chosen.shape != rewards.shape:
            raise InputError(f"actions must have the shape {rewards.shape}, not {chosen.shape}")
        for index in np.flatnonzero(~self._ended):
            _, rewards[index], self._ended[index], _, _ = self._envs[index].step(chosen[index])
        return rewards, self.ended
