"""What passes between Python and the graph environments' compiled steps."""

from typing import NamedTuple, Self

import numpy as np

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env._jit.decorators import compiled, inner
from regal_env.envs.graph.context import SIMULATIONS, STAGES, TASKS, Guide, Scene, Stage, Task
from regal_env.graph.sim.episode import Episode
from regal_env.graph.sim.rules import peak_of, runtime_of
from regal_env.graph.sim.simulator import Simulation, Steps, simulate_plan

_get_task, _get_stage, _get_simulation = TASKS.get, STAGES.get, SIMULATIONS.get

MoveArrays = tuple[Ints, Ints, Ints, Floats, Bools]
"""`Moves` as a plain tuple, `moves[:]`, which numba accepts a microsecond sooner."""


class Moves(NamedTuple):
    """A step of each of several environments. One that has ended is passed over."""

    tasks: Ints  # [env, word] handles
    stages: Ints  # [env, word] handles
    actions: Ints  # [env] those wanted, and afterwards those taken
    rewards: Floats  # [env] a last step's still lacks minus the plan's score
    ended: Bools  # [env] also before the first reset

    @classmethod
    def new(cls, count: int) -> Self:
        actions, ended = np.zeros(count, dtype=np.int64), np.ones(count, dtype=np.bool_)
        return cls(TASKS.new(count), STAGES.new(count), actions, np.zeros(count), ended)

    def only(self, env: int) -> "Moves":
        """Views of one environment's part."""
        return Moves._make(array[env : env + 1] for array in self)


@inner
def scene_of(moves: Moves, env: int) -> Scene:
    task: Task = _get_task(moves.tasks[env])
    stage: Stage = _get_stage(moves.stages[env])
    return Scene(task.tables, task.guide, stage.episode, stage.screen, stage.times, stage.incoming)


@compiled
def simulate_episode(moves: Moves, handle: Ints) -> float:
    """The runtime of the first environment's finished plan. The rest is left in a simulation."""
    scene = scene_of(moves, 0)
    simulation: Simulation = _get_simulation(handle)
    steps, count = scene.episode.steps, scene.episode.num_steps[0]
    return simulate_plan(scene.tables, Steps(steps.item[:count], steps.device[:count]), simulation)


@inner
def score_so_far(guide: Guide, episode: Episode) -> float:
    """The partial plan's objective over its bound: zero before the first step."""
    if guide.for_runtime:
        return runtime_of(episode.machine) / guide.time_unit
    return peak_of(episode.machine) / guide.byte_unit


@inner
def reward_step(moves: Moves, env: int, scene: Scene, before: float) -> None:
    moves.ended[env] = ended = scene.episode.num_run[0] == len(scene.tables.cost)
    moves.rewards[env] = before if ended else before - score_so_far(scene.guide, scene.episode)
