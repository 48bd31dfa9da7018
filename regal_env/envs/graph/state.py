"""Rebuilding a saved episode from its steps, so that compiled code never reads a saved array."""

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import compiled
from regal_env.core.errors import InputError
from regal_env.graph.sim.episode import Episode, new_episode, restart, run_op, send_tensor
from regal_env.graph.sim.simulator import Steps
from regal_env.graph.sim.tables import Tables


def rebuild_episode(tables: Tables, steps: Steps, order: Ints) -> Episode:
    """The episode that results from these steps.

    Args:
        tables: The problem's tables.
        steps: Steps from outside, each of which is checked.
        order: The order in which the remaining ops will run, or an empty array for any order.

    Returns:
        A new episode.
    """
    items, devices = (np.array(column, dtype=np.int64).ravel() for column in steps)
    episode = new_episode(tables)
    if len(items) != len(devices) or _take_legal_steps(tables, episode, items, devices) < len(
        items
    ):
        raise InputError("this state's steps aren't legal for its problem")
    if (episode.machine.placement[order[: episode.num_run[0]]] < 0).any():
        raise InputError("this state ran its ops in another order than GraphPlacement's")
    return episode


@compiled
def _take_legal_steps(tables: Tables, episode: Episode, items: Ints, devices: Ints) -> int:
    """Restart the episode, take steps up to the first illegal one, and return how many."""
    restart(tables, episode)
    num_ops, num_devices = tables.cost.shape
    for step in range(len(items)):
        item, device = items[step], devices[step]
        if not (0 <= item < num_ops + len(tables.size) and 0 <= device < num_devices):
            return step
        if item < num_ops and episode.can_run[item, device]:
            run_op(tables, episode, item, device)
        elif item >= num_ops and episode.can_send[item - num_ops, device]:
            send_tensor(tables, episode, item - num_ops, device)
        else:
            return step
    return len(items)
