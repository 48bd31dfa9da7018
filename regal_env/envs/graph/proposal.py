"""The environment `regal/GraphProposal-v0`, in which one action guides a genetic search."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import Evaluator, SearchOver
from regal_env.core.problem import Outcome
from regal_env.core.registry import check_options
from regal_env.envs.arguments import check_keywords
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.evaluation_pass import EvaluationPass
from regal_env.envs.graph.info import NO_RESULT, problem_info, result_info
from regal_env.envs.graph.problem_source import DEFAULT_GRAPHS, GraphsArgument, ProblemSource
from regal_env.envs.graph.schedule import GraphScheduleEnv
from regal_env.envs.graph.source_env import ProblemSourceEnv
from regal_env.envs.graph.spaces import features
from regal_env.graph.decoding.brkga import BrkgaConfig, evolve
from regal_env.graph.decoding.proposal import LEVELS, KeySampler, survey
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.steps import Steps

_OMITTED_KEYS = ("action_mask", "op_devices", "tensor_devices", "link_clocks")
_MAX_LEVELS = 1000


class GraphProposalEnv(ProblemSourceEnv[Any]):
    """Guide a genetic search by choosing the distributions from which it samples its random keys.

    The search is BRKGA, the biased random-key genetic algorithm of the `brkga` agent. An episode is
    a single step, as in the REGAL paper. This class implements `regal/GraphProposal-v0`.

    ## Action space

    `MultiDiscrete`: an array of the shape `(max_ops, devices + 2, 2)`, flattened. Each op has a key
    for each device, a key for its priority, and a key for the priority of sending its outputs. For
    each key, the action gives two integers `m` and `v` below `levels`. With `k = levels`, the key
    is sampled from the beta distribution with `mean = (m + 1) / (k + 1)` and variance
    `mean * (1 - mean) * (v + 1) / (k + 1)`. With the default `levels`, 23 and 15 give the uniform
    distribution. The entries of padding ops are ignored.

    ## Observation space

    The first observation of `GraphScheduleEnv`, without `action_mask`, `op_devices`,
    `tensor_devices` and `link_clocks`. It adds `op_survey`, of the shape `(max_ops, devices + 1)`,
    which summarises the elites of a short, unguided BRKGA run: the fraction of them that put the op
    on each device, and the op's mean relative position in their plans.

    ## Rewards

    The step spends the rest of the budget on BRKGA, whose first generation and mutants are sampled
    from the chosen distributions. The reward is minus the best score of the episode, divided by the
    score of the `brkga` agent with the whole budget and seed 0. So a reward above -1 beats unguided
    search.

    ## Starting state

    Each reset samples one of `graphs`, unless `options={"graph": ...}` selects one. It then spends
    4% of the budget on the unguided run.

    ## Episode end

    The episode terminates after one step.

    ## Info

    A reset has `graph`, `memory_limit` and `lower_bound`. The step has `plan`, `cost`, `score`,
    `feasible`, `runtime`, `peak_memory`, `memory_limit`, `lower_bound`, `evaluations` and
    `brkga_score`. With `info="numeric"`, both have `graph_index` and the step's keys except `plan`.

    Args:
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, a list of
            these, or a sampler `(rng) -> Graph`. With a task, it selects among the task's graphs.
        budget: The number of plans that an episode evaluates.
        levels: The number of values that each entry of the action can take.
        render_mode: `"rgb_array"` to plot the episode's best plan, or None.
        **options: The other arguments of `GraphScheduleEnv`, such as `split`, `task`, `evaluate`,
            `objective`, `max_ops` and `hardware`, and hardware keywords such as `devices`,
            `memory_limit`, `bandwidth` and `hosts`.

    Examples:
        >>> import gymnasium as gym
        >>> import numpy as np
        >>> import regal_env
        >>> env = gym.make("regal/GraphProposal-v0", budget=200, memory_limit=None)
        >>> observation, info = env.reset(seed=0)
        >>> uniform = np.resize([23, 15], env.action_space.shape)
        >>> observation, reward, terminated, truncated, info = env.step(uniform)
        >>> terminated, info["evaluations"]
        (True, 200)
    """

    family = GraphProblem.family
    space_arguments = (*GraphScheduleEnv.space_arguments, "levels", "budget")
    optional_arguments = GraphScheduleEnv.optional_arguments

    def __init__(
        self,
        graphs: GraphsArgument = DEFAULT_GRAPHS,
        *,
        budget: int = 5000,
        levels: int = LEVELS,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        check_keywords(GraphScheduleEnv.__init__, options)
        check_options("regal/GraphProposal-v0", GraphScheduleEnv, options)
        inner = GraphScheduleEnv(graphs, render_mode=render_mode, **options)
        self._initialize(inner, budget, levels, None)

    def _initialize(
        self, inner: GraphScheduleEnv, budget: int, levels: int, shared: Evaluator[Plan] | None
    ) -> None:
        """Set up the spaces. `inner` samples the problems and writes their observations."""
        self.numeric_info, self.render_mode = inner.numeric_info, inner.render_mode
        self.lock, self._shared_evaluator = inner.lock, shared
        self.budget = whole_number("budget", budget)
        self.levels = whole_number("levels", levels, minimum=2, maximum=_MAX_LEVELS)
        self._inner, self.observation = inner, inner.observation
        self.max_ops, self.max_tensors, self.max_edges = inner.capacity
        self.num_devices, self.hardware_features = inner.num_devices, inner.hardware_features
        assert isinstance(inner.observation_space, spaces.Dict)
        boxes = {k: box for k, box in inner.observation_space.items() if k not in _OMITTED_KEYS}
        self._keys = tuple(boxes)
        boxes["op_survey"] = features(self.max_ops, self.num_devices + 1, high=1.0)
        self.observation_space = spaces.Dict(boxes)
        self._num_choices = self.max_ops * (self.num_devices + 2) * 2
        self.action_space = spaces.MultiDiscrete(np.full(self._num_choices, self.levels))
        self._brkga_scores: dict[tuple[Hashable, int], float] = {}
        self._evaluator: Evaluator[Plan] | None = None
        self._best: Outcome[Plan] | None = None

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """Create an environment for an evaluator's problem, whose episodes spend its budget.

        There is no unguided baseline run, so the reward is minus the evaluator's best score so far.

        Args:
            evaluator: The evaluator of a graph problem.
            **options: Arguments of the environment. An episode spends `budget` evaluations, or all
                that remain if they are fewer. The default is the evaluator's whole budget. The
                evaluator's time limit also ends an episode.

        Returns:
            The environment.
        """
        budget, levels = options.pop("budget", evaluator.budget), options.pop("levels", LEVELS)
        env = cls.__new__(cls)  # `__init__` would create a second GraphScheduleEnv.
        env._initialize(
            GraphScheduleEnv.from_evaluator(evaluator, **options), budget, levels, evaluator
        )
        return env

    @property
    def problem(self) -> GraphProblem:
        """The current episode's problem."""
        return self._inner.problem

    @property
    def last_plan(self) -> Plan | None:
        """The plan of the episode that ended most recently."""
        return self._inner.last_plan

    @property
    def problem_source(self) -> ProblemSource:
        """The distribution of the next episode's problem."""
        return self._inner.problem_source

    @property
    def evaluation_pass(self) -> EvaluationPass | None:  # type: ignore[override]
        """The progress through the split, or None unless `evaluate` is set."""
        return self._inner.evaluation_pass

    def _assign(self, name: str, value: Any) -> None:
        with self.lock:
            self._inner._assign(name, value)
            self._brkga_scores = {}

    def _construction_settings(self) -> set[str]:
        return self._inner._construction_settings() | {"copy"}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Sample a graph, and run the short, unguided search that `op_survey` summarises.

        Args:
            seed: The seed of the environment's random number generator.
            options: `{"graph": ...}` selects the graph, by an index, a name, a file or a `Graph`.

        Returns:
            The first observation and `info`.
        """
        with self.lock:
            super().reset(seed=seed)
            self._inner.np_random, self._evaluator, self._best = self.np_random, None, None
            if self.evaluation_pass and seed is not None:
                self.evaluation_pass.restart()
            observation, info = self._inner.reset(options=options)
            evaluator = self._shared_evaluator or Evaluator(self.problem, self.budget)
            self._spent_at_reset = evaluator.spent
            summary = np.zeros((self.max_ops, self.num_devices + 1), np.float32)
            if not self.evaluation_finished:
                budget = min(self.budget, evaluator.evaluations_left)
                elites = survey(evaluator, self.np_random, budget)
                summary[: len(elites)] = elites
            self._observation = {key: observation[key] for key in self._keys}
            self._observation["op_survey"] = summary
            self._evaluator = evaluator
            if self.numeric_info:
                info = self._numeric_info(NO_RESULT, evaluator.spent - self._spent_at_reset, 0.0)
            return self._observe(), self._with_evaluation_info(info)

    def _with_evaluation_info(self, info: dict[str, Any]) -> dict[str, Any]:
        if self.evaluation_pass is None:
            return info
        return info | self._evaluation_info(self._inner.graph_index)

    def _numeric_info(self, result: dict[str, Any], spent: int, baseline: float) -> dict[str, Any]:
        known = problem_info(self.problem, self._inner.graph_index)
        return known | result | {"evaluations": int(spent), "brkga_score": float(baseline)}

    def _observe(self) -> Observation:
        return {name: array.copy() for name, array in self._observation.items()}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Run the guided search, which ends the episode.

        Args:
            action: The two levels of each key's distribution, as a flat integer array.

        Returns:
            The observation, the reward, `terminated` (True), `truncated` (False) and `info`.

        Raises:
            InputError: If the action isn't in the action space.
            ResetNeeded: If no episode is running.
        """
        with self.lock:
            evaluator = self._evaluator
            if evaluator is None:
                raise gym.error.ResetNeeded("an episode is one step: call reset()")
            if self.evaluation_finished:
                self._require_other_environments()
                info = self._numeric_info(NO_RESULT, 0, 0.0) if self.numeric_info else {}
                return self._observe(), 0.0, False, False, self._with_evaluation_info(info)
            sampler = KeySampler(self.problem.tables, self._check_action(action), self.levels)
            evaluator.require_budget()
            left = self.budget - (evaluator.spent - self._spent_at_reset)
            left, config = (
                min(left, evaluator.evaluations_left),
                BrkgaConfig.for_budget(self.budget),
            )
            with suppress(SearchOver):  # A time limit can end the search within a generation.
                evolve(evaluator, self.np_random, config, sampler, left, time_share=1.0)
            best, spent = evaluator.best, evaluator.spent - self._spent_at_reset
            assert best
            self._evaluator, self._best, self._inner.last_plan = None, best, best.solution
            baseline = 0.0 if self._shared_evaluator else self._brkga_score()
            reward = -best.score / (1.0 if self._shared_evaluator else baseline)
            info = result_info(best, self.numeric_info)
            if self.numeric_info:
                info = self._numeric_info(info, spent, baseline)
            else:
                info["evaluations"] = spent
                if not self._shared_evaluator:
                    info["brkga_score"] = baseline
            return self._observe(), reward, True, False, self._with_evaluation_info(info)

    def _check_action(self, action: Any) -> Ints:
        chosen = np.asarray(action).copy()  # No other thread can change a copy after the check.
        fits = chosen.shape == (self._num_choices,) and chosen.dtype.kind in "biuf"
        if not (fits and ((chosen >= 0) & (chosen < self.levels) & (chosen % 1 == 0)).all()):
            raise InputError(
                f"the action isn't in the action space: it must be {self._num_choices} integers, "
                f"from 0 to {self.levels - 1}"
            )
        return chosen.astype(np.int64)

    def _brkga_score(self) -> float:
        """Return unguided BRKGA's score, which is cached because it costs a whole episode."""
        key, problem = self._inner._problem_key, self.problem
        if (key, self.budget) in self._brkga_scores:
            return self._brkga_scores[key, self.budget]
        baseline, config = Evaluator(problem, self.budget), BrkgaConfig.for_budget(self.budget)
        evolve(baseline, np.random.default_rng(0), config, problem.sample_keys, self.budget)
        if key is not None:
            self._brkga_scores[key, self.budget] = baseline.trace[-1].score
        return baseline.trace[-1].score

    def _plot(self) -> Any:
        """Plot the episode's best plan. Before the step, the devices are empty."""
        from regal_env.graph.viz.plot import plot_steps

        if self._best:
            return plot_steps(self.problem, self.problem.steps_of(self._best.solution))
        return plot_steps(self.problem, Steps(*np.empty((2, 0), dtype=np.int64)))
