"""The environment `regal/GraphSchedule-v0`, in which each action runs an op or sends a tensor."""

import numpy as np

from regal_env._jit.decorators import compiled, inner
from regal_env._jit.intrinsics import copy_flags
from regal_env.core.errors import InputError
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.context import StepContext
from regal_env.envs.graph.observation import (
    clear_observation,
    write_devices,
    write_graph,
    write_step,
)
from regal_env.envs.graph.state import take_step_if_legal
from regal_env.envs.graph.step_batch import (
    StepArrays,
    StepBatch,
    partial_score,
    step_context,
    write_reward,
)
from regal_env.graph.plan import Plan
from regal_env.graph.sim.episode import Episode
from regal_env.graph.sim.steps import is_run, num_items, send_item, sent_tensor
from regal_env.graph.sim.tables import Tables


@inner
def _take_action(tables: Tables, episode: Episode, max_ops: int, action: int) -> int:
    """Take the first legal action at or after `action`, preferring its device, and return it."""
    (num_ops, num_devices), count = tables.cost.shape, num_items(tables)
    padded, device = divmod(action, num_devices)
    requested = min(padded, num_ops) if padded < max_ops else send_item(tables, padded - max_ops)
    first = min(requested, count)
    for _ in range(num_devices):
        for offset in range(count):
            item = first + offset if first + offset < count else first + offset - count
            if take_step_if_legal(tables, episode, item, device):
                padded = item if is_run(tables, item) else max_ops + sent_tensor(tables, item)
                return int(padded * num_devices + device)
        device = (device + 1) % num_devices
    return -1


@inner
def _write_decision_state(context: StepContext) -> None:
    """Write the device features and the whole mask, which is faster than finding what changed."""
    tables, _, episode, buffers, _, _ = context
    write_devices(context)
    mask = buffers.action_mask
    copy_flags(mask, episode.can_run, tables.cost.size)
    sends = len(tables.size) * tables.cost.shape[1]
    copy_flags(mask[buffers.op_devices.size :], episode.can_send, sends)


@compiled
def _write_observation(batch: StepBatch, new_episode: bool) -> None:
    context = step_context(batch, 0)
    clear_observation(context, new_episode)
    write_graph(context)
    _write_decision_state(context)


@compiled
def _step_episodes(arrays: StepArrays, first: int, end: int) -> None:
    batch = StepBatch(*arrays)
    for env in range(first, end):
        if not batch.ended[env]:
            context = step_context(batch, env)
            episode, max_ops = context.episode, len(context.buffers.op_devices)
            before = partial_score(context.scales, episode)
            batch.actions[env] = _take_action(context.tables, episode, max_ops, batch.actions[env])
            write_reward(batch, env, context, before)
            write_step(context, episode.num_steps[0] - 1)
            _write_decision_state(context)


