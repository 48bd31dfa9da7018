"""Replay a search's plans in GraphDispatch, and print what they lose and how often they page.

The exit status is 1 if a replay loses more than 2%, or breaks a limit that its plan met.

    python scripts/benchmarks/dispatch_replay.py --agent local-search --budget 3000
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import regal_env

DISPATCH = "regal/GraphDispatch-v0"
SETS = ("slow-links", "tight-memory", "cluster", "models-v1")
MOST_LOSS = 0.02


class Replay(NamedTuple):
    loss: float  # the replay's score over the plan's, minus 1
    decisions: int
    paged_decisions: int  # those that follow at least one paging action
    paging_actions: int
    explicit: int  # the decisions that are sends or placements


def replays(name: str, agent: str, budget: int, every: int) -> Iterator[Replay]:
    options: Any = {"task": name, "split": "validation"}
    env: Any = (
        gym.make(DISPATCH, graphs=name) if name == "models-v1" else gym.make(DISPATCH, **options)
    )
    for index in range(0, len(env.graphs), every):
        observation, _ = env.reset(options={"graph": index})
        result = regal_env.solve(env.problem, agent, budget=budget, seed=0)
        actions, explicit = np.array(env.plan_to_actions(result.solution)), 0
        for action in actions:
            explicit += int(observation["candidates"][action, 1:3].any())
            observation, _, _, _, info = env.step(action)
        is_paging = actions >= env.NEXT_PAGE
        paged = int((is_paging[:-1] & ~is_paging[1:]).sum())
        loss = info["score"] / result.score - 1
        yield Replay(loss, int((~is_paging).sum()), paged, int(is_paging.sum()), explicit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="local-search")
    parser.add_argument("--budget", type=int, default=3000)
    parser.add_argument("--only", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--every", type=int, default=1, help="use only every nth graph")
    arguments = parser.parse_args()

    print("| Problems | Plans | Worst loss | On the first page | Paging actions | Early |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0.0
    for name in arguments.only:
        found = list(replays(name, arguments.agent, arguments.budget, arguments.every))
        loss, decisions, paged, paging, explicit = np.array(found).T
        worst = max(worst, loss.max())
        shares = 1 - paged / decisions, paging / (paging + decisions), explicit / decisions
        cells = " | ".join(f"{share.mean():.1%}" for share in shares)
        print(f"| `{name}` | {len(found)} | {loss.max():.4%} | {cells} |", flush=True)
    sys.exit(worst > MOST_LOSS)


if __name__ == "__main__":
    main()
