"""The record of the graphs that a policy was trained and selected on."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from regal_env import Evaluator, GraphProblem, InputError, load_task
from regal_env.toolkit.envs import resolve_graphs
from regal_env.toolkit.files import PolicyMetadata, user_path

TRAINING_DIGESTS, VALIDATION_DIGESTS = "graph_digests", "validation_graph_digests"
DIGEST_KEYS = (TRAINING_DIGESTS, VALIDATION_DIGESTS)
"""The keys of a training record that list the start of each graph's digest."""
DIGEST_LENGTH = 16


def graph_digests(options: Mapping[str, Any], count: int | None = None) -> list[str]:
    """List the digests of the first `count` graphs that an environment's options select.

    Only a task, and a suite that publishes its digests, have any. Other suites may be generated on
    demand, and too large to list.
    """
    graphs, split = options.get("graphs"), options.get("split", "train")
    suite: Any = None
    if options.get("task") is not None:
        suite = load_task(options["task"]).suite(split)
    elif isinstance(graphs, str) and not user_path(graphs).exists():
        with suppress(InputError):
            suite = resolve_graphs(graphs, split)
    # A selection from a task's split is recorded as the whole split, which can hide no overlap.
    return [entry["digest"][:DIGEST_LENGTH] for entry in getattr(suite, "entries", ())[:count]]


def merge_digests(records: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Combine the digests of several training records, leaving out keys that have none."""
    merged: dict[str, set[str]] = {}
    for record in records:
        for key in DIGEST_KEYS:
            merged.setdefault(key, set()).update(record.get(key, ()))
    return {key: sorted(digests) for key, digests in merged.items() if digests}


def note_training(evaluator: Evaluator[Any], metadata: PolicyMetadata) -> None:
    """Note how a policy was trained and, as `trained_on_this`, if on the evaluator's graph."""
    record = metadata.training
    summary = {key: value for key, value in record.items() if key not in DIGEST_KEYS}
    evaluator.notes["trained_beforehand"] = {"env": metadata.env, **summary}
    problem, known = evaluator.problem, record.get(TRAINING_DIGESTS)
    if (
        known
        and isinstance(problem, GraphProblem)
        and problem.graph.digest[:DIGEST_LENGTH] in known
    ):
        evaluator.notes["trained_on_this"] = problem.graph.name
