"""No call from Python reaches compiled code with an index that is out of range."""

import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest

from regal_env import GraphProblem, generate_graph
from regal_env._jit.threads import run_in_parts
from regal_env.graph.sim.episode import new_episode, place_op, restart, steps_taken
from regal_env.graph.sim.rules import peak_of, runtime_of


def test_invalid_calls_raise_and_none_crashes():
    program = Path(__file__).with_name("invalid_calls.py")
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def build_plan(tables, episode, order, devices):
    restart(tables, episode)
    for op in order:
        place_op(tables, episode, op, devices[op])
    return runtime_of(episode.machine), peak_of(episode.machine)


@pytest.mark.parametrize("transfers", ["blocking", "overlapped"])
def test_a_schedule_builder_gives_one_result_in_python_and_under_numba(transfers, compiled_builder):
    problem = GraphProblem(generate_graph(0), devices=3, bandwidth=3, transfers=transfers)
    order = problem.greedy_order
    devices = np.random.default_rng(0).integers(3, size=len(order))
    plain, compiled = new_episode(problem.tables), new_episode(problem.tables)
    runtime, peak = build_plan(problem.tables, plain, order, devices)
    assert (type(runtime), type(peak)) == (float, int)
    assert (runtime, peak) == compiled_builder(problem.tables, compiled, order, devices)
    np.testing.assert_equal(plain, compiled)
    assert runtime == problem.evaluate_steps(steps_taken(plain)).cost


@pytest.fixture(scope="module")
def compiled_builder():
    return numba.njit(build_plan)


def test_an_error_in_one_part_is_raised_only_after_every_other_part_has_ended():
    began, raised, outlived = threading.Event(), threading.Event(), []

    def work(first, end):
        if first == 1:
            began.wait()
            raise KeyError
        if first == 2:
            began.set()
            outlived.append(raised.wait(0.2))

    with pytest.raises(KeyError):
        run_in_parts(work, 3, threads=3)
    seen = list(outlived)
    raised.set()
    assert seen == [False]


def test_keys_are_evaluated_on_the_tables_that_replaced_earlier_ones():
    problem = GraphProblem(generate_graph(0))
    keys = problem.sample_keys(np.random.default_rng(0), 2)
    before = problem.evaluate_keys(keys).costs
    problem.tables = problem.tables._replace(cost=2 * problem.tables.cost)
    assert problem.evaluate_keys(keys).costs == pytest.approx(2 * before)
