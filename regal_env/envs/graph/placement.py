"""The environment `regal/GraphPlacement-v0`, in which each action chooses the next op's device."""

from collections.abc import Callable
from functools import partial
from typing import Any

from regal_env._jit.arrays import Ints
from regal_env.envs.arguments import check_keywords
from regal_env.envs.graph import placement_steps
from regal_env.envs.graph.base import GraphEnv
from regal_env.envs.graph.evaluation_pass import Evaluate
from regal_env.envs.graph.problem_cache import CachedProblem
from regal_env.envs.graph.problem_source import (
    DEFAULT_GRAPHS,
    GraphsArgument,
    HardwareArgument,
    TaskArgument,
)
from regal_env.envs.graph.spaces import Spaces, features, flags
from regal_env.envs.graph.state import rebuild_episode
from regal_env.envs.graph.step_batch import StepArrays, StepBatch
from regal_env.envs.graph.throughput import steps as throughput_steps
from regal_env.graph.constraints import Groups, Pins
from regal_env.graph.hardware import shows_hardware_keywords
from regal_env.graph.objective import Objective
from regal_env.graph.plan import Plan
from regal_env.graph.sim.episode import steps_taken
from regal_env.graph.sim.steps import Steps

_NOT_A_CHAIN = (
    "puts the devices in no single order of stages, which GraphPlacement requires of a contiguous "
    "problem"
)


