"""Graph scheduling as a problem family.

Every study imports this module, so the modules that load numba are imported only when needed.
"""

import hashlib
import json
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar

from regal_env.core.errors import InputError, did_you_mean
from regal_env.core.family import AgentUnderTest, Catalog, Family, ProblemLoader
from regal_env.core.registry import check_options, expand_home, summary_line
from regal_env.graph.hardware import merge_hardware
from regal_env.graph.op import Tensor
from regal_env.graph.plan import Plan, Run, Send

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem
    from regal_env.graph.suites import Suite

_DEFAULTS = (
    ("objective", "runtime"),
    ("recompute", False),
    ("contiguous", False),
    ("microbatches", None),
    ("schedule", "1f1b"),
)
_HARDWARE_DEFAULTS = (
    ("transfers", "blocking"),
    ("hosts", None),
    ("network_bandwidth", None),
    ("network_latency", None),
    ("cpus", 0),
)
"""The defaults that no suite overrides, although a graph's own file may."""


class GraphLoader(ProblemLoader):
    """Loads `graphs`: a suite, a folder, a file or a list of files, with one instance per graph.

    The settings are `split` and the keyword arguments of `GraphProblem`.
    """

    key = "graphs"
    accepts_list = True
    settings_in_title: ClassVar[Sequence[str]] = ("objective",)

    @classmethod
    def reads(cls, keys: Collection[str]) -> bool:
        return cls.key in keys and TaskLoader.key not in keys

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Flatten a `hardware` table or file into keywords, and drop those that have no effect."""
        table = _with_flat_hardware(table)
        table = {key: value for key, value in table.items() if (key, value) not in _DEFAULTS}
        shorter = {
            key: each for key, each in table.items() if (key, each) not in _HARDWARE_DEFAULTS
        }
        if len(shorter) < len(table) and cls(table[cls.key], dict(table))._files_have_hardware():
            return table
        return shorter

    def __init__(self, source: Any, settings: dict[str, Any]) -> None:
        self._split = settings.pop("split", "train")
        self._objective = str(settings.get("objective", "runtime"))
        super().__init__(source, settings)

    @cached_property
    def _suite(self) -> "Suite":
        from regal_env.graph.suites.sources import resolve_graphs

        return resolve_graphs(expand_home(self.source), self._split)

    @property
    def _is_bundled(self) -> bool:
        from regal_env.graph.suites import SUITES

        return isinstance(self._suite, tuple(SUITES.values()))

    def _files_have_hardware(self) -> bool:
        try:
            return not self._is_bundled and any(graph.hardware for graph in self._suite)
        except (InputError, OSError):  # Checking the instances reports this, with its key.
            return False

    @property
    def names(self) -> Sequence[str]:
        return self._suite.names

    def open(self, position: int, /, **settings: Any) -> "GraphProblem":
        from regal_env.graph.problem import GraphProblem

        check_options("problem", GraphProblem, settings, skip=1)
        return self._suite.problem(position, **settings)

    def digests(self, count: int | None) -> dict[str, str] | None:
        if self._is_bundled:  # These check their own digests.
            return {}
        # In the cases that return None, `GraphFamily.digest` covers more than the graph's digest.
        if self.settings.get("recompute") or self._objective == "throughput":
            return None
        digests = {}
        for position, name in enumerate(self.names[:count]):
            if (graph := self._suite[position]).hardware:
                return None
            digests[name] = graph.digest
        return digests

    def best_known(self, names: Sequence[str]) -> Mapping[str, float]:
        """Return the costs of the instances that a task has too, on the same hardware."""
        from regal_env.graph.tasks import TASKS

        suites = {task.suite_name for task in TASKS.values()}
        sources = self.source if isinstance(self.source, list) else [self.source]
        # Without settings, the graphs run on their suite's hardware, which no task has.
        if not (self.settings and any(each.partition("/")[0] in suites for each in sources)):
            return {}
        return self._recognise_instances(names)

    def _recognise_instances(self, names: Sequence[str]) -> dict[str, float]:
        from regal_env.graph.tasks import best_known_cost

        costs = {
            name: best_known_cost(self.open(position, **self.settings))
            for position, name in enumerate(self.names)
            if name in names
        }
        return {name: cost for name, cost in costs.items() if cost is not None}

    @property
    def label(self) -> str:
        return f"{self._objective.replace('_', ' ').capitalize()} on {super().label}"

    @property
    def cost_description(self) -> str:
        from regal_env.graph.objective import OBJECTIVES

        objective = OBJECTIVES[self._objective]
        unit = objective.unit or "the graph's unit of time"
        return f"{objective.description}, in {unit}"


class TaskLoader(GraphLoader):
    """Loads `task`: the fixed instances of one split of a task, which is `"test"` by default.

    The settings are `split`, `graphs`, which selects some of the split's graphs by name, and the
    keyword arguments of `GraphProblem`, which override the instances'.
    """

    key = "task"
    reserves_key = False  # Other families could use this key before there were tasks.
    accepts_list = False
    settings_in_title = ("objective", "split")

    @classmethod
    def reads(cls, keys: Collection[str]) -> bool:
        return cls.key in keys

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Name the task with its version, state the split, and flatten a `hardware` table."""
        from regal_env.graph.tasks import load_task

        task, table = load_task(table[cls.key]), _with_flat_hardware(table)
        defaults = {**dict(_DEFAULTS), "recompute": task.recompute}.items()
        table = {key: value for key, value in table.items() if (key, value) not in defaults}
        return {"split": "test"} | table | {cls.key: task.name}

    def __init__(self, source: Any, settings: dict[str, Any]) -> None:
        self._selection = settings.pop("graphs", None)
        super().__init__(source, settings)

    @cached_property
    def _suite(self) -> "Suite":
        from regal_env.graph.tasks import load_task

        return load_task(self.source).suite(str(self._split))

    @cached_property
    def names(self) -> Sequence[str]:
        from regal_env.graph.tasks import load_task

        known, chosen = self._suite.names, self._selection
        whole = f"{load_task(self.source).suite_name}/{self._split}"
        if chosen is None or (isinstance(chosen, str) and f"{whole}/".startswith(f"{chosen}/")):
            return known
        listed = chosen if isinstance(chosen, list) else [chosen]
        names = [str(name).removeprefix(f"{whole}/") for name in listed]
        for name in names:
            if name not in known:
                hint = did_you_mean(name, known)
                raise InputError(f"{self._suite.name} has no graph {name!r}.{hint}")
        return names

    def open(self, position: int, /, **settings: Any) -> "GraphProblem":
        return super().open(self._suite.names.index(self.names[position]), **settings)

    def digests(self, count: int | None) -> dict[str, str]:
        return {}  # A task's instances never change.

    def best_known(self, names: Sequence[str]) -> Mapping[str, float]:
        from regal_env.graph.tasks import load_task

        if self.settings:  # These may or may not change the instances.
            return self._recognise_instances(names)
        costs = {name: load_task(self.source).best_known(self._split, name) for name in names}
        return {name: cost for name, cost in costs.items() if cost is not None}

    @property
    def label(self) -> str:
        return f"{super().label}/{self._split}"


