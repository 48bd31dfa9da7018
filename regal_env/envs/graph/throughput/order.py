"""The order in which GraphPlacement presents the ops of a throughput problem."""

import numpy as np

from regal_env._jit.arrays import Ints
from regal_env._jit.csr import owners
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.steps import Steps, is_run


def pipeline_order(problem: GraphProblem) -> Ints:
    """Return the greedy split's order, with each weight or input just before its first successor.

    Imported graphs list all weights first, and an agent would have to place those before it sees
    any op that reads them. They aren't moved if that would take the greedy split over the memory
    limit, so that the `"auto"` limit can always be met.
    """
    tables, greedy = problem.tables, problem.greedy_steps()
    runs = np.flatnonzero(is_run(tables, greedy.item))
    position, first_use = greedy.item[runs].argsort(), np.full(len(runs), len(runs))
    np.minimum.at(first_use, owners(tables.successor_start), position[tables.successors])
    is_moved = (tables.num_predecessors == 0) & (first_use < len(runs))
    rank = np.where(is_moved, 2 * first_use - 1, 2 * position)
    # A send directly precedes the op that it serves, and stays with that op.
    served = greedy.item[runs[runs.searchsorted(np.arange(len(greedy.item)))]]
    permutation = rank[served].argsort(kind="stable")
    steps = Steps(greedy.item[permutation], greedy.device[permutation])
    if problem.memory_limit is not None and not problem.evaluate_steps(steps).feasible:
        steps = greedy if problem.evaluate_steps(greedy).feasible else steps
    return steps.item.compress(is_run(tables, steps.item))
