"""The part of a graph problem that converts between plans, random keys and named parameters."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regal_env._jit.arrays import Floats, Ints
from regal_env._jit.threads import run_in_parts
from regal_env.core.errors import InputError
from regal_env.core.problem import Batch, Outcome, Parameter, Problem
from regal_env.graph.decoding.keys import KeyEvaluator, encode_steps
from regal_env.graph.decoding.layout import KeyLayout, key_layout
from regal_env.graph.graph import Graph
from regal_env.graph.hardware import Hardware
from regal_env.graph.objective import Objective, Scorer
from regal_env.graph.pipeline.model import Pipeline, PipelineEvaluator
from regal_env.graph.plan import Plan
from regal_env.graph.sim.plan_steps import to_plan
from regal_env.graph.sim.steps import Steps
from regal_env.graph.sim.tables import Tables


class RandomKeyProblem(Problem[Plan]):
    """The base class of `GraphProblem`, which sets the attributes that are declared here."""

    graph: Graph
    hardware: Hardware
    tables: Tables
    pipeline: Pipeline | None
    objective_definition: Objective
    recompute: bool
    threads: int
    _scorer: Scorer
    _idle_evaluators: list[KeyEvaluator]

    @abstractmethod
    def steps_of(self, plan: Plan) -> Steps:
        """Validate a plan, and convert it to the arrays that the simulator reads."""

    @abstractmethod
    def evaluate_steps(self, steps: Steps) -> Outcome[Plan]:
        """Simulate the array form of a plan."""

    @property
    def num_keys(self) -> int:
        """The length of a random-key vector: device choices, op priorities and send priorities."""
        return self.key_layout.size

    @cached_property
    def key_layout(self) -> KeyLayout:
        """The positions of the device choices and priorities within a random-key vector."""
        return key_layout(self.tables)

    @cached_property
    def free_ops(self) -> Ints:
        """The indices of the ops whose device an agent chooses, one for each unpinned group."""
        tables = self.tables
        return np.flatnonzero((tables.pinned < 0) & (tables.leader == np.arange(len(tables.cost))))

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        """The search space: a device for each of `free_ops`, then a priority per op and send."""
        ops, devices = self.graph.ops, tuple(range(self.hardware.devices))
        return (
            *(Parameter(f"device {ops[op].id}", devices, ordered=False) for op in self.free_ops),
            *(Parameter(f"priority {op.id}") for op in ops),
            *(Parameter(f"send {t} to {device}") for t in self.graph.tensors for device in devices),
        )

    def _take_evaluator(self) -> KeyEvaluator:
        """Return an evaluator that isn't in use. Append it to `_idle_evaluators` after use."""
        try:
            return self._idle_evaluators.pop()
        except IndexError:
            return PipelineEvaluator(self.pipeline) if self.pipeline else KeyEvaluator(self.tables)

    def steps_of_keys(self, keys: ArrayLike) -> Steps:
        """Decode random keys to the array form of a plan, which is faster than `decode`.

        Args:
            keys: A vector of `num_keys` numbers between 0 and 1.

        Returns:
            The plan's steps.
        """
        (row,) = self.check_keys(np.asarray(keys)[None])
        evaluator = self._take_evaluator()
        steps = evaluator.decode(row)
        self._idle_evaluators.append(evaluator)
        return steps

    def decode(self, keys: ArrayLike) -> Plan:
        """Decode random keys to a valid plan, without evaluating it.

        Args:
            keys: A vector of `num_keys` numbers between 0 and 1.

        Returns:
            The plan.
        """
        return to_plan(self.graph, self.hardware, self.steps_of_keys(keys))

    def evaluate_row(self, keys: ArrayLike) -> Outcome[Plan]:
        """Decode one vector of random keys, and evaluate its plan.

        Args:
            keys: A vector of `num_keys` numbers between 0 and 1.

        Returns:
            The plan with its cost, score and feasibility.
        """
        return self.evaluate_steps(self.steps_of_keys(keys))

    def encode(self, solution: Plan) -> Floats:
        """Encode a plan as random keys.

        Args:
            solution: A valid plan.

        Returns:
            Keys that decode to the same plan, except for any send that no op needs.
        """
        return self.encode_steps(self.steps_of(solution))

    def encode_steps(self, steps: Steps) -> Floats:
        """Encode the array form of a plan as random keys, without checking its dependencies.

        Args:
            steps: The steps of a valid plan.

        Returns:
            The keys that `encode` gives for that plan.
        """
        if self.recompute and to_plan(self.graph, self.hardware, steps).recomputes:
            raise InputError("random keys and parameters can't express a plan that recomputes")
        row = np.empty(self.num_keys)
        encode_steps(self.tables, steps, row)
        return row

    def from_parameters(self, values: Mapping[str, Any]) -> Plan:
        """Build the plan that a point in the search space stands for.

        Args:
            values: A value for each of `parameters`, by name.

        Returns:
            The plan.
        """
        for parameter in self.parameters:
            if parameter.name not in values:
                raise InputError(f"the parameter {parameter.name!r} has no value")
            if parameter.values and values[parameter.name] not in parameter.values:
                raise InputError(f"{parameter.name!r} must be one of {parameter.values}")
        given = np.array([values[parameter.name] for parameter in self.parameters])
        placement, priorities = np.split(given, [len(self.free_ops)])
        row = np.concatenate((np.zeros(self.key_layout.priority_start), priorities))
        self.key_layout.split(row)[0][self.free_ops, placement.astype(np.int64)] = 1
        return self.decode(row)

    def to_parameters(self, solution: Plan) -> dict[str, Any]:
        """Express a plan as a point in the search space. This is the inverse of `from_parameters`.

        Args:
            solution: A valid plan.

        Returns:
            A value for each of `parameters`, by name.
        """
        row, layout = self.encode(solution), self.key_layout
        placement = layout.split(row)[0][self.free_ops].argmax(axis=1)
        priorities = row[layout.priority_start :]
        names = [parameter.name for parameter in self.parameters]
        return dict(zip(names, placement.tolist() + priorities.tolist(), strict=True))

    def evaluate_keys(self, keys: ArrayLike) -> Batch:
        """Decode and simulate a batch of random-key vectors, without building `Plan` objects.

        Args:
            keys: `[row, num_keys]` Numbers between 0 and 1.

        Returns:
            Each row's score, cost and feasibility.
        """
        time = self.objective_definition.needs_time
        memory = self.objective_definition.needs_memory or self.hardware.memory_limit is not None
        rows = self.key_rows(keys)
        runtimes = np.zeros(len(rows))
        peaks = np.zeros((len(rows), self.hardware.devices), dtype=np.int64)
        loads = np.zeros(len(rows) if self.pipeline else 0)

        def evaluate_part(first: int, end: int) -> None:
            span = slice(first, end)
            part, evaluator = self.check_keys(rows[span]), self._take_evaluator()
            results = runtimes[span], peaks[span]
            if isinstance(evaluator, PipelineEvaluator):
                evaluator.evaluate_loads(part, *results, loads[span], time=time, memory=memory)
            else:
                evaluator.evaluate(part, *results, time=time, memory=memory)
            self._idle_evaluators.append(evaluator)

        run_in_parts(evaluate_part, len(rows), self.threads)
        return self._scorer.score_batch(runtimes, peaks, loads if self.pipeline else None)
