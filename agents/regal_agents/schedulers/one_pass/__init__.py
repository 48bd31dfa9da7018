"""The `one-pass` agent: the best plan among those of all heuristics that need no search."""

import numpy as np

from regal_env import Agent, Evaluator, Plan


def search(evaluator: Evaluator[Plan], rng: np.random.Generator) -> None:
    """Run every one-pass heuristic that applies to the problem, and keep the best plan.

    These are list scheduling, HEFT, one device, the greedy planners, memory-greedy, splits by
    layer, greedy eviction and square-root checkpointing. Each plan counts as an evaluation, and a
    budget of 100 covers all of them on up to 8 devices. The result's `notes` name the `heuristic`
    whose plan won.

    Args:
        evaluator: The evaluator of a graph problem.
        rng: Has no effect on the result, because every heuristic is deterministic.
    """
    with evaluator.clock.paused():  # Loading compiled code doesn't count towards a time limit.
        from regal_agents.schedulers.one_pass.heuristics import applicable_heuristics

    for name, run in applicable_heuristics(evaluator, rng):
        evaluator.require_budget()
        improvements = len(evaluator.trace)
        try:
            run()
        finally:  # The budget can end within a heuristic, after one of its plans has won.
            if len(evaluator.trace) > improvements:
                evaluator.notes["heuristic"] = name


search.__name__ = "one-pass"
one_pass = Agent(search, ["graph"], reads_costs=True, features=["recompute"])
