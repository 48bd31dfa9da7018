"""`regal/GraphPlacement-v0`."""

from regal_env._jit.decorators import compiled, inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.context import Scene
from regal_env.envs.graph.observation import (
    draw_devices,
    draw_graph,
    draw_op,
    draw_progress,
    draw_step,
    wipe,
)
from regal_env.envs.graph.spaces import MAX_RATIO, Spaces, features, flags
from regal_env.envs.graph.step_batch import MoveArrays, Moves, reward_step, scene_of, score_so_far
from regal_env.graph.plan import Plan
from regal_env.graph.sim.episode import place_op, preview_placement


@inner
def _is_local(scene: Scene) -> bool:
    return len(scene.screen.progress) > 0


@inner
def _draw_coming_ops(scene: Scene) -> None:
    guide, screen, count = scene.guide, scene.screen, scene.episode.num_run[0]
    clear(screen.op_features)
    clear(screen.op_costs)
    for row in range(min(len(screen.op_features), len(guide.order) - count)):
        draw_op(scene.tables, guide, screen, guide.order[count + row], row)
        draw_progress(guide, scene.episode, screen, guide.order[count + row], row)
    screen.progress[0] = count / len(guide.order)


@inner
def _draw_choices(scene: Scene) -> None:
    """The devices, the next op, and what each device would make of it."""
    guide, episode, screen, finish = scene.guide, scene.episode, scene.screen, scene.times[1]
    draw_devices(guide, episode, screen)
    if _is_local(scene):
        _draw_coming_ops(scene)
    if episode.num_run[0] == len(guide.order):
        clear(screen.preview)
        clear(screen.action_mask)
        return
    op = guide.order[episode.num_run[0]]
    if not _is_local(scene):
        screen.next_op[op] = 1
    preview_placement(scene.tables, episode, op, scene.times[0], finish, scene.incoming)
    soonest = finish[0]
    for device in range(len(finish)):
        soonest = min(soonest, finish[device])
    for device in range(len(finish)):
        screen.preview[device, 0] = min((finish[device] - soonest) / guide.op_time_unit, MAX_RATIO)
        screen.preview[device, 1] = scene.incoming[device] / guide.byte_unit
        screen.action_mask[device] = episode.required[op] < 0 or episode.required[op] == device


@compiled
def _show(moves: Moves, afresh: bool) -> None:
    scene = scene_of(moves, 0)
    wipe(scene, afresh)
    if not _is_local(scene):
        draw_graph(scene)
    _draw_choices(scene)


@compiled
def _advance(arrays: MoveArrays, first: int, end: int) -> None:
    moves = Moves(*arrays)
    for env in range(first, end):
        if not moves.ended[env]:
            scene = scene_of(moves, env)
            episode = scene.episode
            op, drawn = scene.guide.order[episode.num_run[0]], episode.num_steps[0]
            if episode.required[op] >= 0:
                moves.actions[env] = episode.required[op]
            before = score_so_far(scene.guide, episode)
            place_op(scene.tables, episode, op, moves.actions[env])
            reward_step(moves, env, scene, before)
            if not _is_local(scene):
                scene.screen.next_op[op] = 0
                for step in range(drawn, episode.num_steps[0]):
                    draw_step(scene, step)
            _draw_choices(scene)


class GraphPlacementEnv(GraphEnv):
    """Choose a device for each op in turn, while a frozen rule orders the ops and the sends.

    The ops come in `problem.greedy_order`: that of the objective's greedy plan or, if that plan is
    over the limit, of the greedy plan with the smaller peak. An input that the chosen device lacks
    is sent just before the op runs. So the `"auto"` limit can always be met.

    ## Actions
    `Discrete(devices)`: the next op's device. All are legal, unless a pin or the op's group
    leaves only one, which then replaces any other.

    ## Observations
    `GraphEnv`'s, and two more:
    - `next_op`, [max_ops]: 1 for the op to place.
    - `preview`, [devices, 2]: were it placed there, how much later it would end than on the best
      device, over the largest op cost; and the bytes that would be sent, over the memory bound.

    A `"local"` one is the same size for any graph. Its `op_features` and `op_costs` are of the next
    eight ops. It has `device_features`, `preview`, `action_mask`, and the share of the ops that are
    placed, as `progress`.

    Rewards, episode end and arguments are `GraphEnv`'s.
    """

    observations = (*GraphEnv.observations, "local")
    advance = _advance
    _show = _show
    _is_ordered = True

    def _count_actions(self) -> int:
        return self.num_devices

    def _observation_spaces(self) -> Spaces:
        found = super()._observation_spaces() | {"preview": features(self.num_devices, 2)}
        return found if self.observation == "local" else found | {"next_op": flags(self.max_ops)}

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """The actions that place each op as the plan does. Their order is the environment's own."""
        problem = self.problem
        steps = problem.steps_of(plan)
        device_of = dict(zip(steps.item.tolist(), steps.device.tolist(), strict=True))
        return [device_of[op] for op in problem.greedy_order.tolist()]
