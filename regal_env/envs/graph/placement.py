"""The environment `regal/GraphPlacement-v0`, in which each action chooses the next op's device."""

from regal_env._jit.decorators import compiled, inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.context import StepContext
from regal_env.envs.graph.observation import (
    clear_observation,
    write_devices,
    write_graph,
    write_op_constants,
    write_op_status,
    write_step,
)
from regal_env.envs.graph.spaces import MAX_RATIO, Spaces, features, flags
from regal_env.envs.graph.step_batch import (
    StepArrays,
    StepBatch,
    partial_score,
    step_context,
    write_reward,
)
from regal_env.graph.plan import Plan
from regal_env.graph.sim.episode import place_op, preview_placement


@inner
def _is_local(context: StepContext) -> bool:
    return len(context.buffers.progress) > 0


@inner
def _write_upcoming_ops(context: StepContext) -> None:
    scales, buffers, count = context.scales, context.buffers, context.episode.num_run[0]
    clear(buffers.op_features)
    clear(buffers.op_costs)
    for row in range(min(len(buffers.op_features), len(scales.order) - count)):
        write_op_constants(context.tables, scales, buffers, scales.order[count + row], row)
        write_op_status(scales, context.episode, buffers, scales.order[count + row], row)
    buffers.progress[0] = count / len(scales.order)


@inner
def _write_decision_state(context: StepContext) -> None:
    """Write the device features, the next op, and a preview of placing it on each device."""
    tables, scales, episode, buffers, times, incoming = context
    write_devices(scales, episode, buffers)
    if _is_local(context):
        _write_upcoming_ops(context)
    if episode.num_run[0] == len(scales.order):
        clear(buffers.preview)
        clear(buffers.action_mask)
        return
    op = scales.order[episode.num_run[0]]
    if not _is_local(context):
        buffers.next_op[op] = 1
    finish = times[1]
    preview_placement(tables, episode, op, times[0], finish, incoming)
    earliest = finish[0]
    for device in range(len(finish)):
        earliest = min(earliest, finish[device])
    for device in range(len(finish)):
        delay = (finish[device] - earliest) / scales.op_time_unit
        buffers.preview[device, 0] = min(delay, MAX_RATIO)
        buffers.preview[device, 1] = incoming[device] / scales.byte_unit
        buffers.action_mask[device] = episode.required[op] < 0 or episode.required[op] == device


@compiled
def _write_observation(batch: StepBatch, new_episode: bool) -> None:
    context = step_context(batch, 0)
    clear_observation(context, new_episode)
    if not _is_local(context):
        write_graph(context)
    _write_decision_state(context)


@compiled
def _step_episodes(arrays: StepArrays, first: int, end: int) -> None:
    batch = StepBatch(*arrays)
    for env in range(first, end):
        if not batch.ended[env]:
            context = step_context(batch, env)
            episode = context.episode
            op, first_new_step = context.scales.order[episode.num_run[0]], episode.num_steps[0]
            if episode.required[op] >= 0:
                batch.actions[env] = episode.required[op]
            before = partial_score(context.scales, episode)
            place_op(context.tables, episode, op, batch.actions[env])
            write_reward(batch, env, context, before)
            if not _is_local(context):
                context.buffers.next_op[op] = 0
                for step in range(first_new_step, episode.num_steps[0]):
                    write_step(context, step)
            _write_decision_state(context)


