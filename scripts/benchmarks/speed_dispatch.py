"""speed.py's benchmarks of GraphDispatch.

Each of 256 environments takes a uniformly random candidate, so that no counted step only turns a
page. The time includes sampling and resets, and a step that only resets isn't counted. Every graph
is loaded beforehand, but a task's hardware variants are created as they are drawn.
"""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from interleaved_timing import (
    TableRow,
    Workload,
    duration,
    paired_ratios,
    rate,
    time_interleaved,
    use_cores,
)
from speed_envs import BATCH, jumanji_workloads

import regal_env

DISPATCH = "regal/GraphDispatch-v0"
SLOTS = 22


@numba.njit  # type: ignore[untyped-decorator]
def _sample_candidates(masks: Any, uniforms: Any, actions: Any) -> None:
    for env in range(len(masks)):
        actions[env] = uniforms[env] * masks[env, :SLOTS].sum()


def workload(steps: int, **options: Any) -> Workload:
    """Return a workload whose episodes are at different stages, as they are in training."""
    envs: Any = gym.make_vec(DISPATCH, BATCH, **options)
    for graph in range(len(envs.envs[0].graphs)):
        envs.envs[0].reset(options={"graph": graph})
    observations = envs.reset(seed=0)[0]
    rng, actions = np.random.default_rng(0), np.zeros(BATCH, dtype=np.int64)

    def work() -> float:
        nonlocal observations
        resets = 0
        for uniforms in rng.random((steps, BATCH)):
            _sample_candidates(observations["action_mask"], uniforms, actions)
            observations, _, ended, _, _ = envs.step(actions)
            resets += int(np.count_nonzero(ended))
        return steps * BATCH - resets

    work()
    return work


def first_pass(steps: int) -> float:
    """Return the seconds per step of a new batch, from its creation, once the code is compiled."""
    start, envs = time.perf_counter(), gym.make_vec(DISPATCH, BATCH)
    observations, actions, resets = envs.reset(seed=0)[0], np.zeros(BATCH, dtype=np.int64), 0
    for uniforms in np.random.default_rng(0).random((steps, BATCH)):
        _sample_candidates(observations["action_mask"], uniforms, actions)
        observations, _, ended, _, _ = envs.step(actions)
        resets += int(np.count_nonzero(ended))
    return (time.perf_counter() - start) / (steps * BATCH - resets)


def dispatch(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    scans = {name: work for name, work in jumanji_workloads(100).items() if name.endswith("scan")}
    seconds = time_interleaved({"ours": workload(4000)} | scans, rounds)
    fastest = min((seconds[name] for name in scans), key=lambda times: float(np.median(times)))
    baseline, ratios = (
        f"Jumanji, in a scan: {rate(fastest)}",
        paired_ratios(fastest, seconds["ours"]),
    )
    yield TableRow(
        f"{BATCH} GraphDispatch, default arguments", rate(seconds["ours"]), baseline, ratios, 3
    )
    cold = [first_pass(4000)]
    label = "The same, over the first million steps, which load the graphs"
    yield TableRow(label, rate(cold), baseline, [float(np.median(fastest)) / cold[0]])


def dispatch_tasks(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    tasks = {name: workload(1500, task=name) for name in ("slow-links", "tight-memory", "cluster")}
    seconds = time_interleaved({"default": workload(1500)} | tasks, rounds)
    default = seconds.pop("default")
    for name, ours in seconds.items():
        label, baseline = f"{BATCH} GraphDispatch, `{name}`", f"Default arguments: {rate(default)}"
        yield TableRow(label, rate(ours), baseline, paired_ratios(default, ours))


def dispatch_scaling(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    suite: Any = regal_env.load_suite("models-v2", "train")
    training = [entry for entry in suite.entries if entry["mode"] == "training"]

    def nearest_models(ops: int) -> dict[str, Any]:
        entries = sorted(training, key=lambda entry: abs(entry["ops"] - ops))[:4]
        return {"graphs": [suite[entry["name"]] for entry in entries], **suite.hardware}

    def synthetic(ops: int) -> dict[str, Any]:
        return {"graphs": [regal_env.generate_graph(seed, size=ops) for seed in range(4)]}

    for kind, options in (("training steps", nearest_models), ("synthetic graphs", synthetic)):
        # A round of the large graphs is about one episode, so that it covers all of its stages.
        workloads = {"200": workload(1000, **options(200)), "5000": workload(7000, **options(5000))}
        small, large = time_interleaved(workloads, min(rounds, 3)).values()
        label, baseline = (
            f"A GraphDispatch step, {kind} of 5,000 ops",
            f"200 ops: {duration(small)}",
        )
        yield TableRow(label, duration(large), baseline, paired_ratios(large, small), 2, True)
