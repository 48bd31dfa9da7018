"""The loop that trains any learner: logs, validation, checkpoints, and the policy that it keeps."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import safetensors.torch
import torch

from regal_agents.training import SHIPPED, Course, checkpoint
from regal_agents.training.checkpoint import Standing, restore_checkpoint, save_checkpoint
from regal_agents.training.event_log import EventLog
from regal_agents.training.learner import Learner, torch_threads
from regal_agents.training.output_folder import LOGS, check_output_folder
from regal_agents.training.policies import read_policy, weights_of
from regal_agents.training.recipe import recipe_of
from regal_env import InputError
from regal_env.toolkit.files import (
    DESCRIPTION_FILE,
    Description,
    PathLike,
    load_policy,
    save_policy,
    user_path,
)

_RECENT_ROUNDS = 10


def run_course(
    agent: str,
    make_learner: Callable[..., Learner],
    course: Course,
    settings: Mapping[str, Any],
    out: PathLike,
    progress: Callable[[int], None] | None,
) -> dict[str, Any]:
    """Train for the course's steps, rounded up to whole rounds, and return the record.

    `out` always holds the policy that validated best, or without validation the latest.
    """
    folder, start = user_path(out), _find_start(course.start) if course.start else None
    resumes = _can_resume(folder, course)
    check_output_folder(folder, start, resumes=resumes)
    with torch_threads(course.threads), torch.random.fork_rng([]):
        _seed(course.seed)
        with closing(make_learner(course, **settings)) as learner:
            standing = Standing(recipe_of(agent, course, settings))
            if resumes:
                standing = restore_checkpoint(folder, learner, standing.recipe)
            else:
                if start:
                    learner.start_from(read_policy(start, agent)[1], start)
                (folder / checkpoint.FILE).unlink(missing_ok=True)  # It is another training's.
            folder.mkdir(parents=True, exist_ok=True)  # A bad folder fails now, not afterwards.
            _Training(learner, standing, folder).run(progress)
    return load_policy(folder)[0].training


def _can_resume(folder: Path, course: Course) -> bool:
    """Refuses to lose a policy unasked."""
    if course.resume and (folder / checkpoint.FILE).exists():
        return True
    if (folder / DESCRIPTION_FILE).exists() and not course.overwrite:
        raise InputError(
            f"{folder} has a policy, and no {checkpoint.FILE} to resume from. "
            "To learn on from its weights, give it as the start of a new training"
            if course.resume
            else f"{folder} already holds a policy; ask to overwrite it, or to resume"
        )
    if course.resume:
        warnings.warn(f"{folder} has no checkpoint, so this training begins afresh", stacklevel=4)
    return False


def _find_start(start: PathLike) -> PathLike:
    is_shipped = not user_path(start).exists() and (SHIPPED / start).exists()
    return SHIPPED / start if is_shipped else start


def _seed(*entropy: int) -> np.random.Generator:
    rng = np.random.default_rng(entropy)
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


class _Training:
    def __init__(self, learner: Learner, standing: Standing, folder: Path) -> None:
        self._learner, self._standing, self._folder = learner, standing, folder
        self._began = time.perf_counter() - standing.seconds
        self._returns: deque[float] = deque(maxlen=_RECENT_ROUNDS)

    def run(self, progress: Callable[[int], None] | None) -> None:
        course, standing = self._learner.course, self._standing
        # What a killed run logged after its last checkpoint is dropped from the charts.
        logs = EventLog(self._folder / LOGS, first_step=standing.steps + 1)
        while standing.steps < course.steps:
            stage = standing.steps * course.checkpoints // course.steps
            rng = _seed(course.seed, standing.steps, 1)
            steps, figures = self._learner.learn(rng, standing.steps)
            standing.steps += steps
            logs.add_scalars({f"train/{name}": x for name, x in figures.items()}, standing.steps)
            if "return" in figures:
                self._returns.append(figures["return"])
            is_due = standing.steps * course.checkpoints // course.steps > stage
            if is_due and (validated := self._keep()) is not None:
                logs.add_scalars({"validation/return": validated}, standing.steps)
            if progress:
                progress(standing.steps)

    def _keep(self) -> float | None:
        """Validate, and save the policy and then the checkpoint."""
        learner, standing, course = self._learner, self._standing, self._learner.course
        _seed(course.seed)
        validated = None if course.validation_episodes == 0 else learner.validate()
        if validated is None or standing.best_return is None or validated >= standing.best_return:
            standing.best_return, standing.best_steps = validated, standing.steps
            weights = safetensors.torch.save(weights_of(learner.network))
        else:
            weights = load_policy(self._folder)[1]
        standing.seconds = time.perf_counter() - self._began
        recipe = dict(standing.recipe)
        agent, env = recipe.pop("agent"), recipe.pop("env")
        record = {
            "steps": standing.steps,
            "seconds": round(standing.seconds, 1),
            "torch_device": learner.device.type,
            "recent_mean_return": fmean(self._returns) if self._returns else None,
            "validation_return": standing.best_return,
            "kept_at_steps": standing.best_steps,
            **{name: value for name, value in recipe.items() if value is not None},
            **learner.facts,
        }
        network = dict(learner.architecture)
        description = Description(agent, env, dict(learner.spaces), record, network=network)
        save_policy(self._folder, description, weights)
        save_checkpoint(self._folder, learner, standing)
        return validated
