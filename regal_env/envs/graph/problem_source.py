"""How a graph environment chooses each episode's problem: from a suite, samplers or a task."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from regal_env._io.files import PathLike
from regal_env.core.errors import InputError, prefix_errors
from regal_env.envs.graph.evaluation_pass import Evaluate, EvaluationPass
from regal_env.envs.graph.problem_settings import ProblemSettings
from regal_env.envs.graph.samplers import GraphSampler, HardwareSampler, Sampler
from regal_env.envs.graph.task_graphs import TaskGraphs
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import HardwareLike, merge_hardware
from regal_env.graph.problem import GraphProblem
from regal_env.graph.suite_hardware import hardware_of_suite
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.sources import (
    GraphList,
    Graphs,
    has_splits,
    resolve_graph,
    resolve_graphs,
)
from regal_env.graph.suites.suite import Suite

if TYPE_CHECKING:
    from regal_env.graph.tasks import Task

GraphsArgument = Graphs | GraphSampler | None
HardwareArgument = HardwareLike | HardwareSampler
TaskArgument: TypeAlias = "Task | str | None"
Choice = int | Graph | PathLike | None
"""The reset option `"graph"`: an index, a name, a file or a `Graph`."""

SOURCE_ATTRIBUTES = ("graphs", "hardware", "task")
"""The attributes of an environment that can be assigned, with effect from the next reset."""

_EMPTY: Mapping[str, Any] = MappingProxyType({})
# For these keywords, None means that the value comes from `hardware`, the suite or the graph.
_OPTIONAL_HARDWARE = (
    *("devices", "bandwidth", "latency"),
    *("hosts", "network_bandwidth", "network_latency"),
)
_PROBLEM_PARAMETERS = inspect.signature(GraphProblem).parameters


class DefaultGraphs(str):
    """The name of a suite as the default value of `graphs`, which a task's graphs replace."""

    __slots__ = ()


DEFAULT_GRAPHS = DefaultGraphs(synthetic.NAME)