class GraphScheduleEnv(GraphEnv):
    """Build a plan step by step, choosing where and when each op runs and each tensor is sent.

    This class implements `regal/GraphSchedule-v0`.

    ## Action space

    `Discrete((max_ops + max_tensors) * devices)`. An action is `item * devices + device`.

    - An item below `max_ops` runs that op on the device. This is legal once the op's control inputs
      have run and the device holds its inputs, unless a pin or a group requires another device.
    - The item `max_ops + t` sends tensor `t` to the device. This is legal once the tensor has been
      produced, as long as the device lacks it and one of its consumers hasn't run.

    An illegal action is replaced by the next legal one for the same device, counting upwards and
    wrapping around. If pins and groups leave that device none, the next device is tried. So
    algorithms without action masks work too. `action_masks()` returns the mask for those with them.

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

    The columns of `op_features` are: exists; cost; input, output, temporary and persistent size; is
    final; the longest path before the op and from it, divided by the critical path; is ready; has
    run; and finish time. `graph_features` holds the largest cost and the critical path, divided by
    the runtime bound; whether the objective is runtime; whether transfers overlap; and the latency
    and the time to send the memory bound, divided by the largest cost. A device without a limit
    shows 0.

    Three more keys describe the links. They exist only if the links differ, transfers are queued or
    staged, or an op has a `transfer_cost`. `graph_features` then holds means over all pairs.

    | Key | Shape | Content |
    |---|---|---|
    | `link_features` | `(devices, devices, 6)` | See below; indexed by source and target |
    | `send_times` | `(max_tensors, 1)` | The mean time of a send, divided by the largest cost |
    | `link_clocks` | `(devices, devices)` | When the route is next free, if sends are queued |

    `link_features` holds the latency and the time to send the memory bound, divided by the largest
    cost; whether the devices share a host; and whether a send occupies the source, the target and
    the link.

    Clocks are exact, but memory is an estimate: every copy of a tensor counts until the tensor's
    last consumer has run. `observation="compact"` omits `edges`, `edge_mask` and `graph_features`,
    which only graph networks use.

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
        graphs: The graphs to sample from: a suite's name, a file, a folder, a `Graph`, a list of
            these, or a sampler `(rng) -> Graph`. With a task, it selects among the task's graphs.
        split: `"train"`, `"validation"`, `"test"` or, for `"synthetic-v1"`, `"test-unfiltered"`.
            It applies to a task, and to a suite or a folder that has splits.
        task: A `Task` or its name, which provides the graphs and the hardware of each.
        evaluate: Whether resets go through the graphs once, in order. `(i, n)` selects the share of
            environment `i` of `n`.
        objective: `"runtime"` or `"peak_memory"`. For `"throughput"`, use GraphPlacement.
        hardware: A `Hardware`, a mapping of its keywords, a `.toml` or `.json` file of them, or a
            sampler `(rng, graph) -> Hardware | mapping`. It overrides a suite's hardware and any
            `Graph.hardware`, and individual hardware keywords override it. A graph that has its own
            hardware gets none of the defaults below.
        pins: The devices that particular ops must run on, as in `GraphProblem`.
        groups: Lists of ops that must share a device, as in `GraphProblem`.
        max_ops: The number of ops that the spaces are padded to. By default, this and the next two
            are large enough for every synthetic graph and for all of `graphs`.
        max_tensors: The number of tensors that the spaces are padded to.
        max_edges: The number of edges that the spaces are padded to.
        observation: `"full"` or `"compact"`.
        hardware_features: Whether to observe per-device costs and links. By default they are
            observed if the first problems need them, or if `hardware` is a sampler.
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
        >>> import gymnasium as gym
        >>> import regal_env
        >>> env = gym.make("regal/GraphSchedule-v0", memory_limit=None)
        >>> observation, info = env.reset(seed=0)
        >>> terminated, total = False, 0.0
        >>> while not terminated:
        ...     action = observation["action_mask"].argmax()  # The first legal action.
        ...     observation, reward, terminated, truncated, info = env.step(action)
        ...     total += reward
        >>> abs(total + info["score"]) < 1e-9
        True
    """

    step_episodes = _step_episodes
    _write_observation = _write_observation

    def _count_actions(self) -> int:
        return (self.max_ops + self.max_tensors) * self.num_devices

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """Convert a plan for the current graph to actions, for imitation learning.

        Args:
            plan: A valid plan.

        Returns:
            The actions that build exactly this plan from the start of an episode.

        Raises:
            InputError: If the plan recomputes, or sends a tensor after its last consumer has run.
        """
        problem, max_ops = self.problem, self._cache.layout.capacity.ops
        steps, tables = problem.steps_of(plan), problem.tables
        if problem.recompute and plan.recomputes:
            raise InputError("GraphSchedule's actions can't express a plan that recomputes")
        is_op = is_run(tables, steps.item)
        padded = np.where(is_op, steps.item, max_ops + sent_tensor(tables, steps.item))
        actions: list[int] = (padded * problem.hardware.devices + steps.device).tolist()
        # Every step of a valid plan is legal, except a send after the tensor's last consumer.
        ran_at = np.empty(len(tables.cost), dtype=np.int64)
        ran_at[steps.item[is_op]] = np.flatnonzero(is_op)
        last_read = np.full(num_items(tables), -1)
        np.maximum.at(last_read, send_item(tables, tables.inputs), ran_at[tables.readers])
        for index in np.flatnonzero(~is_op & (last_read[steps.item] < np.arange(len(is_op)))):
            raise InputError(
                f"steps[{index}] is a needless send, which no action makes: "
                "every consumer of its tensor has run"
            )
        return actions
