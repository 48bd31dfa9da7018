"""`regal/GraphProposal-v0`."""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Outcome
from regal_env.core.registry import check_options, unknown_options
from regal_env.envs.arguments import unexpected_keywords, warn_of_ignored_attribute
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.info import NO_RESULT, numeric_problem, numeric_result, plan_info
from regal_env.envs.graph.schedule import GraphScheduleEnv
from regal_env.envs.graph.spaces import features
from regal_env.envs.rendering import METADATA, to_rgb_array
from regal_env.graph.decoding.brkga import Generation, evolve
from regal_env.graph.decoding.proposal import LEVELS, KeySampler, survey
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.simulator import Steps
from regal_env.graph.suites import Suite, synthetic
from regal_env.graph.suites.sources import Graphs

_OF_AN_EPISODE = ("action_mask", "op_devices", "tensor_devices")
_MAX_LEVELS = 1000


class GraphProposalEnv(gym.Env[Any, Any]):
    """Choose the distributions that BRKGA draws a graph's keys from. An episode is one step.

    ## Observations
    GraphSchedule's at its start, less `action_mask`, `op_devices` and `tensor_devices`, and with
    `op_survey`, [max_ops, devices + 1]. That is from a plain run of BRKGA, on 4% of the budget: the
    share of its elites that run the op on each device, and its mean place in their steps.

    ## Actions
    `MultiDiscrete`, of an array [max_ops, devices + 2, 2] flattened. An op has a key for each
    device, a priority, and a priority for sending its outputs. Each gets levels `m` and `v`, below
    `k`. The key is drawn from the beta distribution with mean `(m + 1) / (k + 1)` and variance
    `mean * (1 - mean) * (v + 1) / (k + 1)`. Levels of padding are ignored.

    ## Rewards
    The rest of the budget goes to the `brkga` agent's search, with first generation and mutants
    drawn so. The reward is minus the best score of both runs, over that of `brkga` with the whole
    budget and seed 0. The `info` is GraphSchedule's, with `evaluations` and `brkga_score`.

    ## Arguments
    - `budget`: evaluations an episode. `levels`: the `k` above.
    - The rest are GraphSchedule's.
    """

    metadata = METADATA
    family = GraphProblem.family
    space_arguments = (*GraphScheduleEnv.space_arguments, "levels", "budget")

    def __init__(
        self,
        graphs: Graphs = synthetic.NAME,
        *,
        budget: int = 5000,
        levels: int = LEVELS,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        try:
            check_options("regal/GraphProposal-v0", GraphScheduleEnv, options)
        except InputError as error:
            if unknown := unknown_options(GraphScheduleEnv, options):
                raise unexpected_keywords(error, unknown) from None
            raise
        view = GraphScheduleEnv(graphs, render_mode=render_mode, **options)
        self._set_up(view, budget, levels, None)

    def _set_up(
        self, view: GraphScheduleEnv, budget: int, levels: int, shared: Evaluator[Plan] | None
    ) -> None:
        """`view` chooses the problems, and draws them."""
        self.render_mode, self._shared = view.render_mode, shared
        self.budget = whole_number("budget", budget)
        self.levels = whole_number("levels", levels, minimum=2, maximum=_MAX_LEVELS)
        self._view, self.observation = view, view.observation
        self.max_ops, self.max_tensors, self.max_edges = view.capacity
        self.num_devices = view.num_devices
        assert isinstance(view.observation_space, spaces.Dict)
        shown = {k: own for k, own in view.observation_space.items() if k not in _OF_AN_EPISODE}
        self._shown = tuple(shown)
        shown["op_survey"] = features(self.max_ops, self.num_devices + 1, high=1.0)
        self.observation_space = spaces.Dict(shown)
        self._num_choices = self.max_ops * (self.num_devices + 2) * 2
        self.action_space = spaces.MultiDiscrete(np.full(self._num_choices, self.levels))
        self._brkga_scores: dict[tuple[int | None, int], float] = {}
        self._evaluator: Evaluator[Plan] | None = None
        self._best: Outcome[Plan] | None = None

    @classmethod
    def over(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """An environment on an evaluator's problem. An episode takes `budget`, or all that is left.

        No plain run is made to compare with, so the reward is minus the run's best score so far.
        """
        budget, levels = options.pop("budget", evaluator.budget), options.pop("levels", LEVELS)
        env = cls.__new__(cls)  # `__init__` would make a second view.
        env._set_up(GraphScheduleEnv.over(evaluator, **options), budget, levels, evaluator)
        return env

    @property
    def problem(self) -> GraphProblem:
        """The current episode's problem."""
        return self._view.problem

    @property
    def last_plan(self) -> Plan | None:
        """The plan of the episode that ended most recently."""
        return self._view.last_plan

    @property
    def graphs(self) -> Suite:
        """The graphs that resets draw from. New ones must fit the spaces."""
        return self._view.graphs

    @graphs.setter
    def graphs(self, graphs: Graphs) -> None:
        with self._view.lock:
            self._view.graphs, self._brkga_scores = graphs, {}

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute, as `set_attr` does, with a warning if that has no effect."""
        if self._view.ignores(name) or name == "copy":
            warn_of_ignored_attribute(name)
        return super().set_wrapper_attr(name, value, force=force)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        with self._view.lock:
            super().reset(seed=seed)
            self._view.np_random, self._evaluator, self._best = self.np_random, None, None
            seen, info = self._view.reset(options=options)
            evaluator = self._shared or Evaluator(self.problem, self.budget)
            self._began = evaluator.spent
            self._seen = {name: seen[name] for name in self._shown}
            self._seen["op_survey"] = np.zeros((self.max_ops, self.num_devices + 1), np.float32)
            found = survey(evaluator, self.np_random, min(self.budget, evaluator.remaining))
            self._seen["op_survey"][: len(found)] = found
            self._evaluator = evaluator
            if self._view.numeric_info:
                info = self._numeric_info(NO_RESULT, evaluator.spent - self._began, 0.0)
            return self._observe(), info

    def _numeric_info(self, result: dict[str, Any], spent: int, plain: float) -> dict[str, Any]:
        known = numeric_problem(self.problem, self._view.graph_index)
        return known | result | {"evaluations": int(spent), "brkga_score": float(plain)}

    def _observe(self) -> Observation:
        return {name: array.copy() for name, array in self._seen.items()}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        with self._view.lock:
            evaluator = self._evaluator
            if evaluator is None:
                raise gym.error.ResetNeeded("an episode is one step: call reset()")
            sampler = KeySampler(self.problem.tables, self._check(action), self.levels)
            evaluator.require_budget()
            left = min(self.budget - (evaluator.spent - self._began), evaluator.remaining)
            evolve(evaluator, self.np_random, Generation.for_budget(self.budget), sampler, left)
            best, spent = evaluator.best, evaluator.spent - self._began
            assert best
            self._evaluator, self._best, self._view.last_plan = None, best, best.solution
            info = plan_info(best) | {"evaluations": spent}
            if not self._shared:
                info["brkga_score"] = self._brkga_score()
            reward = -best.score / info.get("brkga_score", 1.0)
            if self._view.numeric_info:
                info = self._numeric_info(numeric_result(best), spent, info.get("brkga_score", 0))
            return self._observe(), reward, True, False, info

    def _check(self, action: Any) -> Ints:
        chosen = np.asarray(action).copy()  # What is checked must be what is used.
        fits = chosen.shape == (self._num_choices,) and chosen.dtype.kind in "biuf"
        if not (fits and ((chosen >= 0) & (chosen < self.levels) & (chosen % 1 == 0)).all()):
            raise InputError(
                f"the action isn't in the action space: it is {self._num_choices} whole numbers, "
                f"from 0 to {self.levels - 1}"
            )
        return chosen.astype(np.int64)

    def _brkga_score(self) -> float:
        """It is kept for each of `graphs`, since it costs as much as the episode does."""
        index, problem = self._view.graph_index, self.problem
        if (index, self.budget) in self._brkga_scores:
            return self._brkga_scores[index, self.budget]
        plain, generation = Evaluator(problem, self.budget), Generation.for_budget(self.budget)
        evolve(plain, np.random.default_rng(0), generation, problem.sample_keys, self.budget)
        if index is not None:
            self._brkga_scores[index, self.budget] = plain.trace[-1].score
        return plain.trace[-1].score

    def render(self) -> Any:
        """The episode's best plan, as an RGB array. Before the step, the devices are empty."""
        if self.render_mode is None:
            return None
        from regal_env.graph.viz.plot import plot_steps

        with self._view.lock:
            steps = Steps(*np.empty((2, 0), dtype=np.int64))
            if self._best:
                steps = self.problem.steps_of(self._best.solution)
            return to_rgb_array(plot_steps(self.problem, steps))
