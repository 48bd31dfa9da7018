"""Graphs, plans and kernels for tests."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from regal_env import (
    Graph,
    Kernel,
    Launch,
    Op,
    Output,
    ParameterSpace,
    Plan,
    Run,
    Send,
    Status,
    Tensor,
)
from regal_env.tuning.replay.recording import Row, from_rows

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests" / "samples"


def slow(*values, **keywords):
    """One case of a test, which the default run leaves to CI."""
    return pytest.param(*values, marks=pytest.mark.slow, **keywords)


def with_slow_marks(agents):
    """As a test's parameters. Those of Stable-Baselines3 learn as they search."""
    return [slow(name) if name in ("ppo", "maskable-ppo", "sb3") else name for name in agents]


def diamond():
    """1 feeds 2 and 3, which feed 4. On two devices the best runtime is 10 + 30 + 5."""
    return Graph(
        (
            Op(1, "split", 10, output_sizes=(100,)),
            Op(2, "left", 30, (Tensor(1),), output_sizes=(20,)),
            Op(3, "right", 25, (Tensor(1),), output_sizes=(40,)),
            Op(4, "join", 5, (Tensor(2), Tensor(3)), output_sizes=(8,)),
        ),
        "diamond",
    )


def diamond_plan():
    return Plan([Run(1, 0), Send((1, 0), 1), Run(2, 0), Run(3, 1), Send((3, 0), 0), Run(4, 0)])


def chains(count=4, length=3):
    """Independent chains: keeping each on one device, and half on either, reaches the bound."""
    return Graph(
        Op(op, f"op{op}", 10, (Tensor(op - 1),) if op % length else (), output_sizes=(10,))
        for op in range(count * length)
    )


def random_graph(rng, max_ops=14):
    """With all that real files have: shuffled ops, repeated edges, weights, unknown sizes."""
    ids, ops = rng.permutation(100)[: rng.integers(1, max_ops + 1)].tolist(), []

    def sometimes(probability):
        return int(rng.integers(-5, 60)) if rng.random() < probability else 0

    def some(choices):
        count = rng.integers(4) if choices else 0
        return tuple(choices[rng.integers(len(choices))] for _ in range(count))

    for op_id in ids:
        tensors = [Tensor(op.id, port) for op in ops for port in range(len(op.output_sizes))]
        is_weight = rng.random() < 0.15
        op = Op(
            op_id,
            cost=abs(sometimes(0.9)),
            inputs=() if is_weight else some(tensors),
            control_inputs=some([op.id for op in ops]) if rng.random() < 0.4 else (),
            output_sizes=(0,)
            if is_weight
            else tuple(sometimes(0.9) for _ in range(rng.integers(4))),
            temporary_memory=sometimes(0.3),
            persistent_memory=sometimes(1 if is_weight else 0.15),
            is_final=bool(rng.random() < 0.2),
        )
        ops.append(op)
    return Graph([ops[index] for index in rng.permutation(len(ops))])


def random_links(rng):
    if rng.random() < 0.3:
        return {}
    return {"bandwidth": float(rng.uniform(0.5, 9)), "latency": float(rng.integers(4))}


def random_hardware(rng, devices):
    """Links, either kind of transfers, and sometimes speeds: keywords of the oracle's too."""
    speeds = rng.choice([0.5, 1.0, 3.0], devices).tolist() if rng.random() < 0.4 else None
    transfers = str(rng.choice(["blocking", "overlapped"]))
    return {**random_links(rng), "transfers": transfers, "speeds": speeds}


def random_topology(rng, devices, transfers):
    """Keywords for the oracle too: matrices with missing links, hosts, a network and CPUs."""
    hardware = {"devices": devices, "transfers": transfers, **random_links(rng)}
    if rng.random() < 0.7:
        bandwidth = rng.choice([0, 0, 0.5, 2, 3, 8, np.inf], (devices, devices))
        ring = rng.permutation(devices)  # These links keep the topology connected.
        bandwidth[ring, np.roll(ring, 1)] = rng.choice([1, 4], devices)
        hardware["bandwidth"] = bandwidth.tolist()
    if rng.random() < 0.5:
        hardware["latency"] = rng.integers(4, size=(devices, devices)).tolist()
    if rng.random() < 0.5:
        hardware["hosts"] = np.unique(rng.integers(3, size=devices), return_counts=True)[1].tolist()
        hardware["network_bandwidth"] = [None, 0.25][rng.integers(2)]
        hardware["network_latency"] = [None, 0, 7][rng.integers(3)]
    if rng.random() < 0.3:
        hardware["speeds"] = rng.choice([0.5, 1.0, 3.0], devices).tolist()
    return hardware | {"cpus": int(rng.integers(min(devices, 2) + 1)) * ("hosts" not in hardware)}


