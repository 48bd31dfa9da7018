"""What the two graph environments share: graphs, episodes, rewards and saved states."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from regal_env.core.errors import InputError, unknown_name
from regal_env.core.evaluator import Evaluator
from regal_env.core.problem import Bools, Outcome
from regal_env.envs.frames import METADATA, check_render_mode, to_rgb_array
from regal_env.envs.graph_moves import Moves, simulate_episode
from regal_env.envs.graph_scene import (
    SIMULATIONS,
    Observation,
    Screen,
    Stage,
    put_simulation,
    put_stage,
)
from regal_env.envs.graph_spaces import Layout, Spaces, observation_spaces
from regal_env.envs.graph_stock import Entry, Stock
from regal_env.graph.episode import Episode, copy_episode, new_episode, steps_taken
from regal_env.graph.hardware import Limits, Speeds
from regal_env.graph.pins import Groups, Pins, reusable
from regal_env.graph.plan import Plan
from regal_env.graph.plan_steps import to_plan
from regal_env.graph.problem import GraphProblem
from regal_env.graph.simulator import new_simulation
from regal_env.graph.sources import Graphs, resolve_graphs
from regal_env.graph.suites import synthetic
from regal_env.graph.suites.suite import Size
from regal_env.graph.tables import Tables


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
    """

    metadata = METADATA
    family = GraphProblem.family
    space_arguments = ("max_ops", "max_tensors", "max_edges", "observation")
    """The arguments that shape the spaces, besides the problem's. Each is also an attribute."""
    observations: ClassVar[tuple[str, ...]] = ("full", "compact")
    advance: ClassVar[Callable[[Moves, int, int], None]]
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
        render_mode: str | None = None,
    ) -> None:
        self.render_mode = check_render_mode(render_mode)
        if observation not in self.observations:
            raise unknown_name("observation", observation, self.observations)
        self.observation, self.copy = observation, copy
        self.graphs = resolve_graphs(graphs, split)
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
        self._stock = Stock(self.graphs, settings, sizes, cache=cache, ordered=self._is_ordered)
        self.capacity, self.num_devices, _ = self._stock.layout
        self.max_ops, self.max_tensors, self.max_edges = self.capacity
        self._num_actions = self._count_actions()
        self.action_space = spaces.Discrete(self._num_actions)
        self.observation_space = spaces.Dict(self._observation_spaces())
        self._entry: Entry | None = None
        self._evaluator: Evaluator[Plan] | None = None
        self._charged = False
        self._attach_alone()

    def _attach_alone(self) -> None:
        """Not by `observation_space`, which a wrapper may have edited."""
        self.attach(Moves.new(1), create_empty_array(spaces.Dict(self._observation_spaces())), 0)

    def attach(self, moves: Moves, arrays: Any, place: int) -> None:
        """Work in one place of a batch's moves and observations from now on."""
        self._moves = moves.only(place)
        self._arrays: Observation = {name: array[place] for name, array in arrays.items()}
        episode = self._stage.episode if self._entry else None
        self._build_stage()
        if self._entry:
            self._enter(self._entry, episode)

    def _build_stage(self) -> None:
        room = self._stock.room
        self._room: Tables | None = None  # Until the end, so that an interrupted build is redone.
        self._stage: Stage = Stage.new(room, Screen(**self._arrays))
        self._simulation, (self._simulation_handle,) = new_simulation(room), SIMULATIONS.new(1)
        put_stage(self._moves.stages[0], self._stage)
        put_simulation(self._simulation_handle, self._simulation)
        self._room = room

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's handles are filled anew, since the original's point to the original's arrays."""
        vars(self).update(state)
        self._attach_alone()

    @classmethod
    def over(cls, evaluator: Evaluator[Plan], **options: Any) -> Self:
        """An environment on an evaluator's problem. Each episode is charged at its first step.

        Unless `max_ops` and its like are given, the spaces are just large enough.
        """
        problem = evaluator.problem
        assert isinstance(problem, GraphProblem)
        counts = zip(Size._fields, Size.of([problem.graph]), strict=True)
        # A space can't be empty.
        sizes: dict[str, Any] = {f"max_{name}": max(count, 1) for name, count in counts}
        hardware = problem.hardware
        env = cls(
            problem.graph, devices=hardware.devices, speeds=hardware.speeds, **sizes | options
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
        _ = self.problem
        return self._arrays["action_mask"].astype(np.bool_)

    def _observe(self) -> Observation:
        if self.copy:
            return {name: array.copy() for name, array in self._arrays.items()}
        return self._arrays.copy()

    @property
    def problem(self) -> GraphProblem:
        """The current episode's problem."""
        if self._entry is None:
            raise gym.error.ResetNeeded("call reset() first")
        return self._entry.problem

    @property
    def graph_index(self) -> int | None:
        """Which of `graphs` is being played, or None for any other graph."""
        return self._entry.index if self._entry else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        info = self.begin(seed, options)
        return self._observe(), info

    def begin(self, seed: int | None, options: dict[str, Any] | None) -> dict[str, Any]:
        """`reset`, without the observation."""
        super().reset(seed=seed)
        for name in options.keys() - {"graph"} if options else ():
            raise unknown_name("reset option", name, ["graph"])
        self._enter(self._stock.choose(self.np_random, options.get("graph") if options else None))
        problem, self._charged = self.problem, False
        return {
            "graph": problem.graph.name,
            "memory_limit": problem.memory_limit,
            "lower_bound": problem.lower_bound,
        }

    def _enter(self, entry: Entry, episode: Episode | None = None) -> None:
        """Begin a problem's episode, or go on from a copy of one."""
        moves = self._moves
        moves.ended[0] = True  # So that no step reads a handle if this is interrupted.
        if self._room is not self._stock.room:
            self._build_stage()
        self._entry, moves.tasks[0] = entry, entry.handle
        if episode:
            copy_episode(episode, self._stage.episode)
        type(self)._show(moves, not episode)
        moves.ended[0] = self._stage.episode.num_run.item() == entry.size.ops

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        moves = self._moves
        if moves.ended.item():
            _ = self.problem
            raise gym.error.ResetNeeded("the episode has ended: call reset()")
        is_whole = type(action) in (int, np.int64) or _is_whole(action)
        if not (is_whole and 0 <= action < self._num_actions):
            raise InputError(f"the action {action!r} isn't in {self.action_space}")
        if self._evaluator and not self._charged:
            self._evaluator.begin_episode()
            self._charged = True
        moves.actions[0] = chosen = int(action)
        type(self).advance(moves, 0, 1)
        taken, ended = moves.actions.item(), moves.ended.item()
        info: dict[str, Any] = {"action": taken, "action_replaced": taken != chosen}
        if ended:
            info |= self.settle()
        return self._observe(), moves.rewards.item(), ended, False, info

    def settle(self) -> dict[str, Any]:
        """After the last step, cost the plan, complete that step's reward, and give its `info`."""
        problem, steps = self.problem, steps_taken(self._stage.episode)
        if self._evaluator:
            outcome = self._evaluator.end_episode(to_plan(problem.graph, problem.hardware, steps))
        else:
            runtime = simulate_episode(self._moves, self._simulation_handle)
            machine, starts = self._simulation.machine, self._simulation.times[::2]
            plan = to_plan(problem.graph, problem.hardware, steps, starts)
            outcome = problem.outcome(
                plan, runtime, (machine.most_held + machine.persistent).tolist()
            )
        self._moves.rewards[0] -= outcome.score
        return plan_info(outcome)

    def get_state(self) -> GraphState:
        """The episode as it is now, for `set_state`."""
        state = GraphState(self.problem, self._stock.layout, new_episode(self.problem.tables))
        copy_episode(self._stage.episode, state.episode)
        return state

    def set_state(self, state: GraphState) -> Observation:
        """Go to a saved moment, also another environment's, and return its observation.

        Over an evaluator, going on from there is charged as a new episode.
        """
        if self._evaluator and state.problem is not self._evaluator.problem:
            raise InputError("an environment over an evaluator keeps to the evaluator's problem")
        if state.layout != self._stock.layout:
            raise InputError("this state is from an environment with other spaces")
        self._enter(self._stock.entry(state.problem), state.episode)
        self._charged = False
        return self._observe()

    def render(self) -> Any:
        """The plan so far, as an RGB array."""
        if self.render_mode is None:
            return None
        from regal_env.graph.plot import plot_steps

        return to_rgb_array(plot_steps(self.problem, steps_taken(self._stage.episode)))


def plan_info(outcome: Outcome[Plan]) -> dict[str, Any]:
    """An episode's last `info`."""
    return {
        "plan": outcome.solution,
        "cost": outcome.cost,
        "score": outcome.score,
        "feasible": outcome.feasible,
        **outcome.details,
    }


def _is_whole(action: Any) -> bool:
    array = np.asarray(action)
    return not array.ndim and array.dtype.kind in "biuf" and float(array).is_integer()
