"""Agents that trade time for memory by running ops more than once, and a bound on that time.

On a problem without `recompute=True` they add no repeats.
"""

import numpy as np

from regal_agents.schedulers.recompute.bound import extra_compute_bound
from regal_env import Agent, Evaluator, GraphProblem, Plan
from regal_env.toolkit import whole_number

__all__ = [
    "extra_compute_bound",
    "greedy_eviction",
    "recompute_exact",
    "recompute_search",
    "sqrt_checkpointing",
]


def evict(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Run the ops in order, and evict the tensor that is cheapest to recompute when memory is full.

    This is the heuristic of Dynamic Tensor Rematerialization, with exact knowledge of future uses.
    On several devices it takes the placement and order of `GraphProblem.greedy_steps`.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Unused, because the algorithm is deterministic.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.recompute.baselines import apply_heuristic
        from regal_agents.schedulers.recompute.eviction import evict_greedily
        from regal_agents.schedulers.recompute.tasks import default_placement

    assert isinstance(evaluator.problem, GraphProblem)
    _, outcome = apply_heuristic(default_placement(evaluator.problem), evict_greedily)
    evaluator.evaluate(outcome.solution)


def checkpoint(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Keep checkpoints between about √n segments of the forward pass, and recompute the rest once.

    This is the rule of Chen et al., with the number of segments tuned to the memory limit. On
    several devices it takes the placement and order of `GraphProblem.greedy_steps`.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Unused, because the algorithm is deterministic.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.recompute.baselines import apply_heuristic
        from regal_agents.schedulers.recompute.checkpointing import checkpoint_segments
        from regal_agents.schedulers.recompute.tasks import default_placement

    assert isinstance(evaluator.problem, GraphProblem)
    _, outcome = apply_heuristic(default_placement(evaluator.problem), checkpoint_segments)
    evaluator.evaluate(outcome.solution)


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Optimise both the order and the repeats by simulated annealing, from the greedy plan.

    Every 2,000 moves count as one evaluation. On several devices, `list-search` finds the
    placements. The result's `notes` say whether the plan was proved `optimal`, which ends the run
    early, and on one device they give an `extra_compute_bound` that holds for any order.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of all random choices.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.recompute.phases import run

    run(evaluator, rng)


def solve_exactly(
    evaluator: Evaluator[Plan], rng: np.random.Generator, *, max_states: int = 1_000_000
) -> None:
    """Find an optimal plan for at most 64 ops on one device, as a shortest path over memory states.

    The result's `notes` hold the `status`, and whether the plan was proved `optimal` or the problem
    `infeasible`. On several devices it warns, and runs `recompute-search` instead.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: The source of random choices on several devices.
        max_states: The number of states after which it gives up the proof.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.recompute.proof import run

    run(evaluator, rng, whole_number("max_states", max_states))


greedy_eviction = Agent(evict, ["graph"], reads_costs=True, features=["recompute"])
sqrt_checkpointing = Agent(checkpoint, ["graph"], reads_costs=True, features=["recompute"])
recompute_search = Agent(search, ["graph"], reads_costs=True, features=["recompute"])
recompute_exact = Agent(
    solve_exactly,
    ["graph"],
    reads_costs=True,
    objectives=("runtime", "peak_memory"),
    features=["recompute"],
)
