"""The named sets of graphs. A name's graphs never change: a changed set gets a new version."""

from collections.abc import Mapping
from typing import Any

from regal_env.core.errors import InputError, unknown_name
from regal_env.graph.graph import Graph
from regal_env.graph.suites import models, synthetic
from regal_env.graph.suites.suite import Suite

__all__ = ["SUITES", "Suite", "hardware_of_suite", "load_suite"]

SUITES = {synthetic.NAME: synthetic.SyntheticSuite, models.NAME: models.ModelSuite}


def load_suite(name: str, split: str = "train") -> Suite:
    """`"synthetic-v1"`, with a split, or `"models-v1"`, which has none."""
    if name not in SUITES:
        raise unknown_name("suite", name, SUITES)
    if name == synthetic.NAME:
        return synthetic.SyntheticSuite(split)
    if split != "train":
        raise InputError(f"{name} has no splits, so leave out split={split!r}")
    return models.ModelSuite()


def hardware_of_suite(graph: Graph) -> Mapping[str, Any] | None:
    """The hardware of the bundled suite that a graph was taken from.

    Args:
        graph: Any graph. A suite's graphs are recognised by their names, which start with its own.

    Returns:
        Keywords for `GraphProblem`, or None if the graph isn't from a bundled suite.
    """
    suite, slash, _ = graph.name.partition("/")
    if not slash or suite not in SUITES:
        return None
    return dict(models.HARDWARE) if suite == models.NAME else {}