class GraphPlacementEnv(GraphEnv):
    """Choose a device for one op at a time, while a fixed rule orders the ops and the sends.

    The ops come in `problem.greedy_order`. That is the order of the objective's greedy plan or, if
    that plan exceeds the memory limit, of the greedy plan with the smaller peak. For throughput,
    each weight or input is moved to just before its first successor, unless that takes the greedy
    plan over the limit. So the `"auto"` limit can always be met. An input that the chosen device
    lacks is sent just before the op runs. This class implements `regal/GraphPlacement-v0`.

    ## Action space

    `Discrete(devices)`: the device of the next op. If a pin or a group allows only one device, that
    device replaces any other action.

    With `contiguous=True`, a device is legal exactly if the placement can still be completed to a
    chain of stages that respects the pins and groups. The stages may take the devices in any order,
    and some device is always legal. An illegal action is replaced by the next legal one, counting
    upwards and wrapping around.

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

    `observation="local"` has the same shapes for a graph of any size. It holds `op_features` and
    `op_costs` for the next eight ops only, `device_features`, `preview`, `action_mask`, and
    `progress`, the fraction of the ops that have been placed. It also has the keys for links and
    loads, except `send_times`.

    `objective="throughput"` adds the following keys, in which loads are divided by the lower bound
    on the time per sample.

    | Key | Shape | Content |
    |---|---|---|
    | `load_features` | `(devices, 4)` | Compute load, transfer load, slack, memory in flight |
    | `load_preview` | `(devices, 3)` | The effect of placing the next op on each device |
    | `link_loads` | `(devices, devices)` | The highest load on the route, if sends are queued |

    The slack is how far the device's load is below the highest load. The memory in flight is the
    saved activations of the other microbatches, which `device_features` leaves out. `load_preview`
    holds the load that the device would have and, divided by the largest cost, how much that load
    and the highest load would increase.

    ## Rewards

    Each step earns minus the increase of the partial plan's runtime, estimated peak memory or, for
    throughput, highest load of any device or link, divided by the objective's lower bound. The last
    step also corrects for the estimate's error and adds any penalty for exceeding a memory limit,
    so an episode's rewards sum to minus the plan's score.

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
    | Last step | Also `memory_limit`, `lower_bound` and, for throughput, `time_per_sample` |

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
        objective: `"runtime"`, `"peak_memory"` or `"throughput"`. Custom objectives are refused.
        hardware: A `Hardware`, a mapping of its keywords, a `.toml` or `.json` file of them, or a
            sampler `(rng, graph) -> Hardware | mapping`. It overrides a suite's hardware and any
            `Graph.hardware`, and individual hardware keywords override it. A graph that has its own
            hardware gets none of the defaults below.
        pins: The devices that particular ops must run on, as in `GraphProblem`.
        groups: Lists of ops that must share a device, as in `GraphProblem`.
        contiguous: For throughput, whether the devices must form a chain of pipeline stages.
        microbatches: For throughput, the number of microbatches, as in `GraphProblem`.
        schedule: For throughput, `"1f1b"` or `"gpipe"`, as in `GraphProblem`.
        max_ops: The number of ops that the spaces are padded to. By default, this and the next two
            are large enough for every synthetic graph and for all of `graphs`.
        max_tensors: The number of tensors that the spaces are padded to.
        max_edges: The number of edges that the spaces are padded to.
        observation: `"full"`, `"compact"` or `"local"`.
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
    step_episodes = placement_steps.step_episodes
    _write_observation = placement_steps.write_observation
    _is_ordered = True
    _objectives = (*GraphEnv._objectives, "throughput")

    @partial(shows_hardware_keywords, memory_limit="auto", latency=None)
    def __init__(
        self,
        graphs: GraphsArgument = DEFAULT_GRAPHS,
        *,
        split: str = "train",
        task: TaskArgument = None,
        evaluate: Evaluate = False,
        objective: str | Objective = "runtime",
        hardware: HardwareArgument = None,
        pins: Pins = None,
        groups: Groups = None,
        contiguous: bool = False,
        microbatches: int | None = None,
        schedule: str = "1f1b",
        max_ops: int | None = None,
        max_tensors: int | None = None,
        max_edges: int | None = None,
        observation: str = "full",
        hardware_features: bool | None = None,
        copy: bool = True,
        cache: float | str = "64MiB",
        info: str = "full",
        render_mode: str | None = None,
        **keywords: Any,
    ) -> None:
        check_keywords(GraphPlacementEnv.__init__, keywords)
        self._problem_options = {
            "contiguous": contiguous,
            "microbatches": microbatches,
            "schedule": schedule,
        }
        super().__init__(
            graphs,
            split=split,
            task=task,
            evaluate=evaluate,
            objective=objective,
            hardware=hardware,
            pins=pins,
            groups=groups,
            max_ops=max_ops,
            max_tensors=max_tensors,
            max_edges=max_edges,
            observation=observation,
            hardware_features=hardware_features,
            copy=copy,
            cache=cache,
            info=info,
            render_mode=render_mode,
            **keywords,
        )

    def _step_function(self) -> Callable[[StepArrays, int, int], None]:
        with_loads = self._cache.layout.with_loads
        return throughput_steps.step_episodes if with_loads else type(self).step_episodes

    def _observation_function(self) -> Callable[[StepBatch, bool], None]:
        with_loads = self._cache.layout.with_loads
        return throughput_steps.write_observation if with_loads else type(self)._write_observation

    def _restore(self, cached: CachedProblem, steps: Steps) -> None:
        static = cached.static.value
        episode = rebuild_episode(cached.static, steps, cached.order)
        if len(static.pipeline.pinned):
            throughput_steps.check_stages(
                static, steps_taken(episode), f"this state {_NOT_A_CHAIN}"
            )
        self._load_episode(cached, episode)

    def _count_actions(self) -> int:
        return self.num_devices

    def _observation_spaces(self) -> Spaces:
        shared = super()._observation_spaces() | {"preview": features(self.num_devices, 2)}
        return shared if self.observation == "local" else shared | {"next_op": flags(self.max_ops)}

    @property
    def op_order(self) -> Ints:
        """The indices of `problem.graph.ops`, in the order in which the episode places them."""
        return self._cached_problem().order.copy()

    def plan_to_actions(self, plan: Plan) -> list[int]:
        """Convert a plan for the current graph to actions, for imitation learning.

        Args:
            plan: A valid plan.

        Returns:
            The actions that put each op on the plan's device. The ops still run in the
                environment's order, which may differ from the plan's. Repeats are ignored.

        Raises:
            InputError: If the problem is contiguous, and the plan's devices don't form a chain of
                stages.
        """
        problem = (cached := self._cached_problem()).problem
        steps = problem.steps_of(plan)
        if problem.contiguous:
            throughput_steps.check_stages(cached.static.value, steps, f"this plan {_NOT_A_CHAIN}")
        # The steps are reversed so that an op that is recomputed gets its first run's device.
        device_of = dict(zip(steps.item[::-1].tolist(), steps.device[::-1].tolist(), strict=True))
        return [device_of[op] for op in cached.order.tolist()]
