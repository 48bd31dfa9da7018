"""Graph scheduling as a problem family.

Every study imports this module, so the modules that load numba are imported only when needed.
"""

import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from regal_env.core.errors import InputError
from regal_env.core.family import AgentUnderTest, Catalog, Family, ProblemLoader
from regal_env.core.registry import check_options, expand_home, summary_line
from regal_env.graph.hardware import merge_hardware
from regal_env.graph.op import Tensor
from regal_env.graph.plan import Plan, Run, Send

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem
    from regal_env.graph.suites import Suite

_DEFAULTS = (("objective", "runtime"), ("transfers", "blocking"), ("recompute", False))


class GraphLoader(ProblemLoader):
    """Loads `graphs`: a suite, a folder, a file or a list of files, with one instance per graph.

    The settings are `split` and the keyword arguments of `GraphProblem`.
    """

    key = "graphs"
    accepts_list = True
    settings_in_title = ("objective",)

    @classmethod
    def normalize(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Flatten a `hardware` table into keywords, and drop defaults that no suite overrides."""
        others = dict(table)
        try:
            table = merge_hardware(others.pop("hardware", None), {}) | others
        except InputError as error:
            raise InputError(f"hardware: {error}") from None
        return {key: value for key, value in table.items() if (key, value) not in _DEFAULTS}

    def __init__(self, source: Any, settings: dict[str, Any]) -> None:
        self._split = settings.pop("split", "train")
        self._objective = str(settings.get("objective", "runtime"))
        super().__init__(source, settings)

    @cached_property
    def _suite(self) -> "Suite":
        from regal_env.graph.suites.sources import resolve_graphs

        return resolve_graphs(expand_home(self.source), self._split)

    @property
    def names(self) -> Sequence[str]:
        return self._suite.names

    def open(self, position: int, /, **settings: Any) -> "GraphProblem":
        from regal_env.graph.problem import GraphProblem

        check_options("problem", GraphProblem, settings, skip=1)
        return self._suite.problem(position, **settings)

    def digests(self, count: int | None) -> dict[str, str] | None:
        from regal_env.graph.suites import SUITES

        if isinstance(self._suite, tuple(SUITES.values())):  # These check their own digests.
            return {}
        if self.settings.get("recompute"):
            return None  # The digest then covers more than the graph's.
        return {name: self._suite[at].digest for at, name in enumerate(self.names[:count])}

    @property
    def label(self) -> str:
        return f"{self._objective.replace('_', ' ').capitalize()} on {super().label}"

    @property
    def cost_description(self) -> str:
        from regal_env.graph.objective import OBJECTIVES

        objective = OBJECTIVES[self._objective]
        unit = objective.unit or "the graph's unit of time"
        return f"{objective.description}, in {unit}"


class GraphFamily(Family):
    """Placing a computation graph's ops on devices, and scheduling them."""

    name = "graph"
    loaders = (GraphLoader,)
    default_env = "regal/GraphPlacement-v0"
    evaluating_methods = ("evaluate_steps", "outcome", "profile", "profile_steps")
    free_methods = ("greedy_plan",)
    unstored_details = ("peak_tensors",)
    uses_numba = True

    @property
    def objectives(self) -> Sequence[str]:
        from regal_env.graph.objective import OBJECTIVES

        return tuple(OBJECTIVES)

    def digest(self, problem: "GraphProblem") -> str:
        """Return the graph's digest, with the ops' order and `may_repeat` if plans recompute."""
        if not problem.recompute:
            return problem.graph.digest
        ops = [(int(op.id), op.may_repeat) for op in problem.graph.ops]
        return hashlib.sha256(f"{problem.graph.digest}{ops}".encode()).hexdigest()

    def bound(self, problem: "GraphProblem") -> float:
        return problem.lower_bound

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

        def describe(name: str) -> dict[str, Any]:
            suite = load_suite(name)
            parts = (
                {"splits": list(suite.splits)} if suite.splits else {"graphs": list(suite.names)}
            )
            return {"summary": summary_line(type(suite)), **parts}

        return {"suites": (list(SUITES), describe)}
