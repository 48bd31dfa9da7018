"""The recipe of a training run: the options that must be unchanged for it to resume."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import gymnasium as gym

from regal_agents.training.config import RENAMED_OPTIONS, TrainConfig
from regal_agents.training.learner import Learner, keyword_defaults
from regal_env import Hardware, InputError, load_task
from regal_env.toolkit.envs import env_class, resolve_graphs
from regal_env.toolkit.files import PathLike

Recipe = dict[str, Any]


def make_recipe(agent: str, config: TrainConfig, settings: Mapping[str, Any]) -> Recipe:
    """Return the options that the user gave, as JSON values and without filling in defaults."""
    recipe = {"agent": agent, "env": config.env_id, "settings": _with_stored_names(settings)}
    for name in ("seed", "env_options", "envs", "validation_episodes", "start"):
        recipe[name] = getattr(config, name)
    return _as_json(recipe)


def check_same_recipe(path: PathLike, saved: Recipe, current: Recipe, learner: Learner) -> None:
    """Raise `InputError` if the current options differ from those saved in the checkpoint `path`.

    Passing an option's default value is the same as omitting the option.
    """
    defaults = _defaults(learner)
    for name in current | saved:
        default = defaults.get(name)
        if _or_default(saved.get(name), default) != _or_default(current.get(name), default):
            raise InputError(
                f"{path}: this training run began with {name} {saved.get(name)!r}, "
                f"and can't resume with {current.get(name)!r}"
            )


def _or_default(given: Any, default: Any) -> Any:
    if isinstance(given, dict) and isinstance(default, dict):
        return default | given
    return default if given is None else given


def _with_stored_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with renamed options under their former names, as files store them."""
    stored = {new: old for old, new in RENAMED_OPTIONS.items()}
    return {stored.get(name, name): value for name, value in settings.items()}


def _defaults(learner: Learner) -> Recipe:
    defaults = {
        "settings": _with_stored_names(learner.default_settings()),
        "env_options": _env_defaults(learner.config),
        "envs": learner.default_envs,
        "validation_episodes": learner.default_validation_episodes,
    }
    return _as_json(defaults)


def _env_defaults(config: TrainConfig) -> dict[str, Any]:
    cls = env_class(config.env_id)
    defaults = keyword_defaults(cls) | gym.spec(config.env_id).kwargs
    if cls.family != "graph":
        return defaults
    # GraphProposal forwards most of its options to GraphSchedule, without naming them.
    defaults = keyword_defaults(env_class("regal/GraphSchedule-v0")) | defaults
    if task := config.env_options.get("task"):
        return defaults | {"devices": load_task(task).devices}
    options = defaults | dict(config.env_options)
    if callable(options["graphs"]):  # A sampler's graphs have no hardware in common.
        return defaults
    graphs = resolve_graphs(options["graphs"], options["split"])
    hardware = options.get("hardware") or {}  # What it states replaces the keywords' defaults.
    if not isinstance(hardware, Hardware | Mapping):  # A file may state any of the keywords.
        return {name: value for name, value in defaults.items() if name not in asdict(Hardware())}
    stated = asdict(hardware) if isinstance(hardware, Hardware) else dict(hardware)
    devices = defaults["devices"] or graphs.problem(0).hardware.devices
    return defaults | {"devices": devices} | stated


def _as_json(recipe: Recipe) -> Recipe:
    """Round-trip a recipe through JSON, which turns paths into strings and tuples into lists."""
    as_json: Recipe = json.loads(json.dumps(recipe, default=_as_text))
    return as_json


def _as_text(value: object) -> str:
    """Name a function, such as a sampler, without its address, which differs in a resumed run."""
    if inspect.isroutine(value):
        return f"{value.__module__}:{value.__qualname__}"
    return str(value)
