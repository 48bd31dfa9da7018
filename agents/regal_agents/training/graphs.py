"""What the learners on graphs share: held-out graphs, several settings, and shipped policies."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from regal_agents.training import SHIPPED, Course
from regal_env import GraphProblem, InputError, load_suite
from regal_env.toolkit import check_options
from regal_env.toolkit.envs import SUITES, Graphs, env_class, resolve_graphs, synthetic


def held_out(course: Course, default_count: int) -> tuple[dict[str, Any], int]:
    """The environment's options for the validation split, and how many of its graphs to play.

    That is none unless the training is on the training split of graphs that have splits.
    """
    options = dict(course.env_options)
    if "graphs" in options:
        options["graphs"] = _with_all_splits(options["graphs"])
    available = 0
    if options.get("split", "train") == "train" and course.validation_episodes != 0:
        with suppress(InputError):
            available = len(resolve_graphs(options.get("graphs", synthetic.NAME), "validation"))
    if available:
        count = min(course.validation_episodes or default_count, available)
        return options | {"split": "validation"}, count
    if course.validation_episodes:
        raise InputError("validation_episodes needs the training split of graphs that have splits")
    return options, 0


def _with_all_splits(graphs: Graphs) -> Graphs:
    """A suite's name for `"NAME/train"`, from which no other split could be chosen."""
    if isinstance(graphs, str):
        name = graphs.rstrip("/").removesuffix("/train")
        if name in SUITES and load_suite(name).splits:
            return name
    return graphs


def in_turn(course: Course, turns: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The environment's options as each of `turns` changes them, or else as they are."""
    if isinstance(turns, str | Mapping) or not all(isinstance(each, Mapping) for each in turns):
        raise InputError(f'turns is a list such as [{{}}, {{"bandwidth": 1}}], not {turns!r}')
    for each in turns:
        check_options(f"a turn on {course.env_id}", env_class(course.env_id), each)
    return [{**course.env_options, **each} for each in turns or [{}]]


def require_env(agent: str, course: Course, *ids: str) -> None:
    if course.env_id not in ids:
        raise InputError(f"{agent} learns on {' or '.join(ids)}, not on {course.env_id}")
    if course.env_options.get("observation", "full") != "full":
        raise InputError(f'{agent} reads the edges, so it needs observation="full"')


def shipped_for(agent: str, problem: GraphProblem) -> Path:
    """The agent's own policy for this problem's task."""
    if problem.objective != "runtime":
        return SHIPPED / agent / "peak-memory"
    return SHIPPED / agent / ("runtime" if problem.memory_limit is None else "memory-limit")
