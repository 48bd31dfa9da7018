"""speed.py's benchmarks of environment steps.

Every environment takes random legal actions. Resets and action sampling are included in the time.
"""

import os
import random
from collections.abc import Callable, Iterator
from importlib.resources import files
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
from speed_search import sparse_graph

SCHEDULE, PLACEMENT = "regal_env:regal/GraphSchedule-v0", "regal_env:regal/GraphPlacement-v0"
BATCH = 256


def sample_legal_action(mask: Any) -> int:
    legal = mask.view(np.bool_).nonzero()[0]
    return int(legal[int(random.random() * len(legal))])


def env_workload(env: Any, steps: int, reset: Callable[[], Any]) -> Workload:
    observation = reset()

    def work() -> float:
        nonlocal observation
        for _ in range(steps):
            observation, _, ended, _, _ = env.step(sample_legal_action(observation["action_mask"]))
            if ended:
                observation = reset()
        return steps

    return work


def regal_workload(env_id: str, steps: int, **options: Any) -> Workload:
    env = gym.make(env_id, **options)
    env.reset(seed=0)
    return env_workload(env, steps, lambda: env.reset()[0])


def single(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    from JSSEnv.envs import JssEnv

    # JSSEnv runs unwrapped, because Gymnasium's wrappers reject its old Gym-style `reset`.
    shop = JssEnv({"instance_path": files("JSSEnv") / "envs" / "instances" / "ta01"})
    workloads = {
        "JSSEnv": env_workload(shop, 4000, shop.reset),
        "GraphSchedule": regal_workload(SCHEDULE, 15000),
        "GraphPlacement": regal_workload(PLACEMENT, 15000),
    }
    seconds = time_interleaved(workloads, rounds)
    baseline = seconds.pop("JSSEnv")
    for name, ours in seconds.items():
        label, target = f"{name} steps, default settings", 3 if name == "GraphSchedule" else None
        yield TableRow(
            label,
            rate(ours),
            f"JSSEnv 15×15: {rate(baseline)}",
            paired_ratios(baseline, ours),
            target,
        )


@numba.njit  # type: ignore[untyped-decorator]
def _sample_legal_actions(masks: Any, uniforms: Any, actions: Any) -> None:
    """Write a uniformly sampled legal action for each environment into `actions`.

    The mask is counted eight bytes at a time: multiplying a 64-bit word by `ones` sums its bytes
    into the highest byte.
    """
    ones, shift = np.uint64(0x0101010101010101), np.uint64(56)
    for env in range(len(masks)):
        mask = masks[env]
        words = mask[: len(mask) // 8 * 8].view(np.uint64)
        count = mask[8 * len(words) :].sum()
        for word in words:
            count += np.int64(word * ones >> shift)
        rank, first = int(uniforms[env] * count), 0
        for word in words:
            in_word = int(np.int64(word * ones >> shift))
            if in_word > rank:
                break
            rank, first = rank - in_word, first + 8
        while first < len(mask) - 1 and (rank or not mask[first]):
            rank, first = rank - mask[first], first + 1
        actions[env] = first


def vector_workload(steps: int, batch: int = BATCH, **options: Any) -> Workload:
    """Return a workload that steps a GraphSchedule vector environment.

    If the problem cache is enabled, it is filled first, as it would be late in a long training run.
    """
    envs: Any = gym.make_vec(SCHEDULE, batch, **options)
    if options.get("cache") != 0:
        for graph in range(len(envs.envs[0].graphs)):
            envs.envs[0].reset(options={"graph": graph})
    observations = envs.reset(seed=0)[0]
    rng, actions = np.random.default_rng(0), np.zeros(batch, dtype=np.int64)

    def work() -> float:
        nonlocal observations
        resets = 0
        for uniforms in rng.random((steps, batch)):
            _sample_legal_actions(observations["action_mask"], uniforms, actions)
            observations, _, ended, _, info = envs.step(actions)
            resets += int(np.count_nonzero(ended))  # A step that only resets isn't counted.
        assert not info["action_replaced"].any()
        return steps * batch - resets

    return work


def jumanji_workloads(steps: int) -> dict[str, Workload]:
    """Return a workload for each way of batching Jumanji's JobShop (20 jobs, 10 machines)."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import jumanji
    from jumanji import wrappers

    shop = jumanji.make("JobShop-v0")

    def make_workload(env: Any, scanned: bool) -> Workload:
        def step(carry: Any, _: None = None) -> Any:
            state, timestep, key = carry
            key, subkey = jax.random.split(key)
            mask = timestep.observation.action_mask
            # Take the first legal job after a random offset. Uniform sampling would be slower.
            jobs = mask.shape[-1]
            ranks = jax.numpy.arange(jobs) - jax.random.randint(
                subkey, (*mask.shape[:-1], 1), 0, jobs
            )
            action = jax.numpy.where(mask, ranks + jobs * (ranks < 0), jobs).argmin(-1)
            return (*env.step(state, action), key), None

        run = jax.jit((lambda c: jax.lax.scan(step, c, length=steps)) if scanned else step)
        keys = jax.random.split(jax.random.PRNGKey(0), BATCH + 1)
        carry = (*jax.jit(env.reset)(keys[1:]), keys[0])

        def work() -> float:
            nonlocal carry
            for _ in range(1 if scanned else steps):
                carry = run(carry)[0]
            jax.block_until_ready(carry)
            return steps * BATCH

        return work

    batched = {
        "VmapAutoResetWrapper": wrappers.VmapAutoResetWrapper(shop),
        "VmapWrapper": wrappers.VmapWrapper(wrappers.AutoResetWrapper(shop)),
    }
    return {
        f"{name}, {mode}": make_workload(env, mode == "in a scan")
        for name, env in batched.items()
        for mode in ("in a scan", "one call per step")
    }


def vector(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    ours = {
        "compact, `copy=False`, every graph cached": vector_workload(
            1500, observation="compact", copy=False
        ),
        "compact, `copy=False`, no graph cached": vector_workload(
            500, observation="compact", copy=False, cache=0
        ),
        "full, copied, every graph cached": vector_workload(500),
    }
    jumanji = jumanji_workloads(100)
    seconds = time_interleaved(ours | jumanji, rounds)
    for mode, names in (("in a scan", [*ours]), ("one call per step", [*ours][:1])):
        baselines = [seconds[name] for name in jumanji if name.endswith(mode)]
        fastest = min(baselines, key=lambda times: float(np.median(times)))
        for index, name in enumerate(names):
            label, baseline = f"{BATCH} GraphSchedule, {name}", f"Jumanji, {mode}: {rate(fastest)}"
            ratios = paired_ratios(fastest, seconds[name])
            yield TableRow(label, rate(seconds[name]), baseline, ratios, 4 if index < 2 else None)


def vector_threads(rounds: int) -> Iterator[TableRow]:
    use_cores(2)
    options: Any = {"split": "validation", "batch": 1024}
    two, one = time_interleaved(
        {str(n): vector_workload(100, threads=n, **options) for n in (2, 1)}, rounds
    ).values()
    label = "1,024 GraphSchedule, full, copied, cached, on two threads"
    yield TableRow(label, rate(two), f"One thread: {rate(one)}", paired_ratios(one, two))


def replay(rounds: int) -> Iterator[TableRow]:
    use_cores(1)

    def replay_workload(mode: str, steps: int) -> Workload:
        envs = gym.make_vec("regal_env:regal/SgemmReplay-v0", BATCH, mode)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        actions = [envs.action_space.sample() for _ in range(steps)]
        return lambda: sum(envs.step(each)[4].get("_action", np.False_).sum() for each in actions)

    workloads = {
        "ours": replay_workload("vector_entry_point", 1700),
        "sync": replay_workload("sync", 17),
    }
    ours, baseline = time_interleaved(workloads, rounds).values()
    yield TableRow(
        f"{BATCH} SgemmReplay",
        rate(ours),
        f"`SyncVectorEnv`: {rate(baseline)}",
        paired_ratios(baseline, ours),
    )


def local(rounds: int) -> Iterator[TableRow]:
    use_cores(1)
    workloads = {
        str(ops): regal_workload(
            PLACEMENT, 40000, graphs=sparse_graph(ops, None), observation="local"
        )
        for ops in (200, 20_000)
    }
    small, large = time_interleaved(workloads, rounds).values()
    label, baseline = "A local GraphPlacement step, 20,000 ops", f"200 ops: {duration(small)}"
    yield TableRow(label, duration(large), baseline, paired_ratios(large, small), 2, at_most=True)
