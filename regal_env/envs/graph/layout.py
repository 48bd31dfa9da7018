"""Choosing the sizes and optional keys of a graph environment's spaces, which never change."""

from collections.abc import Sequence

import numpy as np

from regal_env.core.errors import InputError, whole_number
from regal_env.envs.graph.links import needs_link_features
from regal_env.envs.graph.problem_settings import graph_name
from regal_env.envs.graph.problem_source import ProblemSource
from regal_env.envs.graph.spaces import SpaceLayout, require_capacity
from regal_env.graph.problem import GraphProblem
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.folder import FolderSuite
from regal_env.graph.suites.suite import Size

Sizes = tuple[int | None, ...]
"""The arguments `max_ops`, `max_tensors` and `max_edges`."""

_HARDWARE_KEYS = ("op_costs", "link_features", "link_clocks")
_TASK_SPLITS = ("train", "validation", "test")


def choose_layout(
    source: ProblemSource,
    examples: Sequence[GraphProblem],
    sizes: Sizes | None,
    hardware_features: bool | None,
) -> SpaceLayout:
    """Choose spaces for all of a source's problems.

    Args:
        source: The distribution of the problems.
        examples: The source's examples.
        sizes: The requested sizes, or None if the spaces don't depend on a graph's size.
        hardware_features: Whether to observe heterogeneous costs and links. None means if the
            examples need it.
    """
    _require_same_devices(examples)
    if not (hardware_features is None or isinstance(hardware_features, bool | np.bool_)):
        raise InputError(f"hardware_features is True, False or None, not {hardware_features!r}")
    if hardware_features is None:
        flags = [*map(any, zip(*map(_needed_features, examples), strict=True))]
    else:
        flags = [bool(hardware_features)] * len(_HARDWARE_KEYS)
    capacity = _choose_capacity(source, sizes) if sizes else synthetic.SIZE
    if sizes:
        require_fit(capacity, source, examples)
    with_loads = examples[0].objective == "throughput"
    with_costs, with_links, with_queues = flags
    devices = examples[0].hardware.devices
    return SpaceLayout(capacity, devices, with_costs, with_links, with_queues, with_loads)


def require_fit(capacity: Size, source: ProblemSource, examples: Sequence[GraphProblem]) -> None:
    """Raise an `InputError` if a source is known to have a graph that is too large."""
    if source.suite is None:
        require_capacity(capacity, Size.of([examples[0].graph]), "the sampler's first graph")
    elif not isinstance(source.suite, FolderSuite):  # Each file is checked as it is read.
        require_capacity(capacity, source.suite.largest, source.suite.name)


def require_hardware_features(layout: SpaceLayout, problem: GraphProblem) -> None:
    """Raise an `InputError` if the observation lacks a key that describes a problem's hardware."""
    present = layout.with_costs, layout.with_links, layout.with_queues
    for key, has, needs in zip(_HARDWARE_KEYS, present, _needed_features(problem), strict=True):
        if needs and not has:
            raise InputError(
                f"the problem of {graph_name(problem)} needs the observation {key!r}, which the "
                "spaces don't have. Create the environment with hardware_features=True to observe "
                "any hardware, or with hardware_features=False to do without"
            )


def _needed_features(problem: GraphProblem) -> tuple[bool, bool, bool]:
    is_heterogeneous = bool(problem.hardware.speeds) or problem.graph.arrays.cost_counts != {1}
    return is_heterogeneous, needs_link_features(problem), problem.tables.queued


def _require_same_devices(examples: Sequence[GraphProblem]) -> None:
    first, *others = examples
    for problem in others:
        if problem.hardware.devices != first.hardware.devices:
            raise InputError(
                f"an environment's graphs must all have the same number of devices, but the "
                f"hardware of {graph_name(first)} has {first.hardware.devices}, and that "
                f"of {graph_name(problem)} has {problem.hardware.devices}. Create an "
                "environment for each number, or use regal/GraphDispatch-v0"
            )


def _choose_capacity(source: ProblemSource, requested: Sizes) -> Size:
    given = {
        name: whole_number(f"max_{name}", size)
        for name, size in zip(Size._fields, requested, strict=True)
        if size is not None
    }
    if None not in requested:
        return Size(**given)
    if source.task:  # Every split gets the same spaces, so that one policy runs on all of them.
        needed = [source.task.suite(split).largest for split in _TASK_SPLITS]
    elif source.suite is None:  # Tensors and edges keep the proportions of synthetic graphs.
        ops = given.get("ops", 0)
        needed = [Size(*(-(-count * ops // synthetic.SIZE.ops) for count in synthetic.SIZE))]
    else:
        needed = [source.suite.largest]
    capacity = Size(*map(max, synthetic.SIZE, *needed))._replace(**given)
    if isinstance(source.suite, FolderSuite):
        require_capacity(capacity, source.suite.largest, source.suite.name)
    return capacity