def with_transfer_costs(rng, graph):
    """The graph, with a measured transfer time on about a fifth of its ops."""
    return Graph(
        replace(op, transfer_cost=float(rng.integers(9))) if rng.random() < 0.2 else op
        for op in graph.ops
    )


def with_device_costs(rng, graph, devices):
    """The graph, with a cost for each device on about a third of its ops."""
    return Graph(
        replace(op, cost=tuple(rng.integers(40, size=devices).tolist()))
        if rng.random() < 0.3
        else op
        for op in graph.ops
    )


def random_ties(rng, graph, devices):
    """Pins and groups that don't contradict each other."""
    ids = rng.permutation([op.id for op in graph.ops]).tolist()
    groups = [group for group in (ids[:3], ids[3:5], ids[4:7]) if group]
    return {"groups": groups, "pins": {op: int(rng.integers(devices)) for op in ids[:1] + ids[7:9]}}


def obeys(plan, *, pins, groups):
    where = {step.op: step.device for step in plan.steps if isinstance(step, Run)}
    return all(where[op] == device for op, device in pins.items()) and all(
        len({where[op] for op in group}) == 1 for group in groups
    )


def random_plan(rng, graph, devices, *, needless=0.0):
    """Any placement, any order, and each send at any legal moment; some needless, if asked."""
    where = {op.id: int(rng.integers(devices)) for op in graph.ops}
    sends = {(t, where[op.id]) for op in graph.ops for t in op.inputs} | {
        (t, device) for t in graph.tensors for device in range(devices) if rng.random() < needless
    }
    sends = sorted((t, device) for t, device in sends if device != where[t.producer])
    left = [Run(op.id, where[op.id]) for op in graph.ops] + [Send(*send) for send in sends]
    steps = []

    def is_ready(step):
        ran = {done.op for done in steps if isinstance(done, Run)}
        if isinstance(step, Send):
            return step.tensor.producer in ran
        op = graph.op(step.op)
        return set(op.predecessors) <= ran and not any(
            Send(tensor, step.device) in left for tensor in op.inputs
        )

    while left:
        ready = [step for step in left if is_ready(step)]
        steps.append(ready[rng.integers(len(ready))])
        left.remove(steps[-1])
    return Plan(steps)


_DOUBLE = """
__kernel void twice(const __global float* x, __global float* y) {
  const size_t i = get_global_id(0);
  #if FAULT == 1
  y[i] = 2.001f * x[i];
  #elif FAULT == 2
  if (i > 0) y[i] = 2.0f * x[i];
  #elif FAULT == 3
  this is not OpenCL;
  #elif FAULT == 4
  while (((volatile __global const float*)x)[i] < 2.0f) {}
  #elif FAULT == 5
  *(volatile __global float*)(ulong)(8 + (x[i] > 2.0f)) = 1.0f;
  #elif FAULT == 8
  y[i] = 2.0f * x[i];
  if (i == 0) y[get_global_size(0)] = x[get_global_size(0)];
  #elif FAULT == 9
  y[i] = 2.0f * x[i];
  if (i == 0) y[-3] = 0.0f;
  #elif FAULT == 10
  y[i] = 2.0f * x[i];
  ((__global float*)x)[i] = 0.0f;
  #elif FAULT == 11
  float sum = 0.0f;
  for (int k = 0; k < 20000; ++k) sum = sum * 0.5f + x[i];
  y[i] = sum;
  #else
  if (FAULT == 7 && i == 0) printf("hello\\n");
  y[i] = 2.0f * x[i];
  #endif
}
"""
FAULTS = [
    "none",
    "inexact",
    "unwritten",
    "syntax",
    "endless",
    "segfault",
    "ragged launch",
    "prints",
    "past the end",
    "before the start",
    "changes its input",
    "slow",
]