class Draw:
    """An episode's problem, described without loading its graph or creating a `GraphProblem`.

    Attributes:
        index: The graph's position in the environment's `graphs`, or None if it has none.
        key: A value that is equal only for draws of the same problem, even from different sources,
            or None if the problem can't be cached.
        graph_key: The same for the graph alone, whatever its hardware.
    """

    __slots__ = ("_graph", "_instance", "_sampled", "_source", "graph_key", "index", "key")

    def __init__(
        self,
        source: "ProblemSource",
        index: int | None,
        key: Hashable,
        graph_key: Hashable,
        graph: Graph | None = None,
        instance: tuple[int, int] | None = None,
    ) -> None:
        self._source, self.index, self.key, self.graph_key = source, index, key, graph_key
        self._graph, self._instance = graph, instance
        self._sampled: dict[str, Any] | None = None

    @property
    def graph(self) -> Graph:
        """The graph, which is loaded on first use."""
        if self._graph is None:
            assert self.index is not None
            self._graph = self._source.require_suite().draw(self.index)
        return self._graph

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords of `GraphProblem`. A task's don't need the graph to be loaded."""
        source = self._source
        if self._instance:
            assert source.task
            return source.task.settings(source.split, *self._instance)
        graph = self.graph
        of_suite = hardware_of_suite(graph) if source.suite is None else source.suite.hardware
        return source._settings(self._sampled).keywords(graph, of_suite or {}, source.devices)

    def problem(self) -> GraphProblem:
        """Create the problem."""
        if (sampler := self._source.hardware_sampler) is None or self._sampled is None:
            return GraphProblem(self.graph, **self.settings)
        with prefix_errors(f"{sampler.description} returned {self._sampled!r:.200}"):
            return GraphProblem(self.graph, **self.settings)


class ProblemSource:
    """The distribution of an environment's problems.

    A source never changes, and has no state, so the environments of a batch can share one.

    Args:
        graphs: The environment's `graphs`. None means the task's, or else `default_graphs`.
        split: The environment's `split`.
        task: A `Task`, its name, or None.
        hardware: The environment's `hardware`.
        keywords: The hardware keywords that were passed individually.
        options: The other keywords of `GraphProblem`, such as `objective` and `recompute`.
        evaluate: The environment's `evaluate`.
        default_graphs: The graphs to use if neither `graphs` nor `task` is given.
        default_hardware: The environment's defaults, which override those of a suite.
        objectives: The names of the objectives that the environment implements.

    Attributes:
        suite: The graphs, or None if they come from a sampler.
        task: The task, or None.
        hardware_sampler: The sampler of hardware, or None.
        evaluate: Whether each graph has one fixed problem, for an evaluation.
        devices: The number of devices where nothing else sets it, or None for `Hardware`'s default.

    Raises:
        InputError: If an argument is invalid, or conflicts with the task.
    """

    def __init__(
        self,
        graphs: GraphsArgument = None,
        *,
        split: str = "train",
        task: TaskArgument = None,
        hardware: HardwareArgument = None,
        keywords: Mapping[str, Any] = _EMPTY,
        options: Mapping[str, Any] = _EMPTY,
        evaluate: Evaluate = False,
        default_graphs: Graphs = synthetic.NAME,
        default_hardware: Mapping[str, Any] = MappingProxyType({"memory_limit": "auto"}),
        objectives: tuple[str, ...] = ("runtime", "peak_memory"),
    ) -> None:
        self.split, self._default_graphs = split, default_graphs
        self.evaluate = EvaluationPass.from_argument(evaluate) is not None
        self.devices: int | None = None
        self._keywords = {
            name: value
            for name, value in keywords.items()
            if value is not None or name not in _OPTIONAL_HARDWARE
        }
        self._options = dict(options)
        self._base = ProblemSettings({}, dict(default_hardware), objectives)
        self._set_task(task)
        if self.task and self._keywords.get("devices") == self.task.devices:
            self._require_no_hardware([name for name in self._keywords if name != "devices"])
        else:
            self._require_no_hardware(list(self._keywords))
        self._set_hardware(hardware, overrides_keywords=False)
        self._set_graphs(None if self.task and isinstance(graphs, DefaultGraphs) else graphs, split)

    @property
    def graphs(self) -> Suite | GraphSampler:
        """The suite, or the sampler of graphs."""
        return self._graph_sampler.function if self._graph_sampler else self.require_suite()

    @property
    def hardware(self) -> HardwareArgument:
        """The value of `hardware=`, or the one that was assigned last."""
        return self.hardware_sampler.function if self.hardware_sampler else self._hardware

    def require_suite(self) -> Suite:
        """Return the graphs, or raise an `InputError` if they come from a sampler."""
        if self.suite is None:
            raise InputError("the graphs come from a sampler, so they have no indices")
        return self.suite

    def replace(self, name: str, value: Any) -> Self:
        """Return the source that results from assigning one of `SOURCE_ATTRIBUTES`.

        A task replaces the graphs and the hardware, and None in its place keeps the graphs. New
        hardware overrides the individual keywords that it names.
        """
        other = copy(self)
        if name == "graphs":
            other._set_graphs(value, self.split if value is None or has_splits(value) else "train")
        elif name == "hardware":
            other._set_hardware(value, overrides_keywords=True)
        else:
            other._set_task(value)
            if other.task:
                other._set_hardware(None, overrides_keywords=False)
                other._set_graphs(None, self.split)
        return other

    def with_devices(self, devices: int) -> Self:
        """Return a source whose problems have this many devices, unless a setting differs."""
        other = copy(self)
        other.devices, other._hardware_token = devices, object()
        return other

    def _set_task(self, task: TaskArgument) -> None:
        self.task: Task | None = None
        self._task_graphs: TaskGraphs | None = None
        if task is None:
            return
        from regal_env.graph import tasks

        if not isinstance(task, tasks.Task | str):
            raise InputError(f"task is a Task or its name, such as 'slow-links', not {task!r:.80}")
        self.task = task = tasks.load_task(task) if isinstance(task, str) else task
        if task.recompute != self._options.get("recompute", False):
            kind = "recomputes ops" if task.recompute else "doesn't recompute ops"
            suitable = "GraphRecompute" if task.recompute else "GraphDispatch"
            raise InputError(f"the task {task.name} {kind}, so use regal/{suitable}-v0 for it")
        self._task_graphs = TaskGraphs(task, self.split)
        self._variants = 1 if self.evaluate else task.num_variants(self.split)
        fixed = task.settings(self.split, 0)
        for name, value in self._options.items():
            expected = fixed.get(name, _PROBLEM_PARAMETERS[name].default)
            if getattr(value, "name", value) != expected:
                raise InputError(
                    f"the task {task.name} has {name}={expected!r}, which can't be changed to "
                    f"{value!r:.80}. To choose it, leave out the task"
                )

    def _require_no_hardware(self, names: Sequence[str]) -> None:
        if self.task and names:
            raise InputError(
                f"the task {self.task.name} chooses the hardware, so it can't be combined with "
                f"{' and '.join(names)}. To choose the hardware, leave out the task or set it to "
                "None"
            )

    def _set_hardware(self, hardware: HardwareArgument, overrides_keywords: bool) -> None:
        self._require_no_hardware([] if hardware is None else ["hardware"])
        self._overrides_keywords, self._hardware_token = overrides_keywords, object()
        self.hardware_sampler = Sampler(hardware, "hardware") if callable(hardware) else None
        self._hardware = None if callable(hardware) else hardware
        self._fixed_settings = self._settings(merge_hardware(self._hardware, {}))

    def _settings(self, hardware: Mapping[str, Any] | None) -> ProblemSettings:
        """Return the settings for sampled hardware, or the fixed ones for None."""
        if hardware is None:
            return self._fixed_settings
        low, high = hardware, self._keywords
        if self._overrides_keywords:
            low, high = self._keywords, dict(hardware)
        return replace(self._base, given={**low, **high, **self._options})

    def _set_graphs(self, graphs: GraphsArgument, split: str) -> None:
        self.suite: Suite | None = None
        self._graph_sampler, self._graphs_token = None, object()
        if callable(graphs):
            if self.evaluate:
                raise InputError("evaluate=True needs a fixed set of graphs, not a sampler")
            if split != "train" and not self.task:
                raise InputError(f"a sampler of graphs has no splits, so leave out split={split!r}")
            self._graph_sampler = Sampler(graphs, "graph")
            return
        if self._task_graphs:
            self.suite, self._positions = self._task_graphs.select(graphs)
        else:
            self.suite = resolve_graphs(self._default_graphs if graphs is None else graphs, split)
        self._count = len(self.suite)

    def draw(self, rng: np.random.Generator, choice: Choice = None) -> Draw:
        """Choose an episode's problem.

        Args:
            rng: The environment's generator, which is the only source of randomness.
            choice: The graph, or None for a random one.

        Raises:
            InputError: If there is no such graph, or a sampler fails.
        """
        if choice is None and self._graph_sampler:
            return self._draw_for_graph(rng, self._graph_sampler.graph(rng))
        if choice is None:
            return self._draw_for_index(rng, int(rng.integers(self._count)))
        if isinstance(choice, str) and self.suite is not None and choice in self.suite.names:
            choice = self.suite.names.index(choice)
        if isinstance(choice, int | Integral):
            if not 0 <= int(choice) < (count := len(self.require_suite())):
                raise InputError(f"there is no graph {choice}: they are 0 to {count - 1}")
            return self._draw_for_index(rng, int(choice))
        if self._task_graphs and isinstance(choice, str):
            return self._draw_for_graph(rng, self._task_graphs.find(choice))
        draw = self._draw_for_graph(rng, resolve_graph(choice)[0])
        if self.suite is not None and not self.task:
            self._settings(draw._sampled).warn_if_from_other_suite(draw.graph, self.suite)
        return draw

    def _draw_for_index(self, rng: np.random.Generator, index: int) -> Draw:
        if self.task:
            return self._draw_from_task(rng, self._positions[index], index, None)
        graph_key = self._graphs_token, index
        if not self.hardware_sampler:
            return Draw(self, index, (self._hardware_token, graph_key), graph_key)
        draw = Draw(self, index, None, graph_key)
        # An evaluation's problems depend neither on the seed nor on the size of the batch.
        rng = np.random.default_rng(index) if self.evaluate else rng
        draw._sampled = self.hardware_sampler.hardware(rng, draw.graph)
        return draw

    def _draw_for_graph(self, rng: np.random.Generator, graph: Graph) -> Draw:
        if self._task_graphs:
            return self._draw_from_task(rng, self._task_graphs.position(graph), None, graph)
        draw = Draw(self, None, None, None, graph)
        if self.hardware_sampler:
            draw._sampled = self.hardware_sampler.hardware(rng, graph)
        return draw

    def _draw_from_task(
        self, rng: np.random.Generator, position: int, index: int | None, graph: Graph | None
    ) -> Draw:
        assert self.task
        variant = int(rng.integers(self._variants)) if self._variants > 1 else 0
        graph_key = self.task.name, self.split, position
        return Draw(self, index, (graph_key, variant), graph_key, graph, (position, variant))

    def examples(self) -> list[GraphProblem]:
        """Create a few problems, to validate the settings and to derive spaces from.

        Each sampler is called once, with a generator of its own.

        Returns:
            The first graph's problem, and one for each other hardware that a graph declares.

        Raises:
            InputError: If a setting is invalid, or a sampler fails.
        """
        first = self.draw(np.random.default_rng(0), None if self.suite is None else 0)
        if self.suite is not None and not (self.task or self.hardware_sampler):
            found = self._fixed_settings.examples(self.suite, self.devices)
        else:
            found = [first.problem()]
        self.check_objective(found[0])
        if isinstance(self.suite, GraphList):
            self._settings(first._sampled).warn_of_mixed_suites(self.suite)
        return found

    def check_objective(self, problem: GraphProblem) -> None:
        """Raise an `InputError` unless the environment implements the problem's objective."""
        self._base.check_objective(problem)

    def best_known(self, index: int) -> float | None:
        """Return the best known cost of a graph's fixed problem, which only a task can have."""
        return self.task.best_known(self.split, self._positions[index]) if self.task else None
