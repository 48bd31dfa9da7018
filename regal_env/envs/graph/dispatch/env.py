"""The environment `regal/GraphDispatch-v0`, in which each action picks a candidate step."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env._jit.arrays import Bools
from regal_env.core.errors import InputError, unknown_name
from regal_env.core.evaluator import Evaluator
from regal_env.core.registry import keyword_options
from regal_env.envs.arguments import check_keywords
from regal_env.envs.graph.dispatch import layout
from regal_env.envs.graph.dispatch.arrays import Indices
from regal_env.envs.graph.dispatch.batch import DispatchBatch, Observation, ObservationArrays
from regal_env.envs.graph.dispatch.cache import InstanceCache
from regal_env.envs.graph.dispatch.instances import Instance
from regal_env.envs.graph.dispatch.member import DispatchMember
from regal_env.envs.graph.dispatch.replay import actions_for
from regal_env.envs.graph.dispatch.state import DispatchState
from regal_env.envs.graph.dispatch.structure import GraphStructure, structure_of
from regal_env.envs.graph.evaluation_pass import Evaluate, EvaluationPass
from regal_env.envs.graph.problem_source import (
    SOURCE_ATTRIBUTES,
    DefaultGraphs,
    GraphsArgument,
    HardwareArgument,
    ProblemSource,
    TaskArgument,
)
from regal_env.graph.constraints import Groups, Pins, reusable
from regal_env.graph.hardware import shows_hardware_keywords
from regal_env.graph.objective import Objective
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem

_DEFAULT_GRAPHS = DefaultGraphs("models-v2")
_REWARDS = ("log-score", "score")
_ONLY_THE_EVALUATORS = "an evaluator's environment can only use the evaluator's problem"


class GraphDispatchEnv(DispatchMember):
    """Build a plan by choosing among a few candidate steps, each described by a row of features.

    This class implements `regal/GraphDispatch-v0`. Its spaces are the same for every graph and
    all hardware, and so is the time of a step for every size of graph.

    ## Action space

    `Discrete(24)`. Each of the actions 0 to 21 takes the candidate in that row of the observation.

    - A *run* runs a ready op on a device. First it places there any weight or input of the op that
      has no device yet, and sends the inputs that are missing.
    - A *send* sends a tensor to a device before an op needs it there.
    - A *placement* puts a weight or an input on a device before an op needs it.

    Action 22, `NEXT_PAGE`, shows further ops and tensors, and action 23, `OTHER_DEVICES`, shows the
    same ones with further devices. Neither changes the plan, and every legal step is on some page.
    On a first page, action 0 runs the ready op of the highest priority on its best device. An
    illegal action is replaced by its remainder modulo the number of candidates.

    ## Observation space

    | Key | Shape | Content |
    |---|---|---|
    | `candidates` | `(24, 32)` | A row for each action, with the columns `CANDIDATE_FEATURES` |
    | `globals` | `(16,)` | The entries `GLOBAL_FEATURES` |
    | `action_mask` | `(24,)` | 1 for each legal action. The other rows of `candidates` are 0 |
    | `indices` | `(24, 3)` | Only with `indices=True`: the result of `candidate_indices()` |

    Features are free of units, and lie between -8 and 8. The manual's page on GraphDispatch defines
    each of them.

    ## Rewards

    An episode's rewards sum to minus the natural logarithm of the plan's score or, with
    `reward="score"`, to minus the score. Each step earns the change in an estimate of that sum, and
    the last step corrects the estimate's error. The estimate includes the share of the ops that
    remain, so the first step earns about -1, and the runs earn that back.

    ## Starting state

    Each reset samples one of `graphs`. `options={"graph": ...}` selects a graph instead, by an
    index, a name, a file or a `Graph`.

    ## Episode end

    The episode terminates when every op has run, and is never truncated.

    ## Info

    Every reset and step has the same numeric entries: `graph_index` (-1 for a graph that isn't from
    `graphs`), `memory_limit` (the lowest, or infinity), `lower_bound`, `action` (the one taken, or
    -1 at a reset) and `action_replaced`, and also `cost`, `score`, `feasible`, `runtime` and
    `peak_memory`, which are 0 until the last step.

    Args:
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, a list of
            these, or a sampler `(rng) -> Graph`.
        split: `"train"`, `"validation"` or `"test"`, for a task or a suite that has splits.
        task: A `Task` or its name, which sets the graphs and the distribution of hardware.
        evaluate: Whether to run each graph exactly once, in order.
        objective: `"runtime"` or `"peak_memory"`.
        hardware: A `Hardware`, a mapping of its keywords, a `.toml` or `.json` file of them, or a
            sampler `(rng, graph) -> hardware`. Individual hardware keywords override it.
        pins: The devices that particular ops must run on, as in `GraphProblem`.
        groups: Lists of ops that must share a device, as in `GraphProblem`.
        reward: `"log-score"` or `"score"`.
        indices: Whether the observation has the key `indices`, for graph networks.
        cache: The approximate memory for caching graphs between episodes, in bytes or with a unit.
        info: Accepted for compatibility with the other environments. `info` is always numeric.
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

    Attributes:
        problem: The current episode's `GraphProblem`.
        last_plan: The plan of the episode that ended most recently, or None.

    Examples:
        >>> import math
        >>> import gymnasium as gym
        >>> import regal_env
        >>> env = gym.make("regal/GraphDispatch-v0", memory_limit=None)
        >>> observation, info = env.reset(seed=0)
        >>> terminated, total = False, 0.0
        >>> while not terminated:
        ...     observation, reward, terminated, truncated, info = env.step(0)
        ...     total += reward
        >>> math.isclose(total, -math.log(info["score"]), abs_tol=1e-9)
        True
    """

    family = GraphProblem.family
    space_arguments = ("indices",)
    """The arguments, each also an attribute, that determine the spaces."""
    CANDIDATE_FEATURES, GLOBAL_FEATURES = layout.CANDIDATE_FEATURES, layout.GLOBAL_FEATURES
    NEXT_PAGE, OTHER_DEVICES = layout.NEXT_PAGE, layout.OTHER_DEVICES

    @partial(shows_hardware_keywords, memory_limit="auto", latency=None)
    def __init__(
        self,
        graphs: GraphsArgument = _DEFAULT_GRAPHS,
        *,
        split: str = "train",
        task: TaskArgument = None,
        evaluate: Evaluate = False,
        objective: str | Objective = "runtime",
        hardware: HardwareArgument = None,
        pins: Pins = None,
        groups: Groups = None,
        reward: str = "log-score",
        indices: bool = False,
        cache: float | str = "512MiB",
        info: str = "numeric",
        render_mode: str | None = None,
        **keywords: Any,
    ) -> None:
        check_keywords(GraphDispatchEnv.__init__, keywords)
        super().__init__(info, render_mode)
        if reward not in _REWARDS:
            raise unknown_name("reward", reward, _REWARDS)
        if not isinstance(indices, bool | np.bool_):
            raise InputError(f"indices is true or false, not {indices!r}")
        self.numeric_info, self.indices = True, bool(indices)
        self._has_indices = self.indices
        self._cache = InstanceCache(cache, log_rewards=reward == "log-score")
        self._source = ProblemSource(
            graphs,
            split=split,
            task=task,
            hardware=hardware,
            keywords=keywords,
            options={"objective": objective, "pins": pins, "groups": reusable(groups)},
            evaluate=evaluate,
            default_graphs=str(_DEFAULT_GRAPHS),
        )
        self._source.examples()
        self.evaluation_pass = EvaluationPass.from_argument(evaluate)
        self.action_space = spaces.Discrete(layout.NUM_CANDIDATES)
        self.observation_space = _observation_space(self.indices)
        self._evaluator: Evaluator[Plan] | None = None
        self._evaluation: int | None = None  # The evaluator's number for this episode.
        self._join(DispatchBatch(1), 0, None)

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """Create an environment for an evaluator's problem, whose episodes spend its budget.

        Each episode costs one evaluation, which is charged at its first step.

        Args:
            evaluator: The evaluator of a graph problem.
            **options: Arguments of the environment that don't describe the problem.

        Returns:
            The environment.
        """
        problem = evaluator.problem
        assert isinstance(problem, GraphProblem)
        options["objective"] = problem.objective_definition
        env = cls(problem.graph, hardware=problem.hardware, **options)
        env._evaluator = evaluator
        return env

    @property
    def problem_source(self) -> ProblemSource:
        """The distribution of the next episode's problem."""
        return self._source

    def _assign(self, name: str, value: Any) -> None:
        self.assign_all([self], name, [value])

    @staticmethod
    def assign_all(envs: Sequence["GraphDispatchEnv"], name: str, values: Sequence[Any]) -> None:
        """Assign to several environments. If any value is invalid, none of them changes.

        Args:
            envs: The environments.
            name: `"graphs"`, `"hardware"` or `"task"`.
            values: The new value for each environment.
        """
        sources: dict[tuple[int, int], ProblemSource] = {}
        keys = [(id(env._source), id(value)) for env, value in zip(envs, values, strict=True)]
        for env, value, key in zip(envs, values, keys, strict=True):
            if env._evaluator:
                raise InputError(_ONLY_THE_EVALUATORS)
            if key not in sources:
                sources[key] = env._source.replace(name, value)
                sources[key].examples()
        for env, key in zip(envs, keys, strict=True):
            with env.lock:
                if sources[key].suite is not env._source.suite:
                    env._set_graph_index(None)
                env._source = sources[key]
                if env.evaluation_pass:
                    env.evaluation_pass.restart()

    def _construction_settings(self) -> set[str]:
        names = set(keyword_options(GraphDispatchEnv.__init__, skip=1))
        return names - {*SOURCE_ATTRIBUTES, "render_mode"}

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
            self._start_episode(seed, options)
            return self._observe(), self._info(-1, False)

    def _start_episode(self, seed: int | None, options: dict[str, Any] | None) -> None:
        super().reset(seed=seed)
        choice, evaluation = self._choose_graph(seed, options), self.evaluation_pass
        # An environment that has finished its evaluation shows the first graph, and is idle.
        is_idle = evaluation is not None and choice is None
        draw = self._source.draw(self.np_random, 0 if is_idle else choice)
        if self._evaluator:
            if draw.index is None:
                raise InputError(_ONLY_THE_EVALUATORS)
            problem: Any = self._evaluator.problem
            instance = self._instance or Instance.of(problem, self._cache.log_rewards)
            self._load(instance, lambda: problem)
        else:
            self._load(self._cache.instance(draw), draw.problem)
        self._set_graph_index(None if is_idle else draw.index)
        self._evaluation, self._batch.elapsed[self._position] = None, 0
        if evaluation:
            evaluation.advance(self._graph_index)
            self._batch.ended[self._position] |= is_idle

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
            self._current()
            batch, position = self._batch, self._position
            if is_idle := batch.ended.item(position):
                if not self.evaluation_finished:
                    raise gym.error.ResetNeeded("the episode has ended: call reset()")
                self._require_other_environments()
            chosen = int(action) if _is_integer(action) else -1
            if not 0 <= chosen < layout.NUM_CANDIDATES:
                raise InputError(f"the action {action!r} isn't in {self.action_space}")
            if self._evaluator and self._evaluation is None:
                self._evaluation = self._evaluator.begin_episode()
            batch.actions[position], out = chosen, ObservationArrays.new(1)
            batch.step(position, position + 1, out, 0)
            if ended := batch.ended.item(position) and not is_idle:
                self._finish_episode()
                if self._evaluator and self.last_plan:
                    self._evaluator.end_episode(self.last_plan, self._evaluation)
            taken, reward = batch.actions.item(position), batch.rewards.item(position)
            return self._observe(out), reward, ended, False, self._info(taken, taken != chosen)

    def _observe(self, written: ObservationArrays | None = None) -> Observation:
        if written is None:
            written = ObservationArrays.new(1)
            self._batch.observe(self._position, self._position + 1, written, 0)
        observation = {key: array[0] for key, array in written.by_key().items()}
        if self._has_indices:
            observation["indices"] = self.candidate_indices()
        return observation

    def _info(self, action: int, is_replaced: bool) -> dict[str, Any]:
        info = {key: column.item(self._position) for key, column in self._batch.info.items()}
        info["action"], info["action_replaced"] = action, is_replaced
        return info | self._evaluation_info(self._graph_index) if self.evaluation_pass else info

    def action_masks(self) -> Bools:
        """Return which actions are legal now, in the form that MaskablePPO expects.

        Returns:
            A boolean for each action. Once the episode has ended, all are False.
        """
        with self.lock:
            self._current()
            mask: Bools = self._batch.masks(self._position, self._position + 1)[0]
        return mask

    def candidate_indices(self) -> Indices:
        """Return what each action's candidate is about.

        Returns:
            `[action, 3]` The op, the tensor and the device, or -1 where there is none. A run has no
                tensor, and the op of a send or a placement is the tensor's producer. Ops and
                tensors are positions in `Graph.ops` and `Graph.tensors`.
        """
        with self.lock:
            self._current()
            indices: Indices = self._batch.indices(self._position, self._position + 1)[0]
        return indices

    def graph_structure(self) -> GraphStructure:
        """Describe the current graph and hardware, which don't change during the episode.

        Returns:
            New arrays for a graph network, which `candidate_indices()` refers to.
        """
        with self.lock:
            return structure_of(self._current()[0], self.problem)

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """Convert a plan for the current problem to actions, for imitation learning.

        The actions keep the plan's placement and the order of the steps on every device and link,
        so their plan is at least as fast and needs no more memory. Any send that no op needs is
        left out first.

        Args:
            plan: A valid plan.

        Returns:
            The actions that follow the plan from the start of an episode.

        Raises:
            InputError: If the plan is invalid, or recomputes.
        """
        with self.lock:
            instance, problem = self._current()[0], self.problem
        steps = problem.steps_of(plan)
        if problem.recompute and plan.recomputes:
            raise InputError("GraphDispatch's actions can't express a plan that recomputes")
        return actions_for(instance, problem.tables, steps)

    def set_state(self, state: DispatchState) -> Observation:
        """Restore a snapshot, by validating its steps and taking them again.

        In an evaluator's environment, continuing from a snapshot is charged as a new episode.

        Args:
            state: A result of `get_state`, from any GraphDispatch environment.

        Returns:
            The observation at the time of the snapshot.

        Raises:
            InputError: If the snapshot has an illegal step.
        """
        if not isinstance(state, DispatchState):
            raise InputError(f"set_state takes a result of get_state, not a {type(state).__name__}")
        if self._evaluator and state.problem is not self._evaluator.problem:
            raise InputError(_ONLY_THE_EVALUATORS)
        self._source.check_objective(state.problem)
        with self.lock:
            instance = self._instance
            if instance is None or state.problem is not self._problem:
                instance = Instance.of(state.problem, self._cache.log_rewards)
                self._graph_index = None
            self._evaluation = None
            self._restore(instance, state)
            self._problem = state.problem
            if self.evaluation_pass:
                self.evaluation_pass.finished = False
            return self._observe()


def _observation_space(with_indices: bool) -> spaces.Dict:
    actions, high = layout.NUM_CANDIDATES, layout.MAX_FEATURE
    by_key: dict[str, gym.Space[Any]] = {
        "action_mask": spaces.MultiBinary(actions),
        "candidates": spaces.Box(-high, high, (actions, len(layout.CANDIDATE_FEATURES))),
        "globals": spaces.Box(-high, high, (len(layout.GLOBAL_FEATURES),)),
    }
    if with_indices:
        by_key["indices"] = spaces.Box(-1, 2**31 - 2, (actions, 3), np.int32)
    return spaces.Dict(by_key)


def _is_integer(action: Any) -> bool:
    if type(action) in (int, np.int64):
        return True
    array = np.asarray(action)
    return not array.ndim and array.dtype.kind in "biuf" and float(array).is_integer()
