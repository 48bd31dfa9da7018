"""`regal/GraphSchedule-v0`."""

import numpy as np

from regal_env._jit.decorators import compiled, inner
from regal_env._jit.intrinsics import copy_flags
from regal_env.core.errors import InputError
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.context import Scene
from regal_env.envs.graph.observation import draw_devices, draw_graph, draw_step, wipe
from regal_env.envs.graph.step_batch import MoveArrays, Moves, reward_step, scene_of, score_so_far
from regal_env.graph.plan import Plan
from regal_env.graph.sim.episode import Episode, run_op, send_tensor
from regal_env.graph.sim.tables import Tables


@inner
def _take_action(tables: Tables, episode: Episode, max_ops: int, action: int) -> int:
    """Take the first legal action from `action` on, for its device, and return it."""
    num_ops, num_devices = tables.cost.shape
    num_items = num_ops + len(tables.size)
    padded, device = divmod(action, num_devices)
    first = min(padded, num_ops) if padded < max_ops else min(padded - max_ops + num_ops, num_items)
    for _ in range(num_devices):
        for offset in range(num_items):
            item = first + offset if first + offset < num_items else first + offset - num_items
            if item < num_ops:
                if episode.can_run[item, device]:
                    run_op(tables, episode, item, device)
                    return int(item * num_devices + device)
            elif episode.can_send[item - num_ops, device]:
                send_tensor(tables, episode, item - num_ops, device)
                return int((item - num_ops + max_ops) * num_devices + device)
        device = (device + 1) % num_devices
    return -1


@inner
def _draw_choices(scene: Scene) -> None:
    """The devices, and the whole mask: copying it takes less time than finding what changed."""
    episode, screen = scene.episode, scene.screen
    draw_devices(scene.guide, episode, screen)
    tables, mask = scene.tables, screen.action_mask
    copy_flags(mask, episode.can_run, tables.cost.size)
    sends = len(tables.size) * tables.cost.shape[1]
    copy_flags(mask[screen.op_devices.size :], episode.can_send, sends)


@compiled
def _show(moves: Moves, afresh: bool) -> None:
    scene = scene_of(moves, 0)
    wipe(scene, afresh)
    draw_graph(scene)
    _draw_choices(scene)


@compiled
def _advance(arrays: MoveArrays, first: int, end: int) -> None:
    moves = Moves(*arrays)
    for env in range(first, end):
        if not moves.ended[env]:
            scene = scene_of(moves, env)
            episode, max_ops = scene.episode, len(scene.screen.op_devices)
            before = score_so_far(scene.guide, episode)
            moves.actions[env] = _take_action(scene.tables, episode, max_ops, moves.actions[env])
            reward_step(moves, env, scene, before)
            draw_step(scene, episode.num_steps[0] - 1)
            _draw_choices(scene)


class GraphScheduleEnv(GraphEnv):
    """Build a plan step by step: which op runs where, and when each tensor is sent.

    ## Actions
    `Discrete((max_ops + max_tensors) * devices)`, as `item * devices + device`.
    - An item below `max_ops` is an op, to run on the device. That is legal once its control inputs
      have run and the device holds its inputs, unless a pin or its group puts it elsewhere.
    - Item `max_ops + t` is tensor `t`, to send to the device. That is legal once it is made, while
      the device lacks it and one of its consumers hasn't run.

    A masked action is replaced by the next legal one for the same device, counting upwards and
    wrapping round. Only pins and groups can leave a device none, and then the next device's is
    taken. `info["action"]` is the action taken, and `info["action_replaced"]` says whether it was
    a replacement.

    Observations, rewards, episode end and arguments are `GraphEnv`'s.
    """

    advance = _advance
    _show = _show

    def _count_actions(self) -> int:
        return (self.max_ops + self.max_tensors) * self.num_devices

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """The actions that build exactly this plan, from the start of an episode on its graph."""
        problem, max_ops = self.problem, self._stock.layout.capacity.ops
        steps, num_ops = problem.steps_of(plan), len(problem.graph.ops)
        items = np.where(steps.item < num_ops, steps.item, steps.item - num_ops + max_ops)
        actions: list[int] = (items * problem.hardware.devices + steps.device).tolist()
        # A valid plan's steps are all legal, but for sends that come after the last consumer.
        tables, ran_at = problem.tables, np.empty(num_ops, dtype=np.int64)
        is_op = steps.item < num_ops
        ran_at[steps.item[is_op]] = np.flatnonzero(is_op)
        last_read = np.full(num_ops + len(tables.size), -1)
        np.maximum.at(last_read, num_ops + tables.inputs, ran_at[tables.readers])
        for index in np.flatnonzero(~is_op & (last_read[steps.item] < np.arange(len(is_op)))):
            raise InputError(
                f"steps[{index}] is a needless send, which no action makes: "
                "every consumer of its tensor has run"
            )
        return actions
