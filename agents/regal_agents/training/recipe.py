"""A training's recipe: all that must be the same for it to go on from a checkpoint."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from regal_agents.training import Course
from regal_agents.training.learner import Learner, keyword_defaults
from regal_env import InputError
from regal_env.toolkit.envs import GraphEnv, env_class, resolve_graphs
from regal_env.toolkit.files import PathLike

Recipe = dict[str, Any]


def recipe_of(agent: str, course: Course, settings: Mapping[str, Any]) -> Recipe:
    """The options as they were given, without defaults."""
    recipe = {"agent": agent, "env": course.env_id, "settings": dict(settings)}
    for name in ("seed", "env_options", "envs", "validation_episodes", "start"):
        recipe[name] = getattr(course, name)
    return _as_json(recipe)


def check_same(path: PathLike, began: Recipe, now: Recipe, learner: Learner) -> None:
    """Refuse another recipe than that of the checkpoint at `path`. Defaults may be spelled out."""
    defaults = _defaults(learner)
    for name in now | began:
        before, after = (_or_default(each.get(name), defaults.get(name)) for each in (began, now))
        if before != after:
            raise InputError(
                f"{path}: this training began with {name} {began.get(name)!r}, "
                f"and can't go on with {now.get(name)!r}"
            )


def _or_default(given: Any, default: Any) -> Any:
    if isinstance(given, dict) and isinstance(default, dict):
        return default | given
    return default if given is None else given


def _defaults(learner: Learner) -> Recipe:
    return _as_json(
        {
            "settings": learner.default_settings(),
            "env_options": _env_defaults(learner.course),
            "envs": learner.default_envs,
            "validation_episodes": learner.default_validation_episodes,
        }
    )


def _env_defaults(course: Course) -> dict[str, Any]:
    cls = env_class(course.env_id)
    defaults = keyword_defaults(cls) | gym.spec(course.env_id).kwargs
    if cls.family != "graph":
        return defaults
    defaults = keyword_defaults(GraphEnv) | defaults  # GraphProposal passes these on unnamed.
    options = defaults | dict(course.env_options)
    graphs = resolve_graphs(options["graphs"], options["split"])
    return defaults | {"devices": graphs.problem(0).hardware.devices}


def _as_json(recipe: Recipe) -> Recipe:
    """As a checkpoint gives it back: paths become text, and tuples lists."""
    as_json: Recipe = json.loads(json.dumps(recipe, default=str))
    return as_json
