"""Time limits, on a simulated clock that advances only when a solution is evaluated."""

import threading

import numpy as np
import pytest

from regal_env import (
    Agent,
    Evaluator,
    GraphProblem,
    InputError,
    ReplayProblem,
    SearchOver,
    check_agent,
    generate_graph,
    solve,
)
from regal_env.core import clock
from tests import cases

TIMES = cases.recording(lambda c: 1 + abs(c["A"] - 70) + c["B"], {"A": range(99), "B": range(99)})
TICK = 2**-10
"""The simulated seconds of one evaluation. Its multiples are exact."""


class SimulatedTime:
    def __init__(self):
        self.now, self.batches = 0.0, []

    def charge(self, problem):
        """Make each of a problem's evaluations take one tick."""
        evaluate, evaluate_keys = problem.evaluate, problem.evaluate_keys

        def one(solution):
            self.now += TICK
            return evaluate(solution)

        def several(keys):
            self.now += TICK * len(keys)
            self.batches.append(len(keys))
            return evaluate_keys(keys)

        problem.evaluate, problem.evaluate_keys = one, several
        return problem


@pytest.fixture
def time(monkeypatch):
    simulated = SimulatedTime()
    monkeypatch.setattr(clock, "perf_counter", lambda: simulated.now)
    return simulated


def graph(**settings):
    return GraphProblem(generate_graph(1), **settings)


def replay():
    return ReplayProblem(TIMES)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), True, "2"])
def test_a_time_limit_is_a_finite_positive_number(seconds):
    with pytest.raises(InputError, match="max_seconds must be"):
        solve(replay(), max_seconds=seconds)


def test_a_run_needs_a_limit():
    with pytest.raises(InputError, match="budget of evaluations, max_seconds, or both"):
        solve(replay())


def test_progress_follows_the_limit_that_is_closer(time):
    evaluator = Evaluator(time.charge(replay()), 10, max_seconds=100 * TICK)
    evaluator.evaluate({"A": 0, "B": 0})
    assert (evaluator.fraction_spent, evaluator.seconds_left) == (0.1, 99 * TICK)
    time.now = 150 * TICK
    assert (evaluator.fraction_spent, evaluator.remaining) == (1, 9)
    evaluator.evaluate({"A": 1, "B": 0})
    with pytest.raises(SearchOver):
        evaluator.evaluate({"A": 2, "B": 0})


@pytest.mark.parametrize("make", [graph, replay])
def test_a_batch_is_cut_short_at_the_limit(time, make):
    evaluator = Evaluator(problem := time.charge(make()), max_seconds=30 * TICK)
    assert evaluator.remaining == 1000 < evaluator.evaluations_left
    with pytest.raises(SearchOver):
        evaluator.evaluate_keys(problem.sample_keys(np.random.default_rng(0), 1000))
    assert evaluator.spent == 30


@pytest.mark.parametrize(("share", "minimum", "count"), [(0.25, 1, 25), (0.01, 7, 7), (0.9, 1, 50)])
def test_an_initial_sample_gets_its_share_of_the_time(time, share, minimum, count):
    evaluator = Evaluator(problem := time.charge(graph()), max_seconds=100 * TICK)
    keys = problem.sample_keys(np.random.default_rng(0), 50)
    scores = evaluator.evaluate_keys_within(keys, share, minimum)
    assert scores.tolist() == graph().evaluate_keys(keys[:count]).scores.tolist()


def test_compilation_does_not_count(time):
    from numba.core.compiler_lock import global_compiler_lock

    def search(evaluator, rng):
        with global_compiler_lock, global_compiler_lock:
            time.now += 1000
        while True:
            evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, 1))

    assert solve(time.charge(graph()), search, max_seconds=5 * TICK).evaluations == 5


def test_a_compilation_that_began_before_the_run_does_not_stop_the_clock(time):
    from numba.core.compiler_lock import global_compiler_lock

    began, may_end, stopwatch = threading.Event(), threading.Event(), clock.RunClock()

    def compile_slowly():
        with global_compiler_lock:
            began.set()
            may_end.wait()

    (thread := threading.Thread(target=compile_slowly)).start()
    began.wait()
    with stopwatch.excluding_compilation():
        may_end.set()
        thread.join()
        time.now += 3
    assert stopwatch.seconds == 3


def test_an_agent_with_an_option_of_the_same_name_still_gets_it():
    def search(evaluator, rng, *, max_seconds):
        evaluator.notes["given"] = max_seconds
        evaluator.evaluate({"A": 0, "B": 0})

    assert solve(replay(), search, budget=5, max_seconds=9).notes == {"given": 9}


SEARCHES = [
    *((agent, graph, 1200) for agent in ("random", "brkga", "annealing", "list-search")),
    ("list-search", lambda: graph(objective="peak_memory"), 1200),
    ("list-search", lambda: graph(memory_limit="auto"), 1200),
    *((agent, replay, 15) for agent in ("random", "brkga", "annealing", "optuna", "bayes")),
    *(
        pytest.param(*each, marks=pytest.mark.slow)
        for each in [
            ("regal", graph, 1200),
            ("graph-policy", lambda: GraphProblem(cases.diamond()), 8),
            ("ppo", replay, 15),
            ("ppo", lambda: GraphProblem(cases.diamond()), 8),
        ]
    ),
]


