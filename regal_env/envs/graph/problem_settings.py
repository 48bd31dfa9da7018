"""The settings from which a graph environment creates the problem of each of its graphs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from regal_env.core.errors import InputError
from regal_env.graph.graph import Graph
from regal_env.graph.problem import GraphProblem
from regal_env.graph.suite_hardware import hardware_of_suite, warn_of_other_hardware
from regal_env.graph.suites.sources import GraphList
from regal_env.graph.suites.suite import Suite


@dataclass(frozen=True)
class ProblemSettings:
    """An environment's keywords for `GraphProblem`, and their precedence.

    The user's keywords come first. The others come from `Graph.hardware` if the graph has it, and
    otherwise from the environment's defaults and then from the suite.

    Attributes:
        given: The keywords that the user set, and those that aren't about hardware.
        default_hardware: The environment's defaults.
        objectives: The names of the objectives that the environment implements.
    """

    given: Mapping[str, Any]
    default_hardware: Mapping[str, Any]
    objectives: tuple[str, ...]

    def keywords(
        self, graph: Graph, of_suite: Mapping[str, Any], devices: int | None
    ) -> dict[str, Any]:
        """Return the keywords of a graph's problem.

        Args:
            graph: The graph.
            of_suite: The hardware of its suite.
            devices: The number of devices, unless the user or the graph's own hardware sets it.
        """
        given = {k: v for k, v in self.given.items() if v is not None or k != "devices"}
        if graph.hardware:
            return given
        count = {} if devices is None else {"devices": devices}
        return {"bandwidth": "none", **of_suite, **self.default_hardware, **count, **given}

    def examples(self, suite: Suite, devices: int | None) -> list[GraphProblem]:
        """Return the first graph's problem, and one for each other hardware that a graph declares.

        Args:
            suite: The graphs.
            devices: The number of devices for graphs without their own hardware. None means as many
                as the other graphs have, or else as many as the settings imply.
        """
        found = [
            GraphProblem(graph, **self.keywords(graph, suite.hardware, None))
            for graph in suite.hardware_examples()
        ]
        if not (first := suite[0]).hardware:
            devices = devices or (found[0].hardware.devices if found else None)
            found.append(GraphProblem(first, **self.keywords(first, suite.hardware, devices)))
        return found

    def warn_of_mixed_suites(self, suite: GraphList) -> None:
        """Warn if some graphs of a list are meant for other hardware than they get."""
        intended = [
            (graph.name, suite.intended_hardware(index))
            for index, graph in enumerate(suite)
            if not graph.hardware
        ]
        warn_of_other_hardware(intended, suite.hardware, self._chosen)

    def warn_if_from_other_suite(self, graph: Graph, suite: Suite) -> None:
        """Warn if a graph that isn't one of the suite's is meant for other hardware."""
        if not graph.hardware and (expected := hardware_of_suite(graph)) is not None:
            warn_of_other_hardware([(graph.name, expected)], suite.hardware, self._chosen)

    @property
    def _chosen(self) -> set[str]:
        return {*self.default_hardware, *self.given}

    def check_objective(self, problem: GraphProblem) -> None:
        """Raise an `InputError` unless the environment implements the problem's objective."""
        if problem.objective not in self.objectives:
            *others, last = map(repr, self.objectives)
            advice = ". Use regal/GraphPlacement-v0" * (problem.objective == "throughput")
            raise InputError(
                f"this environment implements the objectives {', '.join(others)} and {last}, "
                f"not {problem.objective!r}{advice}"
            )


def graph_name(problem: GraphProblem) -> str:
    """Name a problem's graph in a message."""
    return problem.graph.name or "an unnamed graph"
