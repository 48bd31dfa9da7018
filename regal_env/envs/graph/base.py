"""The base class of the step-by-step graph environments: graphs, episodes and saved states."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env._jit.arrays import Bools
from regal_env.core.errors import InputError, unknown_name
from regal_env.core.evaluator import Evaluator
from regal_env.core.registry import keyword_options
from regal_env.envs.arguments import check_keywords
from regal_env.envs.graph.batch_member import BatchMember
from regal_env.envs.graph.context import Observation
from regal_env.envs.graph.evaluation_pass import Evaluate, EvaluationPass
from regal_env.envs.graph.info import (
    NO_ACTION,
    NO_RESULT,
    NO_THROUGHPUT_RESULT,
    problem_info,
    result_info,
)
from regal_env.envs.graph.problem_cache import ProblemCache
from regal_env.envs.graph.problem_source import (
    DEFAULT_GRAPHS,
    SOURCE_ATTRIBUTES,
    GraphsArgument,
    HardwareArgument,
    ProblemSource,
    TaskArgument,
)
from regal_env.envs.graph.spaces import Spaces, observation_spaces
from regal_env.envs.graph.state import GraphState
from regal_env.envs.graph.step_batch import StepArrays, simulate_episode
from regal_env.graph.constraints import Groups, Pins, reusable
from regal_env.graph.hardware import shows_hardware_keywords
from regal_env.graph.objective import Objective
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.episode import copy_episode, new_episode, steps_taken
from regal_env.graph.sim.plan_steps import to_plan
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.suite import Size

_INTEGERS = (int, np.int64)


class GraphEnv(BatchMember):
    """The base class of the environments in which an episode builds one plan, step by step.

    The subclasses define the actions, and their docstrings describe the observations and rewards.
    Threads may share an environment, whose calls then run one at a time.

    Args:
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, a list of
            these, or a sampler `(rng) -> Graph`. With a task, it selects among the task's graphs.
        split: `"train"`, `"validation"`, `"test"` or, for `"synthetic-v1"`, `"test-unfiltered"`.
            It applies to a task, and to a suite or a folder that has splits.
        task: A `Task` or its name, which provides the graphs and the hardware of each.
        evaluate: Whether resets go through the graphs once, in order. `(i, n)` selects the share of
            environment `i` of `n`.
        objective: `"runtime"`, `"peak_memory"` or, for GraphPlacement, `"throughput"`.
        hardware: A `Hardware`, a mapping of its keywords, a `.toml` or `.json` file of them, or a
            sampler `(rng, graph) -> Hardware | mapping`. It overrides a suite's hardware and any
            `Graph.hardware`, and individual hardware keywords override it. A graph that has its own
            hardware gets none of the defaults below.
        pins: The devices that particular ops must run on, as in `GraphProblem`.
        groups: Lists of ops that must share a device, as in `GraphProblem`.
        max_ops: The number of ops that the spaces are padded to. By default, this and the next two
            are large enough for every synthetic graph and for all of `graphs`.
        max_tensors: The number of tensors that the spaces are padded to.
        max_edges: The number of edges that the spaces are padded to.
        observation: `"full"`, `"compact"` or, for GraphPlacement, `"local"`.
        hardware_features: Whether to observe per-device costs and links. By default they are
            observed if the first problems need them, or if `hardware` is a sampler.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        cache: The approximate memory for caching problems between episodes, in bytes or with a
            unit.
        info: `"full"`, or `"numeric"` for an `info` of numbers with the same keys at every step.
        render_mode: `"rgb_array"` to plot the plan so far, or None.
        **keywords: Any of the following hardware keywords, which `Hardware` describes in full.

    Keyword Args:
        devices (int | None): The number of devices. By default it is the number of speeds, memory
            limits or op costs if those are listed per device, and otherwise 2.
        memory_limit (Limits): Each device's memory, or None for no limit. The default is `"auto"`,
            the smaller peak of the two greedy plans.
        bandwidth (Bandwidths): Such as `"16GB/s"`, `"none"` for unlimited, or a `[source][target]`
            matrix. The default is the suite's.
        latency (Latencies | None): The fixed time of a send, or a matrix. The default is the
            suite's.
        transfers (str): `"blocking"` (the default), `"overlapped"`, `"queued"` or `"staged"`.
        speeds (Speeds): Each device's relative speed.
        hosts (Hosts): `"2x4"` for two hosts of four devices, or the number of devices on each host.
        network_bandwidth (float | str | None): The bandwidth between hosts.
        network_latency (float | str | None): The latency between hosts.
        cpus (int): How many of the devices, counting from the last, work in host memory.
    """

    family = GraphProblem.family
    space_arguments = ("max_ops", "max_tensors", "max_edges", "observation")
    """The arguments, each also an attribute, that determine the spaces for a given problem."""
    optional_arguments: ClassVar[tuple[str, ...]] = ("hardware_features",)
    """Further such arguments, which are None unless they override what the problem needs."""
    observations: ClassVar[tuple[str, ...]] = ("full", "compact")
    step_episodes: ClassVar[Callable[[StepArrays, int, int], None]]
    """The compiled function that steps a batch's environments from `first` up to `end`."""
    _is_ordered: ClassVar[bool] = False
    _state_class: ClassVar[type] = GraphState
    _objectives: ClassVar[tuple[str, ...]] = ("runtime", "peak_memory")
    _default_graphs: ClassVar[str] = synthetic.NAME
    _default_hardware: ClassVar[Mapping[str, Any]] = {"memory_limit": "auto"}
    _problem_options: Mapping[str, Any] = MappingProxyType({})
    """Further keywords of `GraphProblem`, which a subclass sets before it calls `__init__`."""

    @partial(shows_hardware_keywords, memory_limit="auto", latency=None)
    def __init__(
        self,
        graphs: GraphsArgument = DEFAULT_GRAPHS,
        *,
        split: str = "train",
        task: TaskArgument = None,
        evaluate: Evaluate = False,
        objective: str | Objective = "runtime",
        hardware: HardwareArgument = None,
        pins: Pins = None,
        groups: Groups = None,
        max_ops: int | None = None,
        max_tensors: int | None = None,
        max_edges: int | None = None,
        observation: str = "full",
        hardware_features: bool | None = None,
        copy: bool = True,
        cache: float | str = "64MiB",
        info: str = "full",
        render_mode: str | None = None,
        **keywords: Any,
    ) -> None:
        check_keywords(GraphEnv.__init__, keywords)
        super().__init__(info, render_mode)
        if observation not in self.observations:
            raise unknown_name("observation", observation, self.observations)
        self.observation, self.copy = observation, copy
        options = {"objective": objective, "pins": pins, "groups": reusable(groups)}
        source = ProblemSource(
            graphs,
            split=split,
            task=task,
            hardware=hardware,
            keywords=keywords,
            options={**options, **self._problem_options},
            evaluate=evaluate,
            default_graphs=self._default_graphs,
            default_hardware=self._default_hardware,
            objectives=self._objectives,
        )
        self.evaluation_pass = EvaluationPass.from_argument(evaluate)
        if hardware_features is None and source.hardware_sampler:
            hardware_features = True  # Any later sample may need them.
        self.hardware_features = hardware_features
        sizes = None if observation == "local" else (max_ops, max_tensors, max_edges)
        self._cache = ProblemCache(
            source,
            sizes,
            hardware_features=hardware_features,
            cache=cache,
            ordered=self._is_ordered,
        )
        self.capacity, self.num_devices = self._cache.layout.capacity, self._cache.layout.devices
        self._no_result = NO_THROUGHPUT_RESULT if self._cache.layout.with_loads else NO_RESULT
        self.max_ops, self.max_tensors, self.max_edges = self.capacity
        self._num_actions = self._count_actions()
        self.action_space = spaces.Discrete(self._num_actions)
        self.observation_space = spaces.Dict(self._observation_spaces())
        # Buffers are allocated from this, because a wrapper may edit `observation_space`.
        self._buffer_types = {
            name: (space.shape or (), space.dtype) for name, space in self.observation_space.items()
        }
        self._current = None
        self._graph_index: int | None = None
        self._problem_key: Hashable = None  # The key of the current problem's draw.
        self._evaluator: Evaluator[Plan] | None = None
        self._evaluation: int | None = None  # The evaluator's number for this episode.
        self.last_plan: Plan | None = None
        """The plan of the episode that ended most recently."""
        self._attach_own_batch(None)

    @property
    def problem_source(self) -> ProblemSource:
        """The distribution of the next episode's problem."""
        return self._cache.source

    def _assign(self, name: str, value: Any) -> None:
        self.assign_all([self], name, [value])

    @staticmethod
    def assign_all(envs: Sequence["GraphEnv"], name: str, values: Sequence[Any]) -> None:
        """Assign to several environments. If any value is invalid, none of them changes.

        Args:
            envs: Environments that share a lock. Those that share a cache, and get the same value,
                will still share one.
            name: `"graphs"`, `"hardware"` or `"task"`.
            values: The new value for each environment.
        """
        caches: dict[tuple[int, int], ProblemCache] = {}
        keys = [(id(env._cache), id(value)) for env, value in zip(envs, values, strict=True)]
        for env, value, key in zip(envs, values, keys, strict=True):
            if key not in caches:
                caches[key] = env._cache.replace(name, value)
        for env, key in zip(envs, keys, strict=True):
            with env.lock:
                if caches[key].source.suite is not env.problem_source.suite:
                    env._graph_index = None
                env._cache = caches[key]
                if env.evaluation_pass:
                    env.evaluation_pass.restart()

    def _construction_settings(self) -> set[str]:
        names = {*keyword_options(GraphEnv.__init__, skip=1), "num_devices", "capacity"}
        names.update(self._problem_options)
        return names - {*SOURCE_ATTRIBUTES, "copy", "render_mode"}

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """Create an environment for an evaluator's problem, whose episodes spend its budget.

        Each episode costs one evaluation, which is charged at its first step.

        Args:
            evaluator: The evaluator of a graph problem.
            **options: Arguments of the environment. By default the spaces have no padding.

        Returns:
            The environment.
        """
        problem = evaluator.problem
        assert isinstance(problem, GraphProblem)
        counts = zip(Size._fields, Size.of([problem.graph]), strict=True)
        # A space can't be empty, so each size is at least 1.
        options = {f"max_{name}": max(count, 1) for name, count in counts} | options
        options["objective"] = problem.objective_definition
        env = cls(problem.graph, hardware=problem.hardware, **options)
        env._cache.restrict_to(problem)
        env._evaluator = evaluator
        return env

    @abstractmethod
    def _count_actions(self) -> int: ...

    @abstractmethod
    def plan_to_actions(self, plan: Plan) -> list[int]:
        """Convert a plan for the current graph to actions, for imitation learning.

        Args:
            plan: A valid plan.

        Returns:
            The actions that follow the plan from the start of an episode.
        """

    def _step_function(self) -> Callable[[StepArrays, int, int], None]:
        return type(self).step_episodes

    def _observation_spaces(self) -> Spaces:
        return observation_spaces(self._cache.layout, self.observation, self._num_actions)

    def action_masks(self) -> Bools:
        """Return which actions are legal now, in the form that MaskablePPO expects.

        Returns:
            A boolean for each action. Once the episode has ended, all are False, except for action
                0 in GraphRecompute.
        """
        with self.lock:
            _ = self.problem
            return self._arrays["action_mask"].astype(np.bool_)

    def _observe(self) -> Observation:
        if self.copy:
            return {name: array.copy() for name, array in self._arrays.items()}
        return self._arrays.copy()

    @property
    def graph_index(self) -> int | None:
        """The position of the current graph in `graphs`, or None if it came from elsewhere."""
        return self._graph_index

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode on a graph that is sampled from `graphs`.

        Args:
            seed: The seed of the environment's random number generator.
            options: `{"graph": ...}` selects the graph, by an index, a name, a file or a `Graph`.

        Returns:
            The first observation and `info`.
        """
        with self.lock:
            info = self.start_episode(seed, options)
            return self._observe(), info

    def start_episode(self, seed: int | None, options: dict[str, Any] | None) -> dict[str, Any]:
        """Reset without copying the observation, as vector environments need.

        Args:
            seed: As in `reset`.
            options: As in `reset`.

        Returns:
            The first `info`.
        """
        with self.lock:
            super().reset(seed=seed)
            choice, evaluation = self._choose_graph(seed, options), self.evaluation_pass
            # An environment that has finished its evaluation shows the first graph, and is idle.
            is_idle = evaluation is not None and choice is None
            draw, cached = self._cache.choose(self.np_random, 0 if is_idle else choice)
            self._load_episode(cached)
            self._graph_index = index = None if is_idle else draw.index
            self._problem_key, self._evaluation = draw.key, None
            if evaluation:
                evaluation.advance(index)
                self._batch.ended[0] |= is_idle
            if self._elapsed is not None:
                self._elapsed[0] = 0
        problem = cached.problem
        if self.numeric_info:
            info = problem_info(problem, index) | NO_ACTION | self._no_result
        else:
            info = {
                "graph": "" if is_idle else problem.graph.name,
                "memory_limit": problem.memory_limit,
                "lower_bound": problem.lower_bound,
            }
        return info | self._evaluation_info(index) if evaluation else info

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Take one action. An action that is masked out is replaced by a legal one.

        Args:
            action: An integer in the action space.

        Returns:
            The observation, the reward, `terminated`, `truncated` (always False) and `info`.

        Raises:
            InputError: If the action isn't in the action space.
            ResetNeeded: If no episode is running.
        """
        with self.lock:
            batch = self._batch
            if is_idle := batch.ended.item():
                _ = self.problem
                if not self.evaluation_finished:
                    raise gym.error.ResetNeeded("the episode has ended: call reset()")
                self._require_other_environments()
            chosen = int(action) if type(action) in _INTEGERS or _is_integer(action) else -1
            if not 0 <= chosen < self._num_actions:
                raise InputError(f"the action {action!r} isn't in {self.action_space}")
            if self._evaluator and self._evaluation is None:
                self._evaluation = self._evaluator.begin_episode()
            batch.actions[0] = chosen
            self._step_function()(batch[:], 0, 1)
            taken, ended = batch.actions.item(), batch.ended.item() and not is_idle
            info: dict[str, Any] = {"action": taken, "action_replaced": taken != chosen}
            if self.numeric_info:
                info = problem_info(self.problem, self._graph_index) | info | self._no_result
            if self.evaluation_pass:
                info |= self._evaluation_info(self._graph_index)
            if ended:
                info |= self.finish_episode()
            return self._observe(), 0.0 if is_idle else batch.rewards.item(), ended, False, info

    def finish_episode(self) -> dict[str, Any]:
        """Evaluate the finished plan, and subtract its score from the last step's reward.

        `step` and the vector environments call this once, after an episode's last action.

        Returns:
            The `info` entries that describe the plan.
        """
        with self.lock:
            problem, state = self.problem, self._state.value
            if (episode := state.episode).num_run.item() < len(problem.tables.cost):
                raise InputError("the episode hasn't ended, so it has no plan to evaluate")
            steps = steps_taken(episode)
            if self._evaluator:
                plan = to_plan(problem.graph, problem.hardware, steps)
                outcome = self._evaluator.end_episode(plan, self._evaluation)
            elif problem.pipeline:
                outcome = problem.evaluate_steps(steps)
            else:
                runtime, simulation = simulate_episode(self._batch), state.simulation
                machine, starts = simulation.machine, simulation.times[::2]
                plan = to_plan(problem.graph, problem.hardware, steps, starts)
                peaks = (machine.most_held + machine.persistent).tolist()
                outcome = problem.outcome(plan, runtime, peaks)
            self._batch.rewards[0] -= outcome.score
            self.last_plan = outcome.solution
        return result_info(outcome, self.numeric_info)

    def get_state(self) -> GraphState:
        """Take a snapshot of the current episode, for tree search.

        Returns:
            A snapshot for `set_state`. It doesn't include the generator that samples graphs.
        """
        with self.lock:
            state = GraphState(self.problem, self._cache.layout, new_episode(self.problem.tables))
            copy_episode(self._state.value.episode, state.episode)
        return state

    def set_state(self, state: GraphState) -> Observation:
        """Restore a snapshot, by validating its steps and taking them again.

        In an evaluator's environment, continuing from a snapshot is charged as a new episode.

        Args:
            state: A result of `get_state`, from this environment or from one with the same spaces.

        Returns:
            The observation at the time of the snapshot.

        Raises:
            InputError: If the snapshot doesn't fit this environment, or has an illegal step.
        """
        if not isinstance(state, self._state_class):
            raise InputError(f"set_state takes a result of get_state, not a {type(state).__name__}")
        if self._evaluator and state.problem is not self._evaluator.problem:
            raise InputError("an evaluator's environment can only use the evaluator's problem")
        if state.layout != self._cache.layout:
            raise InputError("this state is from an environment with other spaces")
        with self.lock:
            cached, index = self._current, self._graph_index
            if cached is None or cached.problem is not state.problem:
                cached, index = self._cache.prepare(state.problem), None
            self._restore(cached, state.steps)
            self._graph_index, self._evaluation = index, None
            if self.evaluation_pass:
                self.evaluation_pass.finished = False
            return self._observe()

    def _plot(self) -> Any:
        from regal_env.graph.viz.plot import plot_steps

        return plot_steps(self.problem, steps_taken(self._state.value.episode))


def _is_integer(action: Any) -> bool:
    array = np.asarray(action)
    return not array.ndim and array.dtype.kind in "biuf" and float(array).is_integer()
