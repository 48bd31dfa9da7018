"""speed.py's rows on stepping environments.

Every contender takes random legal actions, and its resets and its sampler are timed too.
"""

import os
import random
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from interleaved_timing import Line, Work, duration, over, race, rate, use_cores
from speed_search import sparse_graph

SCHEDULE, PLACEMENT = "regal_env:regal/GraphSchedule-v0", "regal_env:regal/GraphPlacement-v0"
BATCH = 256


def any_legal(mask: Any) -> int:
    legal = mask.view(np.bool_).nonzero()[0]
    return int(legal[int(random.random() * len(legal))])


def playing(env: Any, steps: int, reset: Callable[[], Any]) -> Work:
    observation = reset()

    def work() -> float:
        nonlocal observation
        for _ in range(steps):
            observation, _, ended, _, _ = env.step(any_legal(observation["action_mask"]))
            if ended:
                observation = reset()
        return steps

    return work


def playing_ours(env_id: str, steps: int, **options: Any) -> Work:
    env = gym.make(env_id, **options)
    env.reset(seed=0)
    return playing(env, steps, lambda: env.reset()[0])


def single(rounds: int) -> Iterator[Line]:
    use_cores(1)
    from JSSEnv.envs import JssEnv

    # Its `reset` has the old Gym's form, which Gymnasium's wrappers refuse, so it goes without.
    shop = JssEnv({"instance_path": files("JSSEnv") / "envs" / "instances" / "ta01"})
    field = {
        "JSSEnv": playing(shop, 4000, shop.reset),
        "GraphSchedule": playing_ours(SCHEDULE, 15000),
        "GraphPlacement": playing_ours(PLACEMENT, 15000),
    }
    seconds = race(field, rounds)
    peer = seconds.pop("JSSEnv")
    for name, own in seconds.items():
        what, target = f"{name} steps, by default", 3 if name == "GraphSchedule" else None
        yield Line(what, rate(own), f"JSSEnv 15×15: {rate(peer)}", over(peer, own), target)


