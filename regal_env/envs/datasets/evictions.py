"""Inferring GraphRecompute's actions from a plan, which records reruns but not evictions.

A tensor is *spare* at some point of a plan if the plan doesn't read it again before it recomputes
it. Evicting only spare tensors follows the plan. The plan doesn't say in which order they went, and
that decides which ancestors are still in memory, so several orders are tried.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regal_env._jit.arrays import Floats, Ints
from regal_env.envs.datasets.episodes import InexpressibleError
from regal_env.envs.graph.recompute.env import GraphRecomputeEnv
from regal_env.envs.graph.recompute.eviction import POSITION, RUNS, EvictionEpisode
from regal_env.graph.plan import Plan
from regal_env.graph.problem import GraphProblem


class _Spare(NamedTuple):
    """The spare tensors that can be evicted at one decision."""

    size: Ints
    runs_until_recomputed: Ints  # in the plan
    added_time: Floats  # the recomputation time that evicting it would add


_PRIORITIES: tuple[Callable[[_Spare], Floats | Ints], ...] = (
    lambda spare: spare.added_time / (spare.size * spare.runs_until_recomputed),
    lambda spare: spare.runs_until_recomputed,
    lambda spare: -spare.runs_until_recomputed,
    lambda spare: spare.size,
)
"""The orders to try. In each, the tensor with the lowest value is evicted first."""


class _Accesses:
    """When a sequence of runs reads, or writes, each tensor."""

    def __init__(self, runs: Ints, start: Ints, tensors: Ints) -> None:
        """Take the tensors that each op accesses, as CSR arrays."""
        self._end = len(runs)
        keys = [
            tensors[start[op] : start[op + 1]].astype(np.int64) * (self._end + 1) + run
            for run, op in enumerate(runs)
        ]
        self._keys = np.append(np.sort(np.concatenate(keys)), np.iinfo(np.int64).max)

    def next_from(self, run: int, tensors: Ints) -> Ints:
        """Return each tensor's first access from this run on, or the number of runs if none."""
        offsets = tensors * (self._end + 1)
        found: Ints = self._keys[np.searchsorted(self._keys, offsets + run)] - offsets
        return found.clip(max=self._end)


class _Target:
    """The plan to follow."""

    def __init__(self, env: GraphRecomputeEnv, plan: Plan) -> None:
        self._tables = tables = env.problem.tables
        self.runs = _in_program_order(env.problem, env.problem.steps_of(plan).item)
        self._first_runs = np.sort(np.unique(self.runs, return_index=True)[1])
        self._reads = _Accesses(self.runs, tables.input_start, tables.inputs)
        self._writes = _Accesses(self.runs, tables.output_start, np.arange(len(tables.size)))

    def spare_tensors(self, episode: EvictionEpisode) -> tuple[Ints, _Spare]:
        now, tensors = self._next_run(episode), np.flatnonzero(episode.evictable)
        written = self._writes.next_from(now, tensors)
        is_spare = written <= self._reads.next_from(now, tensors)
        tensors, wait = tensors[is_spare], written[is_spare] - now + 1
        return tensors, _Spare(self._tables.size[tensors], wait, episode.added_time[tensors])

    def _next_run(self, episode: EvictionEpisode) -> int:
        """Find the point of the plan that an episode has reached, though it may skip reruns."""
        position, taken = episode.counts[POSITION], episode.runs[: episode.counts[RUNS]]
        if not position:
            return 0
        previous, end = self._first_runs[position - 1 : position + 1]
        now = int(previous) + 1
        for op in taken[np.argmax(taken == self.runs[previous]) + 1 :]:
            if len(matches := np.flatnonzero(self.runs[now:end] == op)):
                now += int(matches[0]) + 1
        return now


def _in_program_order(problem: GraphProblem, runs: Ints) -> Ints:
    """Move the weights and inputs among a plan's runs to where the environment runs them."""
    is_movable = (np.diff(problem.tables.input_start) == 0) & (np.bincount(runs) == 1)
    order, others = np.array(problem.graph.program_order), runs[~is_movable[runs]]
    first_runs = np.sort(np.unique(others, return_index=True)[1])
    if not np.array_equal(others[first_runs], order[~is_movable[order]]):
        raise InexpressibleError(
            "the plan reorders the ops, and GraphRecompute runs them in the graph's order"
        )
    with_reruns = iter(np.split(others, first_runs + 1))
    return np.concatenate([[op] if is_movable[op] else next(with_reruns) for op in order])


def evictions_for(env: GraphRecomputeEnv, plan: Plan) -> list[int]:
    """Return the actions that come closest to a plan, from the start of the current episode.

    They rebuild the plan itself if any order does. Otherwise they give the nearest score, and if
    possible one that is no worse.

    Raises:
        InexpressibleError: No order of evictions can follow the plan to its end.
    """
    target, start = _Target(env, plan), env.get_state()
    attempts = []
    for priority in _PRIORITIES:
        env.set_state(start)  # type: ignore[arg-type]
        if attempt := _follow(env, target, priority):
            episode = env._state.episode
            if np.array_equal(episode.runs[: episode.counts[RUNS]], target.runs):
                return attempt[1]
            attempts.append(attempt)
    if not attempts:
        raise InexpressibleError(
            "GraphRecompute has to evict a tensor at a point where the plan keeps all of them"
        )
    score = env.problem.evaluate(plan).score
    return min(attempts, key=lambda each: (each[0] > score, abs(each[0] - score)))[1]


def _follow(
    env: GraphRecomputeEnv, target: _Target, priority: Callable[[_Spare], Floats | Ints]
) -> tuple[float, list[int]] | None:
    """Finish an episode by evicting only spare tensors, and return its score and its actions."""
    episode, actions = env._state.episode, []
    while True:
        action = 0  # An episode without a decision takes one step too.
        if episode.evictable.any():
            tensors, spare = target.spare_tensors(episode)
            if not len(tensors):
                return None
            action = int(tensors[priority(spare).argmin()])
        actions.append(action)
        _, _, terminated, _, info = env.step(action)
        if terminated:
            return info["score"], actions
