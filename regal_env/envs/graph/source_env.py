"""The attributes that every graph environment has for changing and evaluating its problems."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from regal_env.core.errors import InputError, unknown_name
from regal_env.envs.base import Action, BaseEnv
from regal_env.envs.graph.evaluation_pass import FINISHED, FINISHED_MESSAGE, EvaluationPass
from regal_env.envs.graph.problem_source import Choice, ProblemSource
from regal_env.envs.graph.samplers import SpecWithSamplers


class ProblemSourceEnv(BaseEnv[Action]):
    """An environment whose problems come from a `ProblemSource`."""

    spec: Any = SpecWithSamplers()
    evaluation_pass: EvaluationPass | None = None
    """The progress through the split, or None unless `evaluate` is set."""

    @property
    @abstractmethod
    def problem_source(self) -> ProblemSource:
        """The distribution of the next episode's problem."""

    @abstractmethod
    def _assign(self, name: str, value: Any) -> None:
        """Switch to `problem_source.replace(name, value)`, and restart any evaluation."""

    @property
    def graphs(self) -> Any:
        """The suite or the sampler of graphs. It can be assigned, for the next reset."""
        return self.problem_source.graphs

    @graphs.setter
    def graphs(self, graphs: Any) -> None:
        self._assign("graphs", graphs)

    @property
    def hardware(self) -> Any:
        """The `hardware` argument. It can be assigned, for the next reset.

        An assigned value overrides the individual hardware keywords that it names. The current
        episode's devices are `problem.hardware`.
        """
        return self.problem_source.hardware

    @hardware.setter
    def hardware(self, hardware: Any) -> None:
        self._assign("hardware", hardware)

    @property
    def task(self) -> Any:
        """The `Task`, or None. Assigning one replaces graphs and hardware, from the next reset."""
        return self.problem_source.task

    @task.setter
    def task(self, task: Any) -> None:
        self._assign("task", task)

    @property
    def evaluation_finished(self) -> bool:
        """Whether `evaluate` is set, and the last reset found no graph left."""
        return self.evaluation_pass is not None and self.evaluation_pass.finished

    def _choose_graph(self, seed: int | None, options: Mapping[str, Any] | None) -> Choice:
        """Return the graph for a reset. In an evaluation, None means that none is left."""
        choice = graph_option(options, self.problem_source)
        if self.evaluation_pass is None:
            return choice
        if seed is not None:
            self.evaluation_pass.restart()
        return self.evaluation_pass.next_index(len(self.problem_source.require_suite()))

    def _evaluation_info(self, graph_index: int | None) -> dict[str, Any]:
        """Return the entries that every `info` of an evaluation has."""
        index = -1 if graph_index is None else graph_index
        return {"graph_index": index, FINISHED: self.evaluation_finished}

    def _require_other_environments(self) -> None:
        """Refuse a step after an evaluation, unless the rest of a batch may still be running."""
        if self.evaluation_pass is not None and self.evaluation_pass.parts == 1:
            raise gym.error.ResetNeeded(
                f"{FINISHED_MESSAGE}. In SyncVectorEnv or AsyncVectorEnv, give environment i of n "
                "the argument evaluate=(i, n)"
            )


def graph_option(options: Mapping[str, Any] | None, source: ProblemSource) -> Choice:
    """Validate the options of a reset, and return the graph that they select, if any."""
    if not options:
        return None
    for name in options.keys() - {"graph"}:
        raise unknown_name("reset option", name, ["graph"])
    choice: Choice = options["graph"]
    if source.evaluate and choice is not None:
        raise InputError("an evaluation runs the graphs in order, so a reset can't select one")
    return choice
