"""What the agents that learn share. Only the modules inside load torch."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from regal_env import InputError
from regal_env.toolkit import check_options, require_extra, whole_number
from regal_env.toolkit.files import PathLike

SHIPPED = Path(__file__).parents[1] / "trained"
"""Holds a folder for each agent whose policies come with the package."""

_EXTRA = ("torch", "stable_baselines3", "sb3_contrib", "safetensors", "tensorboard")


def require_rl() -> None:
    require_extra("this agent", "rl", *_EXTRA)


@dataclass(frozen=True)
class Course:
    """What any training is told, whichever agent learns."""

    env_id: str
    steps: int
    seed: int = 0
    env_options: Mapping[str, Any] = field(default_factory=dict)
    envs: int | None = None
    """How many environments play side by side. Each agent has a default."""
    checkpoints: int = 10
    """How often in all the policy is validated and the training is saved."""
    validation_episodes: int | None = None
    start: PathLike | None = None
    """A policy whose weights to begin with: a folder, or a shipped one, as `"regal/runtime"`."""
    resume: bool = False
    overwrite: bool = False
    torch_device: str = "auto"
    threads: int = 1

    def __post_init__(self) -> None:
        for name in ("steps", "envs", "checkpoints", "threads"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        if self.resume and self.overwrite:
            raise InputError("ask to resume or to overwrite, not both")
        whole_number("seed", self.seed, minimum=0)
        whole_number("validation_episodes", self.validation_episodes or 0, minimum=0)


def trainer(agent: str, learner: str, **fixed: Any) -> Callable[..., Mapping[str, Any]]:
    """An `Agent.train`. Its options are `Course`'s fields, and the learner's own keywords.

    Args:
        learner: `"module:class"` of a `Learner`, which is imported only when it trains.
        fixed: keywords that the learner is always given.
    """

    def train(
        env_id: str,
        out: PathLike,
        *,
        steps: int,
        env_options: Mapping[str, Any] | None = None,
        progress: Callable[[int], None] | None = None,
        **options: Any,
    ) -> Mapping[str, Any]:
        require_rl()
        from regal_agents.training.training import run_course

        shared = {f.name: options.pop(f.name) for f in fields(Course) if f.name in options}
        check_options(agent, Course, shared, skip=2)
        course = Course(env_id, steps, env_options=dict(env_options or {}), **shared)
        for name in fixed.keys() & options:
            raise InputError(f"{agent} has no option {name}")
        cls, settings = pkgutil.resolve_name(learner), fixed | options
        check_options(agent, cls, settings, skip=1)
        return run_course(agent, cls, course, settings, out, progress)

    return train
