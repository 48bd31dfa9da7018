"""The two configurations of CP-SAT. Each does a fixed amount of work, so runs are reproducible."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

from ortools.sat.python.cp_model import CpModel, CpSolver

_MAX_BATCH = 8
_POLL_SECONDS = 0.05
# These are in CP-SAT's deterministic time, of which one unit takes up to a minute on our models.
_TREE_WORK = 0.02
_NEIGHBOURHOOD_WORK = 0.03
_NEIGHBOURHOODS = 32


def tree_search(seed: int, effort: int) -> CpSolver:
    """Create a single-threaded complete search, the only one whose bounds and proofs are trusted.

    Presolve is off, because in OR-Tools 9.15 it can cut off the optimum when sizes are gigabytes.
    """
    solver = _new_solver(seed, 1)
    solver.parameters.cp_model_presolve = False
    solver.parameters.max_deterministic_time = _TREE_WORK * effort
    return solver


def neighbourhood_search(seed: int, effort: int, threads: int) -> CpSolver:
    """Create a large neighbourhood search, which re-solves parts of the hinted plan in batches.

    Any number of threads from two up gives the same plan. With one thread, the solver ignores the
    batches and gives a different plan.
    """
    # A batch's tasks can't build on each other, so large batches pay off only once gains are rare.
    batch = min(max(2, effort), _MAX_BATCH)
    solver = _new_solver(seed, min(threads, batch))
    parameters = solver.parameters
    parameters.use_lns_only = True
    parameters.interleave_search = True
    parameters.interleave_batch_size = batch
    parameters.max_num_deterministic_batches = _NEIGHBOURHOODS * effort // batch
    parameters.lns_initial_deterministic_limit = _NEIGHBOURHOOD_WORK
    parameters.merge_text_format(
        "subsolver_params { name: 'lns_base' cp_model_probing_level: 0 linearization_level: 0"
        " max_size_to_create_precedence_literals_in_disjunctive: 0 }"
    )
    return solver


def _new_solver(seed: int, threads: int) -> CpSolver:
    solver = CpSolver()
    parameters = solver.parameters
    parameters.random_seed = seed
    parameters.num_workers = threads
    # The solver's own handler would swallow Ctrl-C.
    parameters.catch_sigint_signal = False
    # On a hundred ops, each of these features would take most of the time and gain little.
    parameters.linearization_level = 0
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.use_precedences_in_disjunctive_constraint = False
    return solver


def run_solver(solver: CpSolver, model: CpModel, deadline: float) -> str:
    """Solve until done or until `time.monotonic()` reaches the deadline, and return the status.

    The solver runs in another thread, so that this one can receive signals. It isn't given the
    deadline as a time limit, since it would stop early based on its own estimate.
    """
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solver.solve, model)
        try:
            while not solving.done() and time.monotonic() < deadline:
                wait([solving], _POLL_SECONDS)
        finally:
            while not solving.done():  # A request that comes before the search starts is lost.
                solver.stop_search()
                wait([solving], _POLL_SECONDS)
    status: str = solver.status_name(solving.result())
    if status == "MODEL_INVALID":
        raise RuntimeError(f"CP-SAT refused the model: {solver.solution_info()}")
    return status
