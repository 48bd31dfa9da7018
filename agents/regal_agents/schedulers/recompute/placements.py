"""Placements for several devices, which `list-search` finds without recomputation."""

import contextlib
from dataclasses import replace

import numpy as np

from regal_agents.blackbox.annealing import annealing
from regal_agents.schedulers.list_search import list_search
from regal_agents.schedulers.pipeline import pipeline_search
from regal_agents.schedulers.recompute.incumbent import Incumbent
from regal_env import Agent, Evaluator, GraphProblem, Outcome, Plan, SearchOver


def placement_agent(problem: GraphProblem) -> Agent:
    """Return `list-search`, `pipeline-search` or, for an objective of neither, `annealing`."""
    agents = (list_search, pipeline_search, annealing)
    return next(agent for agent in agents if agent.supports_objective(problem.objective))


def run_placement_agent(
    incumbent: Incumbent, rng: np.random.Generator, share: float, *, slack: float | None = 1
) -> Outcome[Plan] | None:
    """Run `placement_agent` on a share of the budget and time, and offer its best plan.

    Args:
        incumbent: The run's incumbent, which is the starting plan if it has no repeats.
        rng: The source of all random choices.
        share: The fraction of the whole run to spend.
        slack: The factor by which to raise the memory limits, or None to remove them.

    Returns:
        The plan's outcome under the real limits, or None if nothing is left to spend.
    """
    outer, problem = incumbent.evaluator, incumbent.problem
    if (share := min(share, 1 - incumbent.progress)) <= 0:
        return None
    relaxed = problem if slack == 1 else _with_higher_limits(problem, slack)
    budget = max(1, min(round(share * outer.budget), outer.evaluations_left - 1))
    seconds = outer.max_seconds and share * outer.max_seconds
    # A budget that only a time limit ends is unlimited for the inner run too.
    is_unlimited = outer.remaining < outer.evaluations_left
    evaluator = Evaluator(relaxed, None if is_unlimited else budget, max_seconds=seconds)
    with evaluator.clock.excluding_compilation(), contextlib.suppress(SearchOver):
        if incumbent.best and not incumbent.best.solution.recomputes and slack == 1:
            evaluator.start = evaluator.outcome(incumbent.best.solution)
        if evaluator.remaining:
            placement_agent(problem)(evaluator, rng)
    assert evaluator.best
    outcome = problem.evaluate_steps(relaxed.steps_of(evaluator.best.solution))
    incumbent.charge(evaluator.spent - 1)
    incumbent.offer(outcome)
    return outcome


def _with_higher_limits(problem: GraphProblem, slack: float | None) -> GraphProblem:
    limits = [int(limit * slack) if limit and slack else None for limit in problem.hardware.limits]
    ids, tables = [op.id for op in problem.graph.ops], problem.tables
    groups: dict[int, list[int]] = {}
    for op, leader in zip(ids, tables.leader.tolist(), strict=True):
        groups.setdefault(leader, []).append(op)
    return GraphProblem(
        problem.graph,
        objective=problem.objective_definition,
        hardware=replace(problem.hardware, memory_limit=tuple(limits)),
        pins={op: pin for op, pin in zip(ids, tables.pinned.tolist(), strict=True) if pin >= 0},
        groups=[group for group in groups.values() if len(group) > 1],
    )
