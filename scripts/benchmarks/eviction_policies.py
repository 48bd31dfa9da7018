"""Train MaskablePPO on GraphRecompute, and compare it with random and greedy eviction.

The policy is trained on the training split of `training-v1`. Every policy then runs one episode on
each held-out graph, and on five real training graphs. The table gives the mean extra time of the
plans that meet the limit, and the number of plans that don't.

    python scripts/benchmarks/eviction_policies.py --steps 20000
"""

import argparse
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO

from regal_agents.sb3.graph_policy import GraphPolicy
from regal_env.envs.sb3 import make_vec_env
from regal_env.toolkit.envs import greedy_eviction_action

ENV_ID = "regal/GraphRecompute-v0"
MODELS = [
    f"models-v1/{name}-train" for name in ("bert-base", "resnet50", "gpt2", "t5-small", "unet")
]
Policy = Callable[[dict[str, Any]], Any]


def train(network: str, steps: int, seed: int, limit: str) -> MaskablePPO:
    """Train a policy on the default graphs."""
    envs = make_vec_env(ENV_ID, 16, seed, observation="compact", memory_limit=limit)
    policy = GraphPolicy if network == "graph" else "MultiInputPolicy"
    rate = 3e-3 if network == "graph" else 1e-3
    model = MaskablePPO(
        policy,
        envs,
        rate,
        n_steps=32,
        batch_size=128,
        n_epochs=4,
        gamma=1,
        gae_lambda=0.8,
        seed=seed,
    )
    return model.learn(steps)


def with_spaces_of(env: gym.Env[Any, Any], model: MaskablePPO) -> Policy | None:
    """Return the model's most likely action as a function, or None if it doesn't fit the spaces."""
    policy = model.policy
    if isinstance(policy, GraphPolicy):
        policy = GraphPolicy(env.observation_space, env.action_space, lambda _: 0.0)
        policy.load_state_dict(model.policy.state_dict())
    elif env.observation_space != model.observation_space:
        return None
    return lambda obs: policy.predict(obs, deterministic=True, action_masks=obs["action_mask"])[0]


def extra_time(env: Any, policy: Policy | None) -> str:
    """Run one episode on each of the environment's graphs, and summarise the plans."""
    if policy is None:
        return "-"
    extra, over = [], 0
    for graph in range(len(env.graphs)):
        observation, terminated = env.reset(options={"graph": graph})[0], False
        while not terminated:
            observation, _, terminated, _, info = env.step(policy(observation))
        extra += [info["extra_compute"]] * info["feasible"]
        over += not info["feasible"]
    return (f"{np.mean(extra):.1%}" if extra else "-") + f" ({over} over the limit)" * bool(over)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--networks", nargs="+", choices=("graph", "dense"), default=["graph"])
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--memory-limit", default="50%")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    options = {"observation": "compact", "memory_limit": arguments.memory_limit}
    envs = {
        f"training-v1/{arguments.split}": gym.make(ENV_ID, split=arguments.split, **options),
        "Five real training graphs": gym.make(ENV_ID, graphs=MODELS, **options),
    }
    rng = np.random.default_rng(arguments.seed)

    def print_row(name: str, policies: list[Any]) -> None:
        print(f"| {name} | {' | '.join(map(extra_time, envs.values(), policies))} |", flush=True)

    print(f"| Policy | {' | '.join(envs)} |\n|---|--:|--:|")
    print_row("Random", [lambda obs: rng.choice(np.flatnonzero(obs["action_mask"]))] * len(envs))
    print_row("Greedy", [greedy_eviction_action] * len(envs))
    for network in arguments.networks:
        model = train(network, arguments.steps, arguments.seed, arguments.memory_limit)
        print_row(f"MaskablePPO, {network}", [with_spaces_of(env, model) for env in envs.values()])


if __name__ == "__main__":
    main()
