"""A task: a suite of graphs, a distribution of hardware, and the instances drawn from it."""

from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from regal_env.core.errors import InputError, did_you_mean, unknown_name
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware, merge_hardware
from regal_env.graph.suites import Suite, load_suite
from regal_env.graph.tasks import data_files
from regal_env.graph.tasks.distribution import HardwareDistribution, HardwareDraw, MemoryScale
from regal_env.graph.tasks.task_suite import TaskSuite

if TYPE_CHECKING:
    from regal_env.graph.plan import Plan
    from regal_env.graph.problem import GraphProblem

SPLITS = ("train", "validation", "test")
_TRAIN_VARIANTS = 64
_OTHER_GRAPHS_RECOMPUTE_LIMIT = "50%"


class Task:
    """A named, versioned benchmark: graphs, and a distribution of the hardware that they run on.

    An *instance* is one graph on one draw of the hardware. Each validation and test graph has one
    instance, and each train graph has several *variants*. Instances never change, and each has a
    known feasible plan. The objective is runtime. `load_task` returns the bundled tasks.

    Wherever a method takes an `index`, that is a graph's position in `suite(split)`, or its name.

    Attributes:
        name: The name with its version, such as `"slow-links-v1"`.
        about: A description in one line.
        suite_name: The suite that the graphs come from.
        splits: The names of the splits.
        devices: The number of devices, which is the same in every instance.
        recompute: Whether plans may recompute ops.
        distribution: The distribution of the hardware.

    Examples:
        >>> from regal_env import load_task
        >>> task = load_task("tight-memory")
        >>> problem = task.problem(0, split="validation")
        >>> problem.evaluate(task.feasible_plan("validation", 0)).feasible
        True
    """

    splits = SPLITS

    def __init__(
        self,
        name: str,
        about: str,
        suite_name: str,
        distribution: HardwareDistribution,
        *,
        recompute: bool = False,
    ) -> None:
        self.name, self.about, self.suite_name = name, about, suite_name
        self.distribution, self.recompute = distribution, recompute
        self.devices: int = distribution.fixed["devices"]
        self._suites: dict[str, TaskSuite] = {}

    def suite(self, split: str = "train") -> Suite:
        """Return the graphs of a split.

        Args:
            split: `"train"`, `"validation"` or `"test"`.

        Returns:
            A suite whose `problem(index)` is that graph's instance, or variant 0 of a train graph.
        """
        if split not in self._suites:
            names = self._names_of(split)
            self._suites[split] = TaskSuite(self, split, load_suite(self.suite_name, split), names)
        return self._suites[split]

    def num_variants(self, split: str) -> int:
        """Return the number of instances that each graph of a split has.

        Args:
            split: The split.

        Returns:
            64 for the train split, and otherwise 1.
        """
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        return _TRAIN_VARIANTS if split == "train" else 1

    def settings(self, split: str, index: int | str, variant: int = 0) -> dict[str, Any]:
        """Return the `GraphProblem` keywords of an instance, without loading its graph.

        Args:
            split: The split.
            index: The graph's position or name.
            variant: A number below `num_variants(split)`.

        Returns:
            A new dict, with limits in bytes, times in microseconds and bandwidths in bytes per
                microsecond. All of its keys but `recompute` are hardware keywords.

        Raises:
            InputError: If the split, the graph or the variant doesn't exist.
        """
        key = self._key(split, index)
        settings = self._with_limit(self.draw(key, variant), self._scales.get(key))
        if self.recompute:
            settings["recompute"] = True
        return settings

    def draw(self, key: str, variant: int) -> HardwareDraw:
        """Return an instance's outcome of the distribution.

        Args:
            key: The graph, as `"SPLIT/NAME"`.
            variant: A number below `num_variants(split)`.

        Returns:
            The hardware, with a headroom in place of the memory limit.
        """
        count = self.num_variants(split := key.partition("/")[0])
        if not _is_below(variant, count):
            raise InputError(
                f"the {split} graphs of {self.name} have variants 0 to {count - 1}, not {variant!r}"
            )
        return self.distribution.hashed(f"{self.name}/{key}/{variant}")

    def problem(
        self, graph: int | str, split: str = "test", variant: int = 0, **overrides: Any
    ) -> "GraphProblem":
        """Create the problem of an instance.

        Args:
            graph: The graph's position or name.
            split: The split.
            variant: A number below `num_variants(split)`.
            **overrides: Keywords of `GraphProblem` that replace the instance's. A problem that
                differs from the instance has no known feasible plan or best-known cost.

        Returns:
            The problem.
        """
        # This is imported late, so that listing tasks doesn't load the simulator.
        from regal_env.graph.problem import GraphProblem

        settings = self.settings(split, graph, variant)
        if overrides.get("hardware") is not None:
            settings |= merge_hardware(overrides.pop("hardware"), {})
        return GraphProblem(self._graph(split, graph), **settings | overrides)

    def feasible_plan(self, split: str, index: int | str, variant: int = 0) -> "Plan":
        """Return a plan that meets an instance's memory limit. It is the same in every release.

        Args:
            split: The split.
            index: The graph's position or name.
            variant: A number below `num_variants(split)`.

        Returns:
            The plan, which is meant to fit rather than to be fast. Without a limit, it runs every
                op on device 0.
        """
        if (key := self._key(split, index)) in self._scales:
            return self._unpack(self._feasible_plans[key]["plan"], split, index, variant)
        problem = self.problem(index, split, variant)
        return problem.plan_from_placement(np.zeros(len(problem.graph.ops), dtype=np.int64))

    def best_known(self, split: str, index: int | str) -> float | None:
        """Return the lowest runtime found so far for an instance. A release may lower it.

        Args:
            split: The split.
            index: The graph's position or name.

        Returns:
            The runtime in microseconds, or None if none is recorded, as for every train graph.
        """
        entry = self._best_known.get(self._key(split, index))
        return float(entry["cost"]) if entry else None

    def best_known_plan(self, split: str, index: int | str) -> "Plan | None":
        """Return the plan whose runtime `best_known` gives.

        Args:
            split: The split.
            index: The graph's position or name.

        Returns:
            The plan, or None if none is recorded.
        """
        entry = self._best_known.get(self._key(split, index))
        return self._unpack(entry["plan"], split, index, 0) if entry else None

    def best_known_command(self, split: str, index: int | str) -> str | None:
        """Return the command that found an instance's best-known plan.

        Args:
            split: The split.
            index: The graph's position or name.

        Returns:
            The command line, or None if no plan is recorded.
        """
        entry = self._best_known.get(self._key(split, index))
        return str(entry["command"]) if entry else None

    def find_instance(self, problem: "GraphProblem") -> tuple[str, int] | None:
        """Recognise a validation or test instance, however the problem was created.

        Args:
            problem: Any graph problem.

        Returns:
            The instance's split and index if the graph, the hardware, the objective and
                `recompute` are an instance's and there are no pins or groups, and otherwise None.
        """
        if (problem.hardware.devices, problem.recompute) != (self.devices, self.recompute):
            return None
        if problem.objective != "runtime" or len(problem.free_ops) < len(problem.tables.cost):
            return None
        split, _, name = self._key_of_graph(problem.graph).partition("/")
        if split not in ("validation", "test") or problem.hardware != self._hardware(split, name):
            return None
        return split, self._names[split].index(name)

    def sample_hardware(self, rng: np.random.Generator, graph: Graph) -> dict[str, Any]:
        """Draw new hardware for any graph. An environment accepts this method as `hardware=`.

        A memory limit is set above the peak of a plan for that graph and hardware, so that it can
        be met. For one of the task's graphs this is `feasible_plan`, and for any other the better
        greedy plan. The exception is a task with recomputation, which gives other graphs `"50%"`.

        Args:
            rng: The source of randomness.
            graph: The graph. Its costs should be in microseconds.

        Returns:
            Hardware keywords.
        """
        draw = self.distribution.sample(rng)
        if draw.headroom is None:
            return self._with_limit(draw, None)
        key = self._key_of_graph(graph)
        if self.recompute and not key:
            return {**draw.keywords, "memory_limit": _OTHER_GRAPHS_RECOMPUTE_LIMIT}
        if key and draw.keywords["transfers"] == "blocking":  # The peak doesn't depend on times.
            return self._with_limit(draw, self._scales[key])
        peak = self._simulate_peak(graph, key, draw)
        return self._with_limit(draw, MemoryScale(peak, peak))

    def _simulate_peak(self, graph: Graph, key: str, draw: HardwareDraw) -> int:
        from regal_env.graph.problem import GraphProblem
        from regal_env.graph.tasks.packed_plans import unpack_steps

        if not key:
            limit = GraphProblem(graph, **draw.keywords, memory_limit="auto").hardware.limits[0]
            return limit or 0
        # A packed plan relies on the order of the ops, which the digest ignores.
        split, _, name = key.partition("/")
        own = self.suite(split).draw(self._names[split].index(name))
        steps = unpack_steps(self._feasible_plans[key]["plan"])
        return int(GraphProblem(own, **draw.keywords).evaluate_steps(steps).details["peak_memory"])

    @staticmethod
    def _with_limit(draw: HardwareDraw, scale: MemoryScale | None) -> dict[str, Any]:
        keywords, headroom = draw
        keywords["memory_limit"] = scale.limit(headroom) if scale and headroom is not None else None
        return keywords

    def _hardware(self, split: str, index: int | str, variant: int = 0) -> Hardware:
        settings = self.settings(split, index, variant)
        settings.pop("recompute", None)
        return Hardware(**settings)

    def _graph(self, split: str, index: int | str) -> Graph:
        return self.suite(split)[self._key(split, index).partition("/")[2]]

    def _unpack(self, packed: str, split: str, index: int | str, variant: int) -> "Plan":
        from regal_env.graph.sim.plan_steps import to_plan
        from regal_env.graph.tasks.packed_plans import unpack_steps

        hardware = self._hardware(split, index, variant)
        return to_plan(self._graph(split, index), hardware, unpack_steps(packed))

    def _names_of(self, split: str) -> list[str]:
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        return self._names[split]

    def _key(self, split: str, index: int | str) -> str:
        """Return a graph's key in the data files."""
        names = self._names_of(split)
        if isinstance(index, str):
            if (key := f"{split}/{index}") in self._instances:
                return key
            hint = did_you_mean(index, names)
            raise InputError(f"{self.name}/{split} has no graph {index!r}.{hint}")
        if not _is_below(index, len(names), -len(names)):
            raise InputError(
                f"{self.name}/{split} has graphs 0 to {len(names) - 1}, and no graph {index!r}"
            )
        return f"{split}/{names[index]}"

    def _key_of_graph(self, graph: Graph) -> str:
        """Return the key of the task's graph that has the same digest, or an empty string."""
        return self._key_by_digest.get(graph.digest[: data_files.DIGEST_LENGTH], "")

    def _read(self, file: str) -> data_files.Entries:
        return data_files.read_entries(data_files.FOLDER / self.name / file)

    @cached_property
    def _instances(self) -> data_files.Entries:
        return self._read(data_files.INSTANCES)

    @cached_property
    def _feasible_plans(self) -> data_files.Entries:
        return self._read(data_files.FEASIBLE_PLANS)

    @cached_property
    def _best_known(self) -> data_files.Entries:
        return self._read(data_files.BEST_KNOWN)

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        keys = [key.partition("/") for key in self._instances]
        return {split: [name for own, _, name in keys if own == split] for split in SPLITS}

    @cached_property
    def _scales(self) -> dict[str, MemoryScale]:
        limited = ((key, entry) for key, entry in self._instances.items() if "peak" in entry)
        return {key: MemoryScale(entry["peak"], entry["span"]) for key, entry in limited}

    @cached_property
    def _key_by_digest(self) -> dict[str, str]:
        return {entry["digest"]: key for key, entry in self._instances.items()}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was read from files, so that a task is cheap to send to a worker."""
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {**state, "_suites": {}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


def _is_below(value: object, end: int, start: int = 0) -> bool:
    """Return whether a value is an integer in `range(start, end)`."""
    # The test for `int` comes first because the one for `Integral` takes ten times as long.
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    return is_integer and start <= int(value) < end  # type: ignore[call-overload]
