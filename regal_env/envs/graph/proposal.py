"""The environment `regal/GraphProposal-v0`, in which one action guides a genetic search."""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env._jit.arrays import Ints
from regal_env.core.errors import InputError, whole_number
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Outcome
from regal_env.core.registry import check_options
from regal_env.envs.arguments import check_keywords, warn_of_ignored_attribute
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.info import NO_RESULT, numeric_problem, numeric_result, plan_info
from regal_env.envs.graph.schedule import GraphScheduleEnv
from regal_env.envs.graph.spaces import features
from regal_env.envs.rendering import METADATA, to_rgb_array
from regal_env.graph.decoding.brkga import Generation, evolve
from regal_env.graph.decoding.proposal import LEVELS, KeySampler, survey
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.steps import Steps
from regal_env.graph.suites import Suite, synthetic
from regal_env.graph.suites.sources import Graphs

_OMITTED_KEYS = ("action_mask", "op_devices", "tensor_devices")
_MAX_LEVELS = 1000


class GraphProposalEnv(gym.Env[Any, Any]):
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

    The first observation of `GraphScheduleEnv`, without `action_mask`, `op_devices` and
    `tensor_devices`. It adds `op_survey`, of the shape `(max_ops, devices + 1)`, which summarises
    the elites of a short, unguided BRKGA run: the fraction of them that put the op on each device,
    and the op's mean relative position in their plans.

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
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, or a list of
            these.
        budget: The number of plans that an episode evaluates.
        levels: The number of values that each entry of the action can take.
        render_mode: `"rgb_array"` to plot the episode's best plan, or None.
        **options: The other arguments of `GraphScheduleEnv`, such as `split`, `objective`,
            `max_ops` and `hardware`, and the hardware keywords `devices`, `memory_limit`,
            `bandwidth`, `latency`, `transfers` and `speeds`.

    Example:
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
        check_keywords(GraphScheduleEnv.__init__, options)
        check_options("regal/GraphProposal-v0", GraphScheduleEnv, options)
        schedule_env = GraphScheduleEnv(graphs, render_mode=render_mode, **options)
        self._initialize(schedule_env, budget, levels, None)

    def _initialize(
        self,
        schedule_env: GraphScheduleEnv,
        budget: int,
        levels: int,
        shared: Evaluator[Plan] | None,
    ) -> None:
        """Set up the spaces. `schedule_env` samples the problems and writes their observations."""
        self.render_mode, self._shared_evaluator = schedule_env.render_mode, shared
        self.budget = whole_number("budget", budget)
        self.levels = whole_number("levels", levels, minimum=2, maximum=_MAX_LEVELS)
        self._schedule_env, self.observation = schedule_env, schedule_env.observation
        self.max_ops, self.max_tensors, self.max_edges = schedule_env.capacity
        self.num_devices = schedule_env.num_devices
        assert isinstance(schedule_env.observation_space, spaces.Dict)
        boxes = {
            k: box for k, box in schedule_env.observation_space.items() if k not in _OMITTED_KEYS
        }
        self._keys = tuple(boxes)
        boxes["op_survey"] = features(self.max_ops, self.num_devices + 1, high=1.0)
        self.observation_space = spaces.Dict(boxes)
        self._num_choices = self.max_ops * (self.num_devices + 2) * 2
        self.action_space = spaces.MultiDiscrete(np.full(self._num_choices, self.levels))
        self._brkga_scores: dict[tuple[int | None, int], float] = {}
        self._evaluator: Evaluator[Plan] | None = None
        self._best: Outcome[Plan] | None = None

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """Create an environment for an evaluator's problem, whose episodes spend its budget.

        There is no unguided baseline run, so the reward is minus the evaluator's best score so far.

        Args:
            evaluator: The evaluator of a graph problem.
            **options: Arguments of the environment. An episode spends `budget` evaluations, or all
                that remain if they are fewer. The default is the evaluator's whole budget.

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
        return self._schedule_env.problem

    @property
    def last_plan(self) -> Plan | None:
        """The plan of the episode that ended most recently."""
        return self._schedule_env.last_plan

    @property
    def graphs(self) -> Suite:
        """The graphs that resets sample from. New ones can be assigned if they fit the spaces."""
        return self._schedule_env.graphs

    @graphs.setter
    def graphs(self, graphs: Graphs) -> None:
        with self._schedule_env.lock:
            self._schedule_env.graphs, self._brkga_scores = graphs, {}

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute, and warn if it is a setting that is read only at construction.

        Args:
            name: The attribute's name.
            value: Its new value.
            force: Whether to create the attribute if it doesn't exist.

        Returns:
            Whether the attribute was set.
        """
        if self._schedule_env.is_construction_setting(name) or name == "copy":
            warn_of_ignored_attribute(name)
        return super().set_wrapper_attr(name, value, force=force)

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
        with self._schedule_env.lock:
            super().reset(seed=seed)
            self._schedule_env.np_random, self._evaluator, self._best = self.np_random, None, None
            observation, info = self._schedule_env.reset(options=options)
            evaluator = self._shared_evaluator or Evaluator(self.problem, self.budget)
            self._spent_at_reset = evaluator.spent
            self._observation = {name: observation[name] for name in self._keys}
            self._observation["op_survey"] = np.zeros(
                (self.max_ops, self.num_devices + 1), np.float32
            )
            elites = survey(evaluator, self.np_random, min(self.budget, evaluator.remaining))
            self._observation["op_survey"][: len(elites)] = elites
            self._evaluator = evaluator
            if self._schedule_env.numeric_info:
                info = self._numeric_info(NO_RESULT, evaluator.spent - self._spent_at_reset, 0.0)
            return self._observe(), info

    def _numeric_info(self, result: dict[str, Any], spent: int, baseline: float) -> dict[str, Any]:
        known = numeric_problem(self.problem, self._schedule_env.graph_index)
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
        with self._schedule_env.lock:
            evaluator = self._evaluator
            if evaluator is None:
                raise gym.error.ResetNeeded("an episode is one step: call reset()")
            sampler = KeySampler(self.problem.tables, self._check_action(action), self.levels)
            evaluator.require_budget()
            left = min(self.budget - (evaluator.spent - self._spent_at_reset), evaluator.remaining)
            evolve(evaluator, self.np_random, Generation.for_budget(self.budget), sampler, left)
            best, spent = evaluator.best, evaluator.spent - self._spent_at_reset
            assert best
            self._evaluator, self._best, self._schedule_env.last_plan = None, best, best.solution
            info = plan_info(best) | {"evaluations": spent}
            if not self._shared_evaluator:
                info["brkga_score"] = self._brkga_score()
            reward = -best.score / info.get("brkga_score", 1.0)
            if self._schedule_env.numeric_info:
                info = self._numeric_info(numeric_result(best), spent, info.get("brkga_score", 0))
            return self._observe(), reward, True, False, info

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
        index, problem = self._schedule_env.graph_index, self.problem
        if (index, self.budget) in self._brkga_scores:
            return self._brkga_scores[index, self.budget]
        baseline, generation = Evaluator(problem, self.budget), Generation.for_budget(self.budget)
        evolve(baseline, np.random.default_rng(0), generation, problem.sample_keys, self.budget)
        if index is not None:
            self._brkga_scores[index, self.budget] = baseline.trace[-1].score
        return baseline.trace[-1].score

    def render(self) -> Any:
        """Plot the episode's best plan. Before the step, the plot shows empty devices.

        Returns:
            An RGB array, or None if `render_mode` is None.
        """
        if self.render_mode is None:
            return None
        from regal_env.graph.viz.plot import plot_steps

        with self._schedule_env.lock:
            steps = Steps(*np.empty((2, 0), dtype=np.int64))
            if self._best:
                steps = self.problem.steps_of(self._best.solution)
            return to_rgb_array(plot_steps(self.problem, steps))