@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
@pytest.mark.parametrize(("agent", "make", "ticks"), SEARCHES)
def test_an_agent_uses_all_of_its_time_and_no_more(time, agent, make, ticks):
    result = solve(time.charge(make()), agent, max_seconds=ticks * TICK)
    # Decoding the best row of keys takes a tick too, which isn't an evaluation.
    assert ticks - 3 <= result.evaluations <= ticks


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"memory_limit": "auto"}, {"objective": "peak_memory"}])
def test_auto_uses_its_time_when_its_moves_take_time_too(time, monkeypatch, settings):
    from regal_agents.schedulers.local_search import annealer

    def timed_moves(*arguments, anneal=annealer.anneal):
        time.now += TICK * arguments[-1] / 3000  # The last argument is the work.
        return anneal(*arguments)

    monkeypatch.setattr(annealer, "anneal", timed_moves)
    solve(time.charge(graph(**settings)), "auto", max_seconds=1200 * TICK)
    # A batch of moves is at least 80,000 units of work, which is 27 ticks.
    assert 1200 - 30 <= time.now / TICK <= 1200 + 30


@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
@pytest.mark.parametrize(("agent", "make", "ticks"), [*SEARCHES, cases.slow("auto", graph, 1200)])
def test_a_distant_time_limit_changes_nothing(time, agent, make, ticks):
    budget = min(ticks, 300)
    timed = solve(time.charge(make()), agent, budget=budget, max_seconds=1e9)
    assert timed == solve(make(), agent, budget=budget)


@pytest.mark.parametrize("agent", ["heft", "memory-greedy", "list-search", "annealing", "brkga"])
def test_the_shortest_time_gives_one_evaluation(time, agent):
    assert solve(time.charge(graph()), agent, max_seconds=TICK / 2).evaluations == 1


def test_brkgas_population_is_a_quarter_of_what_the_time_can_evaluate(time):
    solve(time.charge(graph()), "brkga", max_seconds=200 * TICK)
    # A population of 50 has 10 elites, which are not evaluated again.
    assert time.batches == [1, 49, 40, 40, 40, 30]


def test_annealing_cools_over_the_time_as_it_does_over_a_budget(time):
    timed = solve(time.charge(graph()), "annealing", max_seconds=5000 * TICK)
    assert timed.cost == pytest.approx(solve(graph(), "annealing", budget=5000).cost, rel=0.01)


@pytest.mark.parametrize("settings", [{}, {"objective": "peak_memory"}, {"memory_limit": "auto"}])
def test_list_search_is_as_good_in_a_time_as_in_the_budget_that_takes_it(time, settings):
    timed = solve(time.charge(graph(**settings)), "list-search", max_seconds=2000 * TICK)
    assert timed.score < 1.03 * solve(graph(**settings), "list-search", budget=2000).score


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "seconds"),
    [
        ({"budget": 9}, 60),
        ({"max_seconds": 500}, 500),
        ({"max_seconds": 500, "time_limit": 70}, 70),
        ({"max_seconds": 70, "time_limit": 500}, 70),
    ],
)
def test_cp_sat_gets_the_shorter_of_its_two_time_limits(time, monkeypatch, limits, seconds):
    from regal_agents.schedulers.cp_sat import run

    def stop(problem, best, deadline):
        raise TimeoutError(deadline)

    monkeypatch.setattr(run, "time", type("Time", (), {"monotonic": lambda: 0.0}))
    monkeypatch.setattr(run, "AlternatingSearch", stop)
    with pytest.raises(TimeoutError) as raised:
        solve(GraphProblem(cases.diamond()), "cp-sat", **limits)
    assert raised.value.args == (seconds,)


def counts_to_the_budget(evaluator, rng):
    while evaluator.spent < min(evaluator.budget, evaluator.problem.num_solutions):
        if evaluator.remaining:
            evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, 1))


def wraps_errors(evaluator, rng):
    try:
        for _ in range(min(evaluator.budget, 2)):
            evaluator.evaluate_keys(evaluator.problem.sample_keys(rng, 1))
    except SearchOver as error:
        if evaluator.max_seconds:
            raise RuntimeError("the objective failed") from error


@pytest.mark.parametrize(
    ("search", "cause"),
    [(counts_to_the_budget, "kept searching"), (wraps_errors, "raised RuntimeError")],
)
def test_an_agent_that_does_not_end_in_time_passes_its_checks_with_a_warning(search, cause):
    with pytest.warns(UserWarning, match=f"can't be used with max_seconds.*it {cause}"):
        check_agent(Agent(search, "kernel"))


@pytest.mark.filterwarnings("error")
def test_an_agent_that_ends_in_time_gets_no_warning():
    check_agent(
        Agent(lambda e, rng: e.evaluate_keys(e.problem.sample_keys(rng, e.budget)), "kernel")
    )
