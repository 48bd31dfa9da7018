"""The class of `regal/GraphRecompute-v0`, in which each action evicts a tensor from memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from regal_env.core.errors import InputError
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Problem
from regal_env.envs.arguments import check_keywords
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.evaluation_pass import Evaluate
from regal_env.envs.graph.info import result_info
from regal_env.envs.graph.problem_cache import CachedProblem
from regal_env.envs.graph.problem_source import (
    DefaultGraphs,
    GraphsArgument,
    HardwareArgument,
    TaskArgument,
)
from regal_env.envs.graph.recompute.eviction import (
    ACTIONS,
    PENDING,
    RUNS,
    EvictionEpisode,
    EvictionProblem,
)
from regal_env.envs.graph.recompute.observation import EvictionBuffers, eviction_spaces
from regal_env.envs.graph.recompute.steps import EvictionArrays, load_episode, step_episodes
from regal_env.envs.graph.spaces import SpaceLayout, Spaces
from regal_env.graph.hardware import shows_hardware_keywords
from regal_env.graph.objective import Objective
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.plan_steps import to_plan
from regal_env.graph.sim.steps import Steps
from regal_env.graph.suites import training

_DEFAULT_GRAPHS = DefaultGraphs(training.NAME)
_DEFAULT_LIMIT = "50%"
_ONE_DEVICE = "GraphRecompute runs on one device, so it needs devices=1"
_FOR_RUNTIME = "GraphRecompute minimises the runtime under a limit, so it needs objective='runtime'"


@dataclass(frozen=True)
class RecomputeState:
    """A snapshot of a GraphRecompute episode, which `get_state` returns and `set_state` restores.

    Attributes:
        problem: The episode's problem.
        layout: The sizes of the spaces of the environment that it came from.
        steps: The evictions so far. Each `item` is a tensor's index, and each `device` is 0.
    """

    problem: GraphProblem
    layout: SpaceLayout
    steps: Steps


class GraphRecomputeEnv(GraphEnv):
    """Fit a graph into a memory limit by choosing which tensors to evict and recompute later.

    The ops run on one device, in the graph's order. When the next op doesn't fit in memory, the
    agent evicts a tensor. An evicted tensor is recomputed when an op needs it, after any of its own
    inputs that are no longer in memory, as in Dynamic Tensor Rematerialization. This class
    implements `regal/GraphRecompute-v0`.

    ## Action space

    `Discrete(max_tensors)`: the index of the tensor to evict. A tensor can be evicted if it takes
    memory, isn't a final output, isn't an input of an op that is in progress, and can be recomputed
    from the tensors in memory. A tensor that can't be recomputed, such as an input of the graph,
    stays in memory after its last use, and can be dropped whenever no pending op reads it.

    An illegal action is replaced by the next legal one, counting upwards and wrapping around. When
    there is nothing to decide, action 0 is the only legal one, and does nothing.

    ## Observation space

    A dict of arrays, padded with zeros. Sizes and costs are given as `log(1 + x / mean)`, where the
    mean is over the graph's recomputable tensors or ops.

    | Key | Shape | Content |
    |---|---|---|
    | `tensor_features` | `(max_tensors, 9)` | See below |
    | `state_features` | `(6,)` | Progress, memory, shortfall, peak, recursion depth, score so far |
    | `action_mask` | `(max_tensors,)` | 1 for each legal action |
    | `op_features` | `(max_ops, 6)` | Exists, cost, recomputable, position, pending, in progress |
    | `edges` | `(max_edges, 3)` | Producer, consumer, and tensor or -1 for a control edge |
    | `edge_mask` | `(max_edges,)` | 1 for each row of `edges` that isn't padding |

    The columns of `tensor_features` are: exists; is in memory; is evictable; is recomputable; size;
    the distance to its next use, as a fraction of the ops; the cost of recomputing it and its
    ancestors that aren't in memory; the part of that cost that earlier evictions haven't already
    caused; and the fraction of the shortfall that it would free. `observation="compact"` omits the
    last three keys.

    ## Rewards

    Each step earns minus the recomputation time that its eviction causes, divided by the time to
    run every op once. The first step also earns -1 for those first runs, and the last step includes
    any penalty for exceeding the limit, so an episode's rewards sum to minus the plan's score.

    ## Starting state

    Each reset samples one of `graphs`, unless `options={"graph": ...}` selects one, and runs its
    ops up to the first decision.

    ## Episode end

    The episode terminates when every op has run, and is never truncated. A graph that needs no
    eviction takes one step. An op that doesn't fit when nothing can be evicted runs anyway, over
    the limit. Evictions stop once they have caused 20 runs per op, or number 20 per tensor.

    ## Info

    The keys are those of `GraphScheduleEnv`. Unless `info="numeric"`, the last step also has
    `recomputed_ops` and `extra_compute`.

    Args:
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, a list of
            these, or a sampler `(rng) -> Graph`. With a task, it selects among the task's graphs.
        split: `"train"`, `"validation"` or `"test"`, for a task, a suite or a folder with splits.
        task: `"recompute"` or its `Task`, which provides the graphs and the hardware of each.
        evaluate: Whether resets go through the graphs once, in order. `(i, n)` selects the share of
            environment `i` of `n`.
        objective: `"runtime"`. Other objectives are refused.
        hardware: A `Hardware` of one device, a mapping or a file of its keywords, or a sampler
            `(rng, graph) -> Hardware | mapping`. It overrides any `Graph.hardware`, and individual
            hardware keywords override it.
        max_ops: The number of ops that the spaces are padded to. By default, this and the next two
            are large enough for every synthetic graph and for all of `graphs`.
        max_tensors: The number of tensors that the spaces are padded to.
        max_edges: The number of edges that the spaces are padded to.
        observation: `"full"` or `"compact"`.
        copy: If False, every observation is the same arrays, which the next step overwrites.
        cache: The approximate memory for caching problems between episodes, in bytes or with a
            unit.
        info: `"full"`, or `"numeric"` for an `info` of numbers with the same keys at every step.
        render_mode: `"rgb_array"` to plot the plan so far, or None.
        **keywords: Any of the following hardware keywords, which `Hardware` describes in full.

    Keyword Args:
        devices (int | None): The number of devices, which must be 1.
        memory_limit (Limits): The device's memory, or None for no limit. The default is `"50%"`.
            A percentage is resolved for each graph, as in `GraphProblem`.
        speeds (Speeds): The device's relative speed.
        bandwidth (Bandwidths): It has no effect, because nothing is sent.
        latency (Latencies | None): It has no effect either.
        transfers (str): It has no effect either.
        hosts (Hosts): It has no effect either.
        network_bandwidth (float | str | None): It has no effect either.
        network_latency (float | str | None): It has no effect either.
        cpus (int): It has no effect either.

    Attributes:
        problem: The current episode's `GraphProblem`, which has `recompute=True`.
        last_plan: The plan of the episode that ended most recently, or None.

    Examples:
        >>> import gymnasium as gym
        >>> from regal_env.toolkit.envs import greedy_eviction_action
        >>> env = gym.make("regal/GraphRecompute-v0")
        >>> observation, info = env.reset(seed=0)
        >>> terminated, total = False, 0.0
        >>> while not terminated:
        ...     action = greedy_eviction_action(observation)
        ...     observation, reward, terminated, truncated, info = env.step(action)
        ...     total += reward
        >>> info["feasible"], info["plan"].recomputes, abs(total + info["score"]) < 1e-9
        (True, True, True)
    """

    optional_arguments = ()
    step_episodes = step_episodes
    _state_class = RecomputeState
    _default_graphs = training.NAME
    _default_hardware: ClassVar[Mapping[str, Any]] = {"devices": 1, "memory_limit": _DEFAULT_LIMIT}

    @partial(shows_hardware_keywords, devices=1, memory_limit=_DEFAULT_LIMIT, latency=None)
    def __init__(
        self,
        graphs: GraphsArgument = _DEFAULT_GRAPHS,
        *,
        split: str = "train",
        task: TaskArgument = None,
        evaluate: Evaluate = False,
        objective: str | Objective = "runtime",
        hardware: HardwareArgument = None,
        max_ops: int | None = None,
        max_tensors: int | None = None,
        max_edges: int | None = None,
        observation: str = "full",
        copy: bool = True,
        cache: float | str = "64MiB",
        info: str = "full",
        render_mode: str | None = None,
        **keywords: Any,
    ) -> None:
        check_keywords(GraphRecomputeEnv.__init__, keywords)
        if getattr(objective, "name", objective) != "runtime":
            raise InputError(_FOR_RUNTIME)
        self._problem_options = {"recompute": True}
        super().__init__(
            graphs,
            split=split,
            task=task,
            evaluate=evaluate,
            objective=objective,
            hardware=hardware,
            max_ops=max_ops,
            max_tensors=max_tensors,
            max_edges=max_edges,
            observation=observation,
            hardware_features=False,
            copy=copy,
            cache=cache,
            info=info,
            render_mode=render_mode,
            **keywords,
        )
        if self.num_devices != 1:
            raise InputError(_ONE_DEVICE)

    @staticmethod
    def why_unsupported(problem: Problem[Any]) -> str | None:
        """Tell whether `make_env` can create this environment for a problem.

        Args:
            problem: Any problem.

        Returns:
            None if it can, and otherwise the reason.
        """
        if not (isinstance(problem, GraphProblem) and problem.recompute):
            return "GraphRecompute needs a graph problem with recompute=True"
        if problem.hardware.devices != 1:
            return _ONE_DEVICE
        return None if problem.objective == "runtime" else _FOR_RUNTIME

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """Create an environment for an evaluator's problem, whose episodes spend its budget.

        Each episode costs one evaluation, which is charged at its first step.

        Args:
            evaluator: The evaluator of a runtime problem with `recompute=True` and one device.
            **options: Arguments of the environment. By default the spaces have no padding.

        Returns:
            The environment.
        """
        if reason := cls.why_unsupported(evaluator.problem):
            raise InputError(reason)
        return super().from_evaluator(evaluator, **options)

    def _count_actions(self) -> int:
        return self.max_tensors

    def _observation_spaces(self) -> Spaces:
        return eviction_spaces(self.capacity, self.observation)

    def _allocate_state(self) -> None:
        episode = EvictionEpisode.new(self._cache.largest)
        self._state: Any = EvictionArrays(episode, EvictionBuffers(**self._arrays))

    def _load_episode(self, cached: CachedProblem, episode: Any = None) -> None:
        self._restore(cached, Steps(*np.empty((2, 0), dtype=np.int64)))

    def _restore(self, cached: CachedProblem, steps: Steps) -> None:
        actions, batch = np.array(steps.item, dtype=np.int64).ravel(), self._batch
        problem = EvictionProblem.from_problem(cached.problem)
        previous, history = self._current, self._steps_so_far()
        # If this is interrupted, no step may read freed arrays or a half-written episode.
        batch.ended[0], self._current = True, None
        self._static = problem  # This keeps the arrays alive while the batch has their addresses.
        if not load_episode(batch, problem, self._state, actions):
            if previous and history:
                self._restore(previous, history)
            raise InputError("this state's steps aren't legal for its problem")
        self._current = cached
        batch.ended[0] = len(actions) > 0 and not self._state.episode.counts[PENDING]

    def _attach(self, batch: Any, arrays: Any, index: int, steps: Steps | None) -> None:
        # The new arrays hold no episode until the steps have been replayed in them.
        cached, self._current = self._current, None
        super()._attach(batch, arrays, index, None)
        if cached and steps:
            self._restore(cached, steps)
        self._batch.ended[0] |= self.evaluation_finished

    def _steps_so_far(self) -> Steps | None:
        return None if self._current is None else self._history("actions", ACTIONS)

    def _history(self, name: str, counter: int) -> Steps:
        episode = self._state.episode
        items = getattr(episode, name)[: episode.counts[counter]].copy()
        return Steps(items, np.zeros_like(items))

    def finish_episode(self) -> dict[str, Any]:
        """Evaluate the finished plan, and subtract its score from the last step's reward.

        `step` and the vector environments call this once, after an episode's last action.

        Returns:
            The `info` entries that describe the plan.
        """
        with self.lock:
            problem, steps = self.problem, self._history("runs", RUNS)
            if not self._batch.ended.item():
                raise InputError("the episode hasn't ended, so it has no plan to evaluate")
            if self._evaluator:
                plan = to_plan(problem.graph, problem.hardware, steps)
                outcome = self._evaluator.end_episode(plan, self._evaluation)
            else:
                outcome = problem.evaluate_steps(steps)
            self._batch.rewards[0] -= outcome.score
            self.last_plan = outcome.solution
        return result_info(outcome, self.numeric_info)

    def get_state(self) -> RecomputeState:  # type: ignore[override]
        """Take a snapshot of the current episode, for tree search.

        Returns:
            A snapshot for `set_state`. It doesn't include the generator that samples graphs.
        """
        with self.lock:
            problem = self.problem
            return RecomputeState(problem, self._cache.layout, self._history("actions", ACTIONS))

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """Refuse to convert a plan, because a plan doesn't record when its tensors were evicted.

        Args:
            plan: Any plan.

        Returns:
            Nothing, as it always raises.

        Raises:
            InputError: Always.
        """
        raise InputError(
            "GraphRecompute can't convert a plan to actions, because a plan doesn't record its "
            "evictions. For demonstrations, use regal_env.toolkit.envs.greedy_eviction_action"
        )

    def _plot(self) -> Any:
        from regal_env.graph.viz.plot import plot_steps

        return plot_steps(self.problem, self._history("runs", RUNS))
