"""Seeded episodes and searches whose results are recorded in golden.json.

`python -m tests.release.golden NAME...` records the named cases again. Do that only for an agent
that was deliberately made stronger, or for a corrected result: released environments, `brkga` and
the greedy planners never change.
"""

import hashlib
import json
import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import regal_env

FILE = Path(__file__).with_name("golden.json")
SB3_MODEL = Path(__file__).parents[1] / "samples" / "sb3-graph-policy.zip"

LINKS = {"devices": 3, "bandwidth": 4, "latency": 2}
HARDWARE = {
    "default": {},
    "limit": {"memory_limit": "auto", **LINKS},
    "memory": {"objective": "peak_memory", "memory_limit": None},
    "overlapped": {
        "transfers": "overlapped",
        "speeds": [1, 2, 1.5],
        "memory_limit": "auto",
        **LINKS,
    },
    "pinned": {"pins": {3: 1}, "groups": [[5, 6, 9]], **LINKS},
}


def checksum(value):
    """A sum with a different weight for each position, which tolerates rounding as no hash does."""
    flat = np.asarray(value, dtype=np.float64).ravel()
    return float(flat @ (1.5 + np.sin(np.arange(flat.size))))


def checksums(observation):
    parts = observation if isinstance(observation, dict) else {"observation": observation}
    return {key: checksum(part) for key, part in parts.items()}


def digest(solution):
    if isinstance(solution, regal_env.Plan):
        solution = [
            (step.op, step.device) if isinstance(step, regal_env.Run) else (*step.tensor, step.to)
            for step in solution.steps
        ]
    return hashlib.sha256(json.dumps(solution, default=int).encode()).hexdigest()[:16]


def random_action(space, rng):
    if isinstance(space, gym.spaces.Discrete):
        return int(rng.integers(space.n))
    if isinstance(space, gym.spaces.Box):  # Gymnasium batches a MultiDiscrete space as a Box.
        return rng.integers(space.high + 1)
    return rng.integers(space.nvec)


def summary(observations, rewards):
    steps = [checksums(observation) for observation in observations]
    totals = {key: checksum([step[key] for step in steps]) for key in steps[0]}
    return {"steps": len(rewards), "rewards": checksum(rewards), **totals}


def episodes(env_id, **options):
    """Two episodes of uniform actions, most of which a mask would forbid."""
    rng, observations, rewards, ends = np.random.default_rng(0), [], [], []
    with gym.make(env_id, **options) as env:
        for seed in (1, None):
            observation, info = env.reset(seed=seed)
            observations.append(observation)
            terminated = truncated = False
            while not (terminated or truncated):
                action = random_action(env.action_space, rng)
                observation, reward, terminated, truncated, info = env.step(action)
                observations.append(observation)
                rewards.append(reward)
            ends.append(f"{sorted(info)} {digest(info['plan']) if 'plan' in info else ''}")
    return summary(observations, rewards) | {"ends": " ".join(ends)}


def vector_steps(env_id, **options):
    """Enough steps of three native vector environments for each to reset itself."""
    rng, rewards = np.random.default_rng(0), []
    envs = gym.make_vec(env_id, 3, **options)
    observations = [envs.reset(seed=1)[0]]
    for _ in range(250):
        observation, reward, *_ = envs.step(random_action(envs.action_space, rng))
        observations.append(observation)
        rewards.append(reward)
    envs.close()
    return summary(observations, rewards)


def search(make_problem, agent, budget, **options):
    with warnings.catch_warnings(action="ignore", category=regal_env.InfeasibleWarning):
        result = regal_env.solve(make_problem(), agent, budget=budget, seed=3, **options)
    return {
        "cost": result.cost,
        "score": result.score,
        "evaluations": result.evaluations,
        "solution": digest(result.solution),
        "trace": checksum([step.score for step in result.trace]),
    }


def graph_problem(hardware, suite=("synthetic-v1", "test"), graph=4):
    return regal_env.load_suite(*suite).problem(graph, **HARDWARE[hardware])


def small_problem(hardware):
    ops = [
        regal_env.Op(
            op, "", 5 + op * 7 % 11, (regal_env.Tensor(op // 2 - 1),) * (op > 1), (), (9 + op,)
        )
        for op in range(10)
    ]
    return regal_env.GraphProblem(regal_env.Graph(ops), **HARDWARE[hardware])


def optimum(hardware):
    """The cost alone, since which optimal plan the solver finds depends on its version."""
    problem = small_problem(hardware)
    return {"cost": regal_env.solve(problem, "cp-sat", budget=200, time_limit=60).cost}


def all_cases():
    replay = partial(regal_env.ReplayProblem, "sgemm-cpu-v1")
    for hardware, settings in HARDWARE.items():
        for name in ("GraphSchedule", "GraphPlacement"):
            yield f"{name} {hardware}", partial(episodes, f"regal/{name}-v0", **settings)
        yield (
            f"GraphProposal {hardware}",
            partial(episodes, "regal/GraphProposal-v0", budget=300, **settings),
        )
        dispatch = partial(episodes, "regal/GraphDispatch-v0", graphs="synthetic-v1", **settings)
        yield f"GraphDispatch {hardware}", dispatch
        problem = partial(graph_problem, hardware)
        for agent in (
            "random",
            "brkga",
            "annealing",
            "list-search",
            "heft",
            "memory-greedy",
            "one-device",
        ):
            yield f"{agent} {hardware}", partial(search, problem, agent, 600)
        if hardware != "overlapped":
            yield f"cp-sat {hardware}", partial(optimum, hardware)
    for hardware in ("default", "memory", "overlapped"):
        problem = partial(graph_problem, hardware)
        if hardware != "overlapped":
            yield f"regal {hardware}", partial(search, problem, "regal", 600)
            yield f"graph-policy {hardware}", partial(search, problem, "graph-policy", 3)
        model = partial(graph_problem, hardware, ["models-v1"], "squeezenet-infer")
        yield f"list-search model {hardware}", partial(search, model, "list-search", 300)
    for kind in ("compact", "local"):
        yield (
            f"GraphPlacement {kind}",
            partial(episodes, "regal/GraphPlacement-v0", observation=kind),
        )
    for name in ("GraphSchedule", "GraphPlacement", "SgemmReplay", "KernelReplay"):
        yield f"{name} vector", partial(vector_steps, f"regal/{name}-v0")
    for name in ("SgemmReplay", "KernelReplay"):
        yield f"{name} default", partial(episodes, f"regal/{name}-v0")
        yield f"{name} noise", partial(episodes, f"regal/{name}-v0", noise=True)
    for agent in ("random", "brkga", "annealing"):
        yield f"{agent} replay", partial(search, replay, agent, 60)
    for agent in ("bayes", "learned-tuner", "optuna", "ppo"):
        yield f"{agent} replay", partial(search, replay, agent, 16)
    default = partial(graph_problem, "default")
    yield "optuna default", partial(search, default, "optuna", 12)
    # Learning amplifies the rounding differences between processors, so these runs are short.
    small = partial(small_problem, "default")
    for agent in ("ppo", "maskable-ppo"):
        yield f"{agent} default", partial(search, small, agent, 3)
    yield "sb3 default", partial(search, small, "sb3", 3, algorithm="A2C")
    yield "sb3-model default", partial(search, default, "sb3-model", 1, model=SB3_MODEL)


CASES = dict(all_cases())


def read():
    return json.loads(FILE.read_text("utf-8"))


if __name__ == "__main__":
    results = read() | {name: CASES[name]() for name in sys.argv[1:]}
    lines = (f" {json.dumps(name)}: {json.dumps(results[name])}" for name in CASES)
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
