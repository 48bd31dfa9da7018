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

    def problem(self, graph: Graph, suite: Suite, devices: int | None) -> GraphProblem:
        """Create a graph's problem, on `devices` devices unless the graph has its own hardware."""
        if graph.hardware:
            given = {k: v for k, v in self.given.items() if v is not None or k != "devices"}
            return GraphProblem(graph, **given)
        settings = {"bandwidth": "none", **suite.hardware, **self.default_hardware, **self.given}
        if devices is not None:
            settings["devices"] = devices
        return GraphProblem(graph, **settings)

    def examples(self, suite: Suite, devices: int | None) -> list[GraphProblem]:
        """Return the first graph's problem, and one for each other hardware that a graph declares.

        Args:
            suite: The graphs.
            devices: The number of devices for graphs without their own hardware. None means as many
                as the other graphs have, or else as many as the settings imply.

        Raises:
            InputError: If a setting is invalid, or the graphs have different numbers of devices.
        """
        found = [self.problem(graph, suite, None) for graph in suite.hardware_examples()]
        for problem in found[1:]:
            if problem.hardware.devices != found[0].hardware.devices:
                raise InputError(
                    f"an environment's graphs must all have the same number of devices, but the "
                    f"hardware of {graph_name(found[0])} has {found[0].hardware.devices}, and that "
                    f"of {graph_name(problem)} has {problem.hardware.devices}. Create an "
                    "environment for each number"
                )
        if not (first := suite[0]).hardware:
            devices = devices or (found[0].hardware.devices if found else None)
            found.append(self.problem(first, suite, devices))
        self.check_objective(found[0])
        if isinstance(suite, GraphList):
            intended = [
                (graph.name, suite.intended_hardware(index))
                for index, graph in enumerate(suite)
                if not graph.hardware
            ]
            warn_of_other_hardware(intended, suite.hardware, self._chosen)
        return found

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
