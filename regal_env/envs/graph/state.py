"""Saved episodes. Restoring one replays its steps, so compiled code never trusts saved arrays."""

from dataclasses import dataclass

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import compiled, inner
from regal_env.core.errors import InputError
from regal_env.envs.graph.context import StaticData
from regal_env.envs.graph.spaces import SpaceLayout
from regal_env.envs.graph.step_batch import NativeRef, tables_at
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.episode import (
    Episode,
    new_episode,
    restart,
    run_op,
    send_tensor,
    steps_taken,
)
from regal_env.graph.sim.steps import Steps, is_run, num_items, sent_tensor
from regal_env.graph.sim.tables import Tables


@dataclass(frozen=True)
class GraphState:
    """A snapshot of an episode, which `get_state` returns and `set_state` restores.

    It can be pickled, and restored any number of times.

    Attributes:
        problem: The episode's problem.
        layout: The sizes of the spaces of the environment that it came from.
        episode: The partial plan.
    """

    problem: GraphProblem
    layout: SpaceLayout
    episode: Episode

    @property
    def steps(self) -> Steps:
        """The steps that have been taken."""
        return steps_taken(self.episode)


def rebuild_episode(static: NativeRef[StaticData], steps: Steps, order: Ints) -> Episode:
    """Return the episode that results from taking the given steps.

    Args:
        static: The problem's data.
        steps: Steps from an untrusted source. Each one is validated.
        order: The order in which ops must run, or an empty array if any order is allowed.

    Returns:
        A new episode.
    """
    items, devices = (np.array(column, dtype=np.int64).ravel() for column in steps)
    episode = new_episode(static.value.tables)
    if len(items) != len(devices) or not _take_steps(static.handle, episode, items, devices):
        raise InputError("this state's steps aren't legal for its problem")
    if (episode.machine.placement[order[: episode.num_run[0]]] < 0).any():
        raise InputError("this state ran its ops in another order than GraphPlacement's")
    return episode


@compiled
def _take_steps(static: Ints, episode: Episode, items: Ints, devices: Ints) -> bool:
    """Restart the episode and take the steps. Return False at the first one that is illegal."""
    tables = tables_at(static)
    restart(tables, episode)
    for step in range(len(items)):
        item, device = items[step], devices[step]
        in_range = 0 <= item < num_items(tables) and 0 <= device < tables.cost.shape[1]
        if not (in_range and take_step_if_legal(tables, episode, item, device)):
            return False
    return True


@inner
def take_step_if_legal(tables: Tables, episode: Episode, item: int, device: int) -> bool:
    """Run the op or send the tensor if that is legal now, and return whether it was."""
    if is_run(tables, item):
        if episode.can_run[item, device]:
            run_op(tables, episode, item, device)
            return True
    elif episode.can_send[sent_tensor(tables, item), device]:
        send_tensor(tables, episode, sent_tensor(tables, item), device)
        return True
    return False