@numba.njit  # type: ignore[untyped-decorator]
def _choose_legal(masks: Any, draws: Any, actions: Any) -> None:
    """Eight flags at a time: multiplying a word by `ones` adds its bytes up in the top one."""
    ones, shift = np.uint64(0x0101010101010101), np.uint64(56)
    for env in range(len(masks)):
        mask = masks[env]
        words = mask[: len(mask) // 8 * 8].view(np.uint64)
        count = mask[8 * len(words) :].sum()
        for word in words:
            count += np.int64(word * ones >> shift)
        wanted, first = int(draws[env] * count), 0
        for word in words:
            within = int(np.int64(word * ones >> shift))
            if within > wanted:
                break
            wanted, first = wanted - within, first + 8
        while first < len(mask) - 1 and (wanted or not mask[first]):
            wanted, first = wanted - mask[first], first + 1
        actions[env] = first


def playing_batch(steps: int, batch: int = BATCH, **options: Any) -> Work:
    """With a cache, it is filled beforehand, as it is late in a long training."""
    envs: Any = gym.make_vec(SCHEDULE, batch, **options)
    if options.get("cache") != 0:
        for graph in range(len(envs.envs[0].graphs)):
            envs.envs[0].reset(options={"graph": graph})
    observations = envs.reset(seed=0)[0]
    rng, actions = np.random.default_rng(0), np.zeros(batch, dtype=np.int64)

    def work() -> float:
        nonlocal observations
        resets = 0
        for draws in rng.random((steps, batch)):
            _choose_legal(observations["action_mask"], draws, actions)
            observations, _, ended, _, info = envs.step(actions)
            resets += int(np.count_nonzero(ended))  # A step that only resets isn't counted.
        assert not info["action_replaced"].any()
        return steps * batch - resets

    return work


def playing_jumanji(steps: int) -> dict[str, Work]:
    """Its JobShop as it is registered, 20 jobs on 10 machines, in each of the ways to batch it."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import jumanji
    from jumanji import wrappers

    shop = jumanji.make("JobShop-v0")

    def contender(env: Any, scanned: bool) -> Work:
        def step(carried: Any, _: None = None) -> Any:
            state, timestep, key = carried
            key, own = jax.random.split(key)
            mask = timestep.observation.action_mask
            # The first legal job from a random one on. A uniform choice would cost it more.
            jobs = mask.shape[-1]
            ranks = jax.numpy.arange(jobs) - jax.random.randint(own, (*mask.shape[:-1], 1), 0, jobs)
            action = jax.numpy.where(mask, ranks + jobs * (ranks < 0), jobs).argmin(-1)
            return (*env.step(state, action), key), None

        run = jax.jit((lambda c: jax.lax.scan(step, c, length=steps)) if scanned else step)
        keys = jax.random.split(jax.random.PRNGKey(0), BATCH + 1)
        carried = (*jax.jit(env.reset)(keys[1:]), keys[0])

        def work() -> float:
            nonlocal carried
            for _ in range(1 if scanned else steps):
                carried = run(carried)[0]
            jax.block_until_ready(carried)
            return steps * BATCH

        return work

    batched = {
        "VmapAutoResetWrapper": wrappers.VmapAutoResetWrapper(shop),
        "VmapWrapper": wrappers.VmapWrapper(wrappers.AutoResetWrapper(shop)),
    }
    return {
        f"{name}, {way}": contender(env, way == "in a scan")
        for name, env in batched.items()
        for way in ("in a scan", "a call a step")
    }


def vector(rounds: int) -> Iterator[Line]:
    use_cores(1)
    ours = {
        "compact, `copy=False`, every graph cached": playing_batch(
            1500, observation="compact", copy=False
        ),
        "compact, `copy=False`, no graph cached": playing_batch(
            500, observation="compact", copy=False, cache=0
        ),
        "full, copied, every graph cached": playing_batch(500),
    }
    theirs = playing_jumanji(100)
    seconds = race(ours | theirs, rounds)
    for way, names in (("in a scan", [*ours]), ("a call a step", [*ours][:1])):
        rivals = [seconds[name] for name in theirs if name.endswith(way)]
        fastest = min(rivals, key=lambda own: float(np.median(own)))
        for place, name in enumerate(names):
            what, peer = f"{BATCH} GraphSchedule, {name}", f"Jumanji, {way}: {rate(fastest)}"
            ratios = over(fastest, seconds[name])
            yield Line(what, rate(seconds[name]), peer, ratios, 4 if place < 2 else None)


def vector_threads(rounds: int) -> Iterator[Line]:
    use_cores(2)
    options: Any = {"split": "validation", "batch": 1024}
    two, one = race(
        {str(n): playing_batch(100, threads=n, **options) for n in (2, 1)}, rounds
    ).values()
    what = "1,024 GraphSchedule, full, copied, cached, on two threads"
    yield Line(what, rate(two), f"One: {rate(one)}", over(one, two))


def replay(rounds: int) -> Iterator[Line]:
    use_cores(1)

    def playing_replays(mode: str, steps: int) -> Work:
        envs = gym.make_vec("regal_env:regal/SgemmReplay-v0", BATCH, mode)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        actions = [envs.action_space.sample() for _ in range(steps)]
        return lambda: sum(envs.step(each)[4].get("_action", np.False_).sum() for each in actions)

    field = {
        "ours": playing_replays("vector_entry_point", 1700),
        "sync": playing_replays("sync", 17),
    }
    own, peer = race(field, rounds).values()
    yield Line(f"{BATCH} SgemmReplay", rate(own), f"`SyncVectorEnv`: {rate(peer)}", over(peer, own))


def local(rounds: int) -> Iterator[Line]:
    use_cores(1)
    field = {
        str(ops): playing_ours(
            PLACEMENT, 40000, graphs=sparse_graph(ops, None), observation="local"
        )
        for ops in (200, 20_000)
    }
    small, large = race(field, rounds).values()
    what, peer = "A local GraphPlacement step, 20,000 ops", f"200 ops: {duration(small)}"
    yield Line(what, duration(large), peer, over(large, small), 2, at_most=True)
