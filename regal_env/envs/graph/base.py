"""What the two graph environments share: graphs, episodes, rewards and saved states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from regal_env._jit.arrays import Bools, Ints
from regal_env.core.errors import InputError, unknown_name
from regal_env.core.evaluator import Evaluator
from regal_env.core.registry import keyword_options
from regal_env.envs.arguments import is_numeric, warn_of_ignored_attribute
from regal_env.envs.graph.context import (
    SIMULATIONS,
    Observation,
    Screen,
    Stage,
    put_simulation,
    put_stage,
)
from regal_env.envs.graph.info import (
    NO_ACTION,
    NO_RESULT,
    numeric_problem,
    numeric_result,
    plan_info,
)
from regal_env.envs.graph.problem_cache import Entry, Stock
from regal_env.envs.graph.spaces import Layout, Spaces, observation_spaces
from regal_env.envs.graph.state import rebuild_episode
from regal_env.envs.graph.step_batch import MoveArrays, Moves, simulate_episode
from regal_env.envs.locking import EnvLock
from regal_env.envs.rendering import METADATA, check_render_mode, to_rgb_array
from regal_env.graph.constraints import Groups, Pins, reusable
from regal_env.graph.hardware import Limits, Speeds
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.episode import Episode, copy_episode, new_episode, steps_taken
from regal_env.graph.sim.plan_steps import to_plan
from regal_env.graph.sim.simulator import Steps, new_simulation
from regal_env.graph.sim.tables import Tables
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.sources import Graphs, has_splits, resolve_graphs
from regal_env.graph.suites.suite import Size, Suite

_INTEGERS = (int, np.int64)
# The attributes that compiled code holds addresses of. A copy makes its own.
_NOT_COPIED = ("_moves", "_arrays", "_room", "_stage", "_simulation", "_simulation_handle")


@dataclass(frozen=True)
class GraphState:
    """A moment of an episode, from `get_state`. It pickles, and can be restored many times."""

    problem: GraphProblem
    layout: Layout
    episode: Episode


class GraphEnv(gym.Env[Any, np.int64], ABC):
    """An episode builds one plan. The subclasses say what an action is.

    ## Observations
    A dict of arrays padded with zeros, which docs/graph-environments.md lists: features of ops,
    tensors and devices, where each op and tensor is, the edges, and the action mask. A `"compact"`
    one lacks the edges.

    ## Rewards
    Each step earns minus the growth of the objective over its bound, by the estimate in the case of
    memory. The last step settles the rest, so an episode's rewards sum to minus the plan's score.

    ## Episode end
    It terminates with the last op, and is never truncated. The last `info` has `plan`, `cost`,
    `score`, `feasible`, `runtime`, `peak_memory`, `memory_limit` and `lower_bound`.

    ## Arguments
    - `graphs`: a suite's name, a file, a folder, a `Graph`, or a list of those. Each reset draws
      one, unless `options={"graph": ...}` gives an index, a name, a file or a `Graph`.
    - `split`: `"train"`, `"validation"`, `"test"` or `"test-unfiltered"`, of `"synthetic-v1"` or of
      a folder that is laid out as REGAL's data set is.
    - `devices`, `objective`, `memory_limit`, `bandwidth`, `latency`, `transfers`, `speeds`, `pins`,
      `groups`: as for `GraphProblem`, except that `memory_limit` is `"auto"` by default, and that
      a suite's own bandwidth and latency hold unless they are given.
    - `max_ops`, `max_tensors`, `max_edges`: the size of the spaces. By default they fit every
      synthetic graph and all of `graphs`.
    - `observation`: `"full"`, `"compact"`, or for GraphPlacement `"local"`.
    - `copy`: with False, every observation is the same arrays, which the next step overwrites.
    - `cache`: about how much memory goes to problems that are kept, to be played again.
    - `info`: with `"numeric"`, every `info` has the same keys, and only numbers. The finished plan
      is then read from `last_plan`.
    """

    metadata = METADATA
    family = GraphProblem.family
    space_arguments = ("max_ops", "max_tensors", "max_edges", "observation")
    """The arguments that shape the spaces, besides the problem's. Each is also an attribute."""
    observations: ClassVar[tuple[str, ...]] = ("full", "compact")
    advance: ClassVar[Callable[[MoveArrays, int, int], None]]
    """Compiled: take the moves from one environment up to another."""
    _show: ClassVar[Callable[[Moves, bool], None]]
    """Compiled: draw the first environment's whole observation, if told to, of a new episode."""
    _is_ordered: ClassVar[bool] = False

    def __init__(
        self,
        graphs: Graphs = synthetic.NAME,
        *,
        split: str = "train",
        devices: int | None = None,
        objective: str = "runtime",
        memory_limit: Limits = "auto",
        bandwidth: float | str | None = None,
        latency: float | str | None = None,
        transfers: str = "blocking",
        speeds: Speeds = None,
        pins: Pins = None,
        groups: Groups = None,
        max_ops: int | None = None,
        max_tensors: int | None = None,
        max_edges: int | None = None,
        observation: str = "full",
        copy: bool = True,
        cache: float | str = "64MiB",
        info: str = "full",
        render_mode: str | None = None,
    ) -> None:
        self.numeric_info, self.lock, self._split = is_numeric(info), EnvLock(), split
        self.render_mode = check_render_mode(render_mode)
        if observation not in self.observations:
            raise unknown_name("observation", observation, self.observations)
        self.observation, self.copy = observation, copy
        suite = resolve_graphs(graphs, split)
        links = {"bandwidth": bandwidth, "latency": latency}
        settings: dict[str, Any] = {
            **{name: value for name, value in links.items() if value is not None},
            "devices": devices,
            "objective": objective,
            "memory_limit": memory_limit,
            "transfers": transfers,
            "speeds": speeds,
            "pins": pins,
            "groups": reusable(groups),
        }
        sizes = None if observation == "local" else (max_ops, max_tensors, max_edges)
        self._stock = Stock(suite, settings, sizes, cache=cache, ordered=self._is_ordered)
        self.capacity, self.num_devices, _ = self._stock.layout
        self.max_ops, self.max_tensors, self.max_edges = self.capacity
        self._num_actions = self._count_actions()
        self.action_space = spaces.Discrete(self._num_actions)
        self.observation_space = spaces.Dict(self._observation_spaces())
        # Kept apart from `observation_space`, which a wrapper may edit.
        self._buffer_types = {
            name: (space.shape or (), space.dtype) for name, space in self.observation_space.items()
        }
        self._entry: Entry | None = None
        self._graph_index: int | None = None
        self._evaluator: Evaluator[Plan] | None = None
        self._evaluation: int | None = None  # The number that the evaluator gave this episode.
        self.last_plan: Plan | None = None
        """The plan of the episode that ended most recently."""
        self._attach_alone(None)

    def _attach_alone(self, steps: Steps | None) -> None:
        types = self._buffer_types.items()
        arrays = {name: np.zeros((1, *shape), dtype) for name, (shape, dtype) in types}
        self._attach(Moves.new(1), arrays, 0, steps)

    def attach(self, moves: Moves, arrays: Any, place: int, elapsed: Ints | None = None) -> None:
        """Work in one place of a batch's moves and observations from now on.

        `elapsed` is the batch's count of each episode's steps, which a reset sets to zero.
        """
        for name, (shape, dtype) in self._buffer_types.items():
            if (arrays[name].shape[1:], arrays[name].dtype) != (shape, dtype):
                raise InputError(f"the batch's {name} must be {dtype} of the shape {shape} each")
        if not 0 <= place < min(map(len, (*moves, *arrays.values()))):
            raise InputError(f"the batch has no place {place}")
        with self.lock:
            self._moves.ended[0] = True  # The batch that it leaves must not read its handles.
            self._attach(moves, arrays, place, self._steps_so_far())
            self._elapsed = None if elapsed is None else elapsed[place : place + 1]

    def _attach(self, moves: Moves, arrays: Any, place: int, steps: Steps | None) -> None:
        self._moves, self._elapsed = moves.only(place), None
        self._moves.ended[0] = True
        self._arrays: Observation = {name: arrays[name][place] for name in self._buffer_types}
        self._build_stage()
        if (entry := self._entry) and steps:
            self._enter(entry, rebuild_episode(entry.problem.tables, steps, entry.order))

    def _steps_so_far(self) -> Steps | None:
        if self._entry is None:
            return None
        return Steps(*(column.copy() for column in steps_taken(self._stage.episode)))

    def _build_stage(self) -> None:
        room = self._stock.room
        self._room: Tables | None = None  # Until the end, so that an interrupted build is redone.
        self._stage: Stage = Stage.new(room, Screen(**self._arrays))
        self._simulation, (self._simulation_handle,) = new_simulation(room), SIMULATIONS.new(1)
        put_stage(self._moves.stages[0], self._stage)
        put_simulation(self._simulation_handle, self._simulation)
        self._room = room

    def __getstate__(self) -> tuple[dict[str, Any], Steps | None]:
        with self.lock:
            kept = {name: own for name, own in vars(self).items() if name not in _NOT_COPIED}
            return kept, self._steps_so_far()

    def __setstate__(self, state: tuple[dict[str, Any], Steps | None]) -> None:
        """A copy's handles are filled anew, since the original's point to the original's arrays."""
        attributes, steps = state
        vars(self).update(attributes)
        self._attach_alone(steps)

    @property
    def graphs(self) -> Suite:
        """The graphs that resets draw from. New ones must fit the spaces."""
        return self._stock.graphs

    @graphs.setter
    def graphs(self, graphs: Graphs) -> None:
        self.set_graphs([self], [graphs])

    @staticmethod
    def set_graphs(envs: Sequence["GraphEnv"], values: Sequence[Graphs]) -> None:
        """Set the `graphs` of environments that share a lock, or of none if a value is refused.

        Those that get the same value share one cache.
        """
        stocks: dict[int, Stock] = {}
        for env, graphs in zip(envs, values, strict=True):
            if id(graphs) not in stocks:
                suite = resolve_graphs(graphs, env._split if has_splits(graphs) else "train")
                stocks[id(graphs)] = env._stock.with_graphs(suite)
        for env, graphs in zip(envs, values, strict=True):
            with env.lock:
                env._stock, env._graph_index = stocks[id(graphs)], None

    @classmethod
    def ignores(cls, name: str) -> bool:
        """Whether an attribute is a setting that is read only when the environment is made."""
        fixed = {*keyword_options(GraphEnv.__init__, skip=1), "num_devices", "capacity"}
        return name in fixed - {"graphs", "copy", "render_mode"}

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute, as `set_attr` does, with a warning if that has no effect."""
        if self.ignores(name):
            warn_of_ignored_attribute(name)
        return super().set_wrapper_attr(name, value, force=force)

    @classmethod
    def over(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """An environment on an evaluator's problem. Each episode is charged at its first step.

        Unless `max_ops` and its like are given, the spaces are just large enough.
        """
        problem = evaluator.problem
        assert isinstance(problem, GraphProblem)
        counts = zip(Size._fields, Size.of([problem.graph]), strict=True)
        # A space can't be empty.
        fixed: dict[str, Any] = {f"max_{name}": max(count, 1) for name, count in counts}
        hardware = problem.hardware
        # The links are the fixed problem's own. Stating some keeps a suite's graph from warning.
        fixed |= {"bandwidth": "none", "latency": 0}
        env = cls(
            problem.graph, devices=hardware.devices, speeds=hardware.speeds, **fixed | options
        )
        env._stock.fix(problem)
        env._evaluator = evaluator
        return env

    @abstractmethod
    def _count_actions(self) -> int: ...

    @abstractmethod
    def plan_to_actions(self, plan: Plan) -> list[int]:
        """The actions that follow a plan for the current graph, from the start of an episode."""

    def _observation_spaces(self) -> Spaces:
        return observation_spaces(self._stock.layout, self.observation, self._num_actions)

    def action_masks(self) -> Bools:
        """Which actions are legal now. None is, once the episode has ended."""
        with self.lock:
            _ = self.problem
            return self._arrays["action_mask"].astype(np.bool_)

    def _observe(self) -> Observation:
        if self.copy:
            return {name: array.copy() for name, array in self._arrays.items()}
        return self._arrays.copy()

    @property
    def problem(self) -> GraphProblem:
        """The current episode's problem."""
        with self.lock:
            if self._entry is None:
                raise gym.error.ResetNeeded("call reset() first")
            return self._entry.problem

    @property
    def graph_index(self) -> int | None:
        """Which of `graphs` is being played, or None for any other graph."""
        return self._graph_index

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        with self.lock:
            info = self.begin(seed, options)
            return self._observe(), info

    def begin(self, seed: int | None, options: dict[str, Any] | None) -> dict[str, Any]:
        """`reset`, without the observation."""
        with self.lock:
            super().reset(seed=seed)
            for name in options.keys() - {"graph"} if options else ():
                raise unknown_name("reset option", name, ["graph"])
            entry = self._stock.choose(self.np_random, options.get("graph") if options else None)
            self._enter(entry)
            self._graph_index, self._evaluation = entry.index, None
            if self._elapsed is not None:
                self._elapsed[0] = 0
        problem = entry.problem
        if self.numeric_info:
            return numeric_problem(problem, entry.index) | NO_ACTION | NO_RESULT
        return {
            "graph": problem.graph.name,
            "memory_limit": problem.memory_limit,
            "lower_bound": problem.lower_bound,
        }

    def _enter(self, entry: Entry, episode: Episode | None = None) -> None:
        """Begin a problem's episode, or go on from a copy of one."""
        moves = self._moves
        # If this is interrupted, nothing reads a stale handle or the half-written episode.
        moves.ended[0], self._entry = True, None
        if self._room is not self._stock.room_for(entry):
            self._build_stage()
        moves.tasks[0] = entry.handle
        if episode:
            copy_episode(episode, self._stage.episode)
        type(self)._show(moves, not episode)
        self._entry = entry
        moves.ended[0] = self._stage.episode.num_run.item() == entry.size.ops

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        with self.lock:
            moves = self._moves
            if moves.ended.item():
                _ = self.problem
                raise gym.error.ResetNeeded("the episode has ended: call reset()")
            chosen = int(action) if type(action) in _INTEGERS or _is_whole(action) else -1
            if not 0 <= chosen < self._num_actions:
                raise InputError(f"the action {action!r} isn't in {self.action_space}")
            if self._evaluator and self._evaluation is None:
                self._evaluation = self._evaluator.begin_episode()
            moves.actions[0] = chosen
            type(self).advance(moves[:], 0, 1)
            taken, ended = moves.actions.item(), moves.ended.item()
            info: dict[str, Any] = {"action": taken, "action_replaced": taken != chosen}
            if self.numeric_info:
                info = numeric_problem(self.problem, self._graph_index) | info | NO_RESULT
            if ended:
                info |= self.settle()
            return self._observe(), moves.rewards.item(), ended, False, info

    def settle(self) -> dict[str, Any]:
        """After the last step, cost the plan, complete that step's reward, and give its `info`."""
        with self.lock:
            problem, episode = self.problem, self._stage.episode
            if episode.num_run.item() < len(problem.tables.cost):
                raise InputError("the episode hasn't ended, so it has no plan to evaluate")
            steps = steps_taken(episode)
            if self._evaluator:
                plan = to_plan(problem.graph, problem.hardware, steps)
                outcome = self._evaluator.end_episode(plan, self._evaluation)
            else:
                runtime = simulate_episode(self._moves, self._simulation_handle)
                machine, starts = self._simulation.machine, self._simulation.times[::2]
                plan = to_plan(problem.graph, problem.hardware, steps, starts)
                peaks = (machine.most_held + machine.persistent).tolist()
                outcome = problem.outcome(plan, runtime, peaks)
            self._moves.rewards[0] -= outcome.score
            self.last_plan = outcome.solution
        return numeric_result(outcome) if self.numeric_info else plan_info(outcome)

    def get_state(self) -> GraphState:
        """The episode as it is now, for `set_state`."""
        with self.lock:
            state = GraphState(self.problem, self._stock.layout, new_episode(self.problem.tables))
            copy_episode(self._stage.episode, state.episode)
        return state

    def set_state(self, state: GraphState) -> Observation:
        """Go to a saved moment, also another environment's, and return its observation.

        The state's steps are checked and taken again. Over an evaluator, going on from there is
        charged as a new episode.
        """
        if not isinstance(state, GraphState):
            raise InputError(f"set_state takes what get_state gave, not a {type(state).__name__}")
        if self._evaluator and state.problem is not self._evaluator.problem:
            raise InputError("an environment over an evaluator keeps to the evaluator's problem")
        if state.layout != self._stock.layout:
            raise InputError("this state is from an environment with other spaces")
        with self.lock:
            entry = self._entry
            if entry is None or entry.problem is not state.problem:
                entry = self._stock.entry(state.problem)
            steps = steps_taken(state.episode)
            self._enter(entry, rebuild_episode(entry.problem.tables, steps, entry.order))
            self._graph_index, self._evaluation = None, None
            return self._observe()

    def render(self) -> Any:
        """The plan so far, as an RGB array."""
        if self.render_mode is None:
            return None
        from regal_env.graph.viz.plot import plot_steps

        with self.lock:
            return to_rgb_array(plot_steps(self.problem, steps_taken(self._stage.episode)))


def _is_whole(action: Any) -> bool:
    array = np.asarray(action)
    return not array.ndim and array.dtype.kind in "biuf" and float(array).is_integer()