def _with_flat_hardware(table: dict[str, Any]) -> dict[str, Any]:
    """Replace a `problem` table's `hardware` with its keywords."""
    others = dict(table)
    try:
        return merge_hardware(others.pop("hardware", None), {}) | others
    except (InputError, OSError) as error:
        raise InputError(f"hardware: {error}") from None


class GraphFamily(Family):
    """Placing a computation graph's ops on devices, and scheduling them."""

    name = "graph"
    loaders = (GraphLoader, TaskLoader)
    default_env = "regal/GraphPlacement-v0"
    evaluating_methods = ("evaluate_steps", "outcome", "profile", "profile_steps", "pipeline.loads")
    free_methods = ("greedy_plan", "greedy_steps")
    unstored_details = ("peak_tensors",)
    uses_numba = True
    baseline_agent = "one-pass"

    @property
    def objectives(self) -> Sequence[str]:
        from regal_env.graph.objective import OBJECTIVES

        return tuple(OBJECTIVES)

    def digest(self, problem: "GraphProblem") -> str:
        """Return the graph's digest, extended with whatever else in its file affects the costs.

        That is the ops' order and `may_repeat` if plans recompute, the backward ops of a pipeline,
        which may be inferred from names, and the file's own hardware.
        """
        graph, extra = problem.graph, ""
        if problem.recompute:
            extra += str([(int(op.id), op.may_repeat) for op in graph.ops])
        if problem.pipeline:
            backward = sorted(int(op.id) for op in compress(graph.ops, graph.is_backward))
            extra += f"backward {backward}"
        if graph.hardware:
            extra += json.dumps(graph.hardware.to_dict(), sort_keys=True)
        if not extra:
            return graph.digest
        return hashlib.sha256(f"{graph.digest}{extra}".encode()).hexdigest()

    def may_be_refused(self, problem: "GraphProblem") -> bool:
        """Return True for pipelines and link topologies, and for queued or staged transfers."""
        hardware = problem.hardware
        is_simple = hardware.has_uniform_links and hardware.transfers in ("blocking", "overlapped")
        return bool(problem.pipeline) or not is_simple

    def bound(self, problem: "GraphProblem") -> float:
        return problem.lower_bound

    def tight_bound(self, problem: "GraphProblem") -> float:
        return problem.tight_lower_bound

    def encode_solution(self, solution: Plan) -> list[tuple[int, ...]]:
        """Store a run as `[op, device]` and a send as `[producer, port, receiver]`.

        A send that names its source has that as a fourth entry.
        """
        return [
            (step.op, step.device)
            if isinstance(step, Run)
            else (*step.tensor, step.to, *([] if step.source is None else [step.source]))
            for step in solution.steps
        ]

    def decode_solution(self, stored: Any) -> Plan:
        return Plan(
            tuple(
                Run(*step) if len(step) == 2 else Send(Tensor(*step[:2]), step[2], None, *step[3:])
                for step in stored
            )
        )

    def example_problem(self, objective: str) -> "GraphProblem":
        from regal_env.graph.conformance import example_problem

        return example_problem(objective, latency=2)

    def snapshot(self, problem: "GraphProblem") -> bytes:
        return pickle.dumps((problem.tables, problem.hardware, problem.lower_bound))

    def checks(self) -> Sequence[Callable[[AgentUnderTest], None]]:
        from regal_env.graph.conformance import CHECKS

        return CHECKS

    def feature_checks(self) -> Mapping[str, Sequence[Callable[[AgentUnderTest], None]]]:
        from regal_env.graph.conformance import FEATURE_CHECKS

        return FEATURE_CHECKS

    def catalogs(self) -> Mapping[str, Catalog]:
        from regal_env.graph.suites import SUITES, load_suite
        from regal_env.graph.tasks import TASK_ALIASES, TASKS

        def describe(name: str) -> dict[str, Any]:
            suite = load_suite(name)
            parts = (
                {"splits": list(suite.splits)} if suite.splits else {"graphs": list(suite.names)}
            )
            return {"summary": summary_line(type(suite)), **parts}

        def describe_task(name: str) -> dict[str, Any]:
            task = TASKS[name]
            aliases = [alias for alias, target in TASK_ALIASES.items() if target == name]
            facts = {"aliases": aliases, "graphs": [task.suite_name], "splits": list(task.splits)}
            return {"summary": task.about, **facts}

        return {"suites": (list(SUITES), describe), "tasks": (list(TASKS), describe_task)}
