"""The choice of an environment for problems that allow recomputation or describe a pipeline."""

from typing import Any

from regal_env import Evaluator
from regal_env.toolkit.envs import env_class

RECOMPUTE_ENV = "regal/GraphRecompute-v0"


def supports_recompute_env(evaluator: Evaluator[Any]) -> bool:
    """Return whether GraphRecompute can be created for the evaluator's problem."""
    is_allowed = getattr(evaluator.problem, "recompute", False)
    return is_allowed and not env_class(RECOMPUTE_ENV).why_unsupported(evaluator.problem)


def choose_env(evaluator: Evaluator[Any], given: str | None, default: str | None) -> str | None:
    """Return the user's environment, or else the one that the problem needs, or else `default`."""
    if not given and getattr(evaluator.problem, "pipeline", None):
        return "regal/GraphPlacement-v0"  # No other environment models loads.
    return given or (RECOMPUTE_ENV if supports_recompute_env(evaluator) else default)