class GraphPlacementEnv(GraphEnv):
    """Choose a device for one op at a time, while a fixed rule orders the ops and the sends.

    The ops come in `problem.greedy_order`. That is the order of the objective's greedy plan or, if
    that plan exceeds the memory limit, of the greedy plan with the smaller peak. So the `"auto"`
    limit can always be met. An input that the chosen device lacks is sent just before the op runs.
    This class implements `regal/GraphPlacement-v0`.

    ## Action space

    `Discrete(devices)`: the device of the next op. If a pin or a group allows only one device, that
    device replaces any other action.

    ## Observation space

    A dict of arrays, padded with zeros. Ops are numbered in the graph's order, and tensors by
    producer and then by port. Sizes are divided by the problem's lower bound on memory, clock times
    by its lower bound on runtime, and op costs by the largest op cost. Ratios are clipped at 1000.

    | Key | Shape | Content |
    |---|---|---|
    | `op_features` | `(max_ops, 12)` | See below |
    | `op_costs` | `(max_ops, devices)` | The cost on each device, only for heterogeneous devices |
    | `op_devices` | `(max_ops, devices)` | 1 where the op ran |
    | `tensor_features` | `(max_tensors, 3)` | Exists, size, fraction of consumers yet to run |
    | `tensor_devices` | `(max_tensors, devices)` | 1 where it is held for consumers that will run |
    | `device_features` | `(devices, 5)` | Clock, lag behind the latest clock, memory, peak, limit |
    | `edges` | `(max_edges, 3)` | Producer, consumer, and tensor or -1 for a control edge |
    | `edge_mask` | `(max_edges,)` | 1 for each row of `edges` that isn't padding |
    | `graph_features` | `(6,)` | See below |
    | `action_mask` | `(actions,)` | 1 for each legal action |
    | `next_op` | `(max_ops,)` | 1 for the op to place |
    | `preview` | `(devices, 2)` | The effect of placing it on each device; see below |

    The columns of `op_features` are: exists; cost; input, output, temporary and persistent size; is
    final; the longest path before the op and from it, divided by the critical path; is ready; has
    run; and finish time. `graph_features` holds the largest cost and the critical path, divided by
    the runtime bound; whether the objective is runtime; whether transfers overlap; and the latency
    and the time to send the memory bound, divided by the largest cost. A device without a limit
    shows 0.

    `preview` holds how much later the op would finish on each device than on the best one, and the
    size of the inputs that would have to be sent there.

    Clocks are exact, but memory is an estimate: every copy of a tensor counts until the tensor's
    last consumer has run. `observation="compact"` omits `edges`, `edge_mask` and `graph_features`,
    which only graph networks use.

    `observation="local"` has the same shapes for a graph of any size. It holds `op_features` and
    `op_costs` for the next eight ops only, `device_features`, `preview`, `action_mask`, and
    `progress`, the fraction of the ops that have been placed.

    ## Rewards

    Each step earns minus the increase of the partial plan's runtime or estimated peak memory,
    divided by the objective's lower bound. The last step also corrects for the estimate's error and
    adds any penalty for exceeding a memory limit, so an episode's rewards sum to minus the plan's
    score.

    ## Starting state

    Each reset samples one of `graphs`. `options={"graph": ...}` selects a graph instead, by an
    index, a name, a file or a `Graph`.

    ## Episode end

    The episode terminates when every op has run, and is never truncated.

    ## Info

    | When | Keys |
    |---|---|
    | Reset | `graph` (its name), `memory_limit`, `lower_bound` |
    | Step | `action` (the one taken), `action_replaced` |
    | Last step | Also `plan`, `cost`, `score`, `feasible`, `runtime`, `peak_memory` |
    | Last step | Also `memory_limit`, `lower_bound` |

    With `info="numeric"`, every reset and step has all of these keys except `graph` and `plan`, and
    has `graph_index` (-1 for a graph that isn't from `graphs`). `memory_limit` has an entry for
    each device, `action` is -1 at a reset, and the results are 0 until the last step.

    Args:
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, or a list of
            these.
        split: `"train"`, `"validation"`, `"test"` or `"test-unfiltered"`. It applies to
            `"synthetic-v1"`, and to a folder that has the layout of REGAL's data set.
        objective: `"runtime"` or `"peak_memory"`. Other objectives are refused.
        hardware: A `Hardware`, or a mapping of its keywords. It overrides a suite's bandwidth and
            latency, and individual hardware keywords override it.
        pins: The devices that particular ops must run on, as in `GraphProblem`.
        groups: Lists of ops that must share a device, as in `GraphProblem`.
        max_ops: The number of ops that the spaces are padded to. By default, this and the next two
            are large enough for every synthetic graph and for all of `graphs`.
        max_tensors: The number of tensors that the spaces are padded to.
        max_edges: The number of edges that the spaces are padded to.
        observation: `"full"`, `"compact"` or `"local"`.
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
        bandwidth (float | str | None): Such as `"16GB/s"`, or `"none"` for unlimited. The default
            is the suite's.
        latency (float | str | None): The fixed time of every send. The default is the suite's.
        transfers (str): `"blocking"` (the default) or `"overlapped"`.
        speeds (Speeds): Each device's relative speed.

    Attributes:
        problem: The current episode's `GraphProblem`.
        last_plan: The plan of the episode that ended most recently, or None.

    Examples:
        >>> import gymnasium as gym
        >>> import regal_env
        >>> env = gym.make("regal/GraphPlacement-v0", devices=4, memory_limit=None)
        >>> observation, info = env.reset(seed=0)
        >>> terminated = False
        >>> while not terminated:
        ...     action = observation["preview"][:, 0].argmin()  # The earliest finish time.
        ...     observation, reward, terminated, truncated, info = env.step(action)
        >>> info["feasible"], info["runtime"] >= info["lower_bound"]
        (True, True)
    """

    observations = (*GraphEnv.observations, "local")
    step_episodes = _step_episodes
    _write_observation = _write_observation
    _is_ordered = True

    def _count_actions(self) -> int:
        return self.num_devices

    def _observation_spaces(self) -> Spaces:
        shared = super()._observation_spaces() | {"preview": features(self.num_devices, 2)}
        return shared if self.observation == "local" else shared | {"next_op": flags(self.max_ops)}

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """Convert a plan for the current graph to actions, for imitation learning.

        Args:
            plan: A valid plan.

        Returns:
            The actions that put each op on the plan's device. The ops still run in the
                environment's order, which may differ from the plan's. Repeats are ignored.
        """
        problem = self.problem
        steps = problem.steps_of(plan)
        # The steps are reversed so that an op that is recomputed gets its first run's device.
        device_of = dict(zip(steps.item[::-1].tolist(), steps.device[::-1].tolist(), strict=True))
        return [device_of[op] for op in problem.greedy_order.tolist()]
