"""The choice of GraphRecompute as the environment for problems that allow recomputation."""

from typing import Any

from regal_env import Evaluator
from regal_env.toolkit.envs import env_class

RECOMPUTE_ENV = "regal/GraphRecompute-v0"


def supports_recompute_env(evaluator: Evaluator[Any]) -> bool:
    """Return whether GraphRecompute can be created for the evaluator's problem."""
    is_allowed = getattr(evaluator.problem, "recompute", False)
    return is_allowed and not env_class(RECOMPUTE_ENV).why_unsupported(evaluator.problem)


def choose_env(evaluator: Evaluator[Any], given: str | None, default: str | None) -> str | None:
    """Return the user's environment, or else GraphRecompute if it applies, or else `default`."""
    return given or (RECOMPUTE_ENV if supports_recompute_env(evaluator) else default)