def _twice_launch(items, config):
    return Launch((items + (config["FAULT"] == FAULTS.index("ragged launch")),), (config["GROUP"],))


def _twice_arguments(items, rng):
    x = rng.random(items, dtype=np.float32)
    return x, Output(2 * x.astype(np.float64), 1e-6)


def twice(faults=("none",), groups=(8, 16, 32), size=4096):
    """y = 2 x: a real kernel that builds quickly, and misbehaves on request."""
    values = {"FAULT": [FAULTS.index(fault) for fault in faults], "GROUP": groups}
    return Kernel(
        name="twice",
        source=_DOUBLE,
        space=ParameterSpace(values),
        launch=partial(_twice_launch, size),
        arguments=partial(_twice_arguments, size),
    )


def sized(size=64, groups=(8,)):
    """`twice`, as a kernel that has cases."""
    return replace(
        twice(groups=groups, size=size),
        case={"size": size, "below zero": -3},
        cases=[{"size": 64}, {"size": 128}, {"size": 256}],
    )


def twice_config(fault, group=8):
    return {"FAULT": FAULTS.index(fault), "GROUP": group}


def recording(time_of, values, name="made up", runs=(1.0,)):
    """Every combination, with runs that are multiples of `time_of(config)`. None is a failure."""
    rows = []
    for config in ParameterSpace(values):
        time = time_of(config)
        if time is None:
            rows.append(Row(config, Status.LAUNCH_FAILED))
        else:
            rows.append(Row(config, Status.OK, time * np.mean(runs), [time * run for run in runs]))
    return from_rows(name, rows, values)


def interrupted(evaluator, rng, *, after=3):
    """An agent whose user presses Ctrl-C."""
    evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, after))
    raise KeyboardInterrupt


def training_chain(layers, *, size=100, cost=10):
    """A forward chain, and a backward chain in which each op reads one forward op's output."""
    forward = [Op(0, "input", output_sizes=(size,))]
    for layer in range(1, layers + 1):
        forward.append(Op(layer, f"forward{layer}", cost, (Tensor(layer - 1),), (), (size,)))
    backward = [
        Op(
            op,
            f"backward{layer}",
            2 * cost,
            (Tensor(op - 1), Tensor(layer - 1)),
            output_sizes=(size,),
            is_final=layer == 1,
        )
        for op, layer in enumerate(range(layers, 0, -1), layers + 1)
    ]
    return Graph(forward + backward, "chain")


def random_plan_with_repeats(rng, graph, devices, *, relays):
    """A valid plan with recomputation. With `relays`, sends are also repeated and forwarded."""
    steps, latest, newest, sent = [], {}, {}, set()

    def send(tensor, target):
        sources = [
            source
            for source in range(devices)
            if source != target and (copy := newest.get((tensor, source)))
            if relays or (copy[1] == source and (tensor, copy, target) not in sent)
        ]
        if sources:
            source = sources[rng.integers(len(sources))]
            is_named = source != latest[tensor.producer] or rng.random() < 0.2
            steps.append(Send(tensor, target, source=source if is_named else None))
            newest[tensor, target] = copy = newest[tensor, source]
            sent.add((tensor, copy, target))

    def run(op, device):
        for tensor in op.inputs:
            if (tensor, device) not in newest or rng.random() < 0.3:
                send(tensor, device)
        if all((tensor, device) in newest for tensor in op.inputs):
            steps.append(Run(op.id, device))
            latest[op.id] = device
            for port in range(len(op.output_sizes)):
                newest[Tensor(op.id, port), device] = (len(steps), device)

    for index in graph.topological_order:
        while graph.ops[index].id not in latest:
            run(graph.ops[index], int(rng.integers(devices)))
        repeatable = [op for op in graph.ops if op.id in latest and op.may_repeat]
        while repeatable and rng.random() < 0.5:
            run(repeatable[rng.integers(len(repeatable))], int(rng.integers(devices)))
    return Plan(steps)
