"""Creating environments that spend an evaluator's budget, for RL agents that `solve` runs."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from regal_env.core.errors import InputError, unknown_name
from regal_env.core.evaluator import Evaluator
from regal_env.core.family import FAMILIES, find_family


def env_ids() -> list[str]:
    """List the environments in Gymnasium's `regal` namespace.

    Returns:
        The ids, such as `"regal/GraphSchedule-v0"`, in the order of registration.
    """
    return [env_id for env_id, spec in gym.registry.items() if spec.namespace == "regal"]


def env_class(env_id: str) -> Any:
    """Import the environment class that is registered for an id.

    Args:
        env_id: The id of an environment in Gymnasium's registry.

    Returns:
        The class, whose attribute `family` names the kind of problem that it is for.

    Raises:
        InputError: If the id isn't registered, or its class declares no `family`.
    """
    creator: Any = gym.registry[env_id].entry_point if env_id in gym.registry else None
    # Gymnasium's own environments have no family, and importing some of them fails.
    if isinstance(creator, str) and not creator.startswith("gymnasium."):
        creator = load_env_creator(creator)
    if not hasattr(creator, "family"):
        raise unknown_name("environment", env_id, env_ids())
    return creator


def is_live(env_id: str) -> bool:
    """Return whether an environment's rewards are measured on a real device.

    Args:
        env_id: The id of an environment in Gymnasium's registry.

    Returns:
        True for live tuning, and False for simulated or replayed rewards.
    """
    return gym.spec(env_id).nondeterministic


def make_env(
    evaluator: Evaluator[Any], env_id: str | None = None, **options: Any
) -> gym.Env[Any, Any]:
    """Create a Gymnasium environment for an evaluator's problem, which spends its budget.

    Call this inside an agent, to solve the problem with an RL algorithm. Once the budget is used
    up, `step` raises `SearchOver`, which ends the run.

    Args:
        evaluator: The evaluator that `solve` passed to the agent.
        env_id: The id of the environment whose actions and observations to use. The default is the
            problem family's: `regal/GraphPlacement-v0` for graphs, and `regal/Sgemm-v0`, which
            works with any kernel, for tuning.
        **options: `info`, `render_mode`, and the environment's arguments that determine its spaces,
            such as `max_ops` or `episode_steps`.

    Returns:
        The environment, without wrappers.

    Raises:
        InputError: If the id or an option is unknown, or the environment is for another family.

    Examples:
        >>> import regal_env
        >>> def random_actions(evaluator, rng):
        ...     env = make_env(evaluator)
        ...     env.action_space.seed(int(rng.integers(2**31)))
        ...     while True:
        ...         env.reset()
        ...         while not any(env.step(env.action_space.sample())[2:4]):
        ...             pass
        >>> problem = regal_env.ReplayProblem("sgemm-cpu-v1")
        >>> regal_env.solve(problem, random_actions, budget=5).evaluations
        5
    """
    family = evaluator.problem.family
    is_known = family in FAMILIES.names(rescan=False)
    chosen = env_id or (find_family(family).default_env if is_known else None)
    if chosen is None:
        raise InputError(f"there is no environment for {family} problems")
    cls: Any = env_class(chosen) if isinstance(chosen, str) else chosen
    if cls.family != family:
        raise InputError(f"{chosen} is for {cls.family} problems, not for {family} problems")
    known = (*cls.space_arguments, *getattr(cls, "optional_arguments", ()))
    for name in options.keys() - {*known, "info", "render_mode"}:
        raise unknown_name("option", name, known)
    env: gym.Env[Any, Any] = cls.from_evaluator(evaluator, **options)
    return env
