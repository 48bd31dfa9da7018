"""Environments that spend an evaluator's budget, for RL agents run through `solve`."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from regal_env.core.errors import InputError, unknown_name
from regal_env.core.evaluator import Evaluator

_DEFAULT_IDS = {"graph": "regal/GraphPlacement-v0", "kernel": "regal/Sgemm-v0"}


def env_ids() -> list[str]:
    """The ids of our environments."""
    return [env_id for env_id, spec in gym.registry.items() if spec.namespace == "regal"]


def env_class(env_id: str) -> Any:
    """The class behind one of our ids."""
    if env_id not in env_ids():
        raise unknown_name("environment", env_id, env_ids())
    return load_env_creator(str(gym.spec(env_id).entry_point))


def is_live(env_id: str) -> bool:
    """Whether one of our ids times kernels on a device."""
    return gym.spec(env_id).nondeterministic


def make_env(
    evaluator: Evaluator[Any], env_id: str | None = None, **options: Any
) -> gym.Env[Any, Any]:
    """An environment on the evaluator's problem. Past the budget, `step` raises `SearchOver`.

    Args:
        env_id: whose actions and observations to use. By default GraphPlacement's for a graph, and
            Sgemm's, which serve any kernel, for a kernel.
        options: those that shape the spaces: `max_ops` and its like, or `episode_steps`.
            `info` and `render_mode` are taken too.
    """
    family = evaluator.problem.family
    if env_id is None and family not in _DEFAULT_IDS:
        raise InputError(f"there is no environment for {family} problems")
    cls = env_class(env_id or _DEFAULT_IDS[family])
    if cls.family != family:
        raise InputError(f"{env_id} is for {cls.family} problems, not for {family} problems")
    for name in options.keys() - {*cls.space_arguments, "info", "render_mode"}:
        raise unknown_name("option", name, cls.space_arguments)
    env: gym.Env[Any, Any] = cls.over(evaluator, **options)
    return env
