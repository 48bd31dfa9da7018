import itertools

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, InputError, Op, Plan, Run, Send, Tensor, load_graph
from regal_env.graph import builders
from tests import cases, oracle


def cost(graph, steps, **hardware):
    details = GraphProblem(graph, **hardware).evaluate(Plan(steps)).details
    links = {key: value for key, value in hardware.items() if key != "devices"}
    found = details["runtime"], details["peak_memory"]
    assert found == oracle.cost(graph, oracle.steps_of(Plan(steps)), **links)
    return found


@pytest.mark.parametrize(
    ("tail", "links", "runtime"),
    [
        ([Run(3, 0), Run(4, 0)], {}, 163),
        ([Send((2, 0), 1), Run(3, 0), Run(4, 1)], {}, 116),
        ([Send((2, 0), 1), Run(3, 0), Run(4, 1)], {"latency": 5, "bandwidth": 10}, 128),
        ([Run(3, 0), Send((2, 0), 1), Run(4, 1)], {}, 163),
    ],
)
def test_regals_example_costs_what_was_published(data, tail, links, runtime):
    graph = load_graph(data / "regal" / "example.pbtxt")
    assert cost(graph, [Run(0, 0), Run(1, 0), Run(2, 0), *tail], **links) == (runtime, 125)


def test_a_blocking_send_occupies_both_devices():
    steps = cases.diamond_plan().steps
    assert cost(cases.diamond(), steps) == (10 + 30 + 5, 100 + 40)
    first, second = 2 + 100 / 10, 2 + 40 / 10
    assert cost(cases.diamond(), steps, bandwidth=10, latency=2)[0] == 45 + first + second


def test_a_zero_duration_send_still_waits_for_the_busier_device():
    late = [Run(1, 0), Run(2, 0), Send((1, 0), 1), Run(3, 1), Send((3, 0), 0), Run(4, 0)]
    assert cost(cases.diamond(), late)[0] == 10 + 30 + 25 + 5


def test_a_control_input_is_waited_for_without_a_send():
    graph = Graph([Op(0, cost=7), Op(1, cost=3, control_inputs=(0,)), Op(2, cost=2)])
    assert cost(graph, [Run(0, 0), Run(1, 1), Run(2, 0)])[0] == 10


def test_temporary_memory_and_unused_outputs_last_one_step():
    graph = Graph([Op(0, output_sizes=(30,), temporary_memory=20), Op(1, output_sizes=(45,))])
    assert cost(graph, [Run(0, 0), Run(1, 0)])[1] == 50


def test_a_final_output_stays_but_its_copy_does_not():
    graph = Graph([Op(0, output_sizes=(30,), is_final=True), Op(1, output_sizes=(45,))])
    assert cost(graph, [Run(0, 0), Run(1, 0)])[1] == 75
    assert cost(graph, [Run(0, 0), Send((0, 0), 1), Run(1, 1)])[1] == 45


def test_persistent_memory_is_held_before_its_op_runs():
    graph = Graph([Op(0, temporary_memory=50), Op(1, persistent_memory=8)])
    assert cost(graph, [Run(0, 0), Run(1, 0)])[1] == 58


def test_a_weight_is_sent_at_its_persistent_size():
    weight = Op(0, output_sizes=(0,), persistent_memory=100)
    graph = Graph([weight, Op(1, inputs=(Tensor(0),), output_sizes=(7,))])
    assert cost(graph, [Run(0, 0), Send((0, 0), 1), Run(1, 1)], bandwidth=4) == (25, 107)


@pytest.mark.parametrize("seed", range(10))
def test_random_plans_match_the_reference_simulator_and_respect_the_bounds(seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        devices = rng.integers(1, 5)
        graph = cases.with_device_costs(rng, cases.random_graph(rng), devices)
        hardware = cases.random_hardware(rng, devices)
        plan = cases.random_plan(rng, graph, devices, needless=0.15)
        runtime, peak = cost(graph, plan.steps, devices=devices, **hardware)
        problem = GraphProblem(graph, devices=devices, **hardware)
        assert runtime >= problem.runtime_bound * (1 - 1e-12)
        assert peak >= problem.memory_bound


@pytest.mark.parametrize("seed", range(10))
def test_keys_decode_and_evaluate_as_in_the_reference_simulator(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        graph, devices = cases.random_graph(rng), rng.integers(1, 5)
        links = cases.random_hardware(rng, devices)
        for_time = GraphProblem(graph, devices=devices, **links)
        for_memory = GraphProblem(graph, devices=devices, objective="peak_memory", **links)
        keys = rng.random((6, for_time.num_keys))
        keys[:2] = keys[:2].round()  # Ties, and both ends of the range.
        keys[2] /= 5000  # Unequal, and close enough to share the queue's buckets.
        plans = [oracle.decode(graph, row.tolist(), devices) for row in keys]
        assert [oracle.steps_of(for_time.decode(row)) for row in keys] == plans
        found = zip(
            for_time.evaluate_keys(keys).costs, for_memory.evaluate_keys(keys).costs, strict=True
        )
        assert list(found) == [oracle.cost(graph, steps, **links) for steps in plans]


def test_keys_can_encode_any_plan_without_an_unneeded_send():
    rng = np.random.default_rng(0)
    for _ in range(50):
        graph, devices = cases.random_graph(rng), int(rng.integers(1, 5))
        problem, plan = GraphProblem(graph, devices=devices), cases.random_plan(rng, graph, devices)
        assert problem.decode(problem.encode(plan)) == plan
        assert problem.from_parameters(problem.to_parameters(plan)) == plan


def test_an_overlapped_send_starts_when_its_producer_ends_and_occupies_no_device():
    late = [Run(1, 0), Run(2, 0), Send((1, 0), 1), Run(3, 1), Send((3, 0), 0), Run(4, 0)]
    links = {"transfers": "overlapped", "bandwidth": 10, "latency": 2}
    assert cost(cases.diamond(), late, **links)[0] == 10 + (2 + 10) + 25 + (2 + 4) + 5


def test_under_overlapped_transfers_memory_is_tracked_in_time_order():
    graph = Graph(
        [
            Op(0, cost=10, output_sizes=(100,)),
            Op(1, cost=10, temporary_memory=7),
            Op(2, cost=15, temporary_memory=30),
            Op(3, inputs=(Tensor(0),)),
        ]
    )
    steps = [Run(0, 0), Run(1, 0), Run(2, 1), Send((0, 0), 1), Run(3, 1)]

    def peaks(**links):
        problem = GraphProblem(graph, transfers="overlapped", **links)
        return problem.profile(Plan(steps)).peaks.tolist()

    # The copy is there from time 10, while op 2 runs. The sender's lasts until it has arrived.
    assert peaks(latency=1) == [100 + 7, 100 + 30]
    assert peaks(latency=0) == [100, 100 + 30]


def test_under_overlapped_transfers_an_op_of_no_cost_still_needs_its_memory():
    graph = Graph([Op(0, cost=5, output_sizes=(9,)), Op(1, inputs=(Tensor(0),), output_sizes=(4,))])
    assert cost(graph, [Run(0, 0), Run(1, 0)], transfers="overlapped") == (5, 13)


def test_an_op_takes_its_cost_on_the_device_over_the_devices_speed():
    graph = Graph([Op(0, cost=12), Op(1, cost=(5, 30), control_inputs=(0,))])
    assert cost(graph, [Run(0, 1), Run(1, 1)], speeds=(1, 3))[0] == 12 / 3 + 30 / 3
    assert GraphProblem(cases.chains(), speeds=(1, 2)).lower_bound == 120 / 3


@pytest.mark.parametrize("objective", ["runtime", "peak_memory"])
def test_with_a_limit_for_each_device_the_feasible_still_rank_first(objective):
    graph = cases.chains()
    problem = GraphProblem(graph, objective=objective, memory_limit=[20, 50], latency=3)
    keys = np.random.default_rng(0).random((300, problem.num_keys))
    scores, overshoots = problem.evaluate_keys(keys).scores, []
    for row in keys[scores.argsort()]:
        plan = problem.decode(row)
        peaks = oracle.cost_by_device(graph, oracle.steps_of(plan))[1]
        overshoots.append(max(1, peaks.get(0, 0) / 20, peaks.get(1, 0) / 50))
        assert problem.evaluate(plan).feasible == (overshoots[-1] == 1)
    assert overshoots == sorted(overshoots)
    assert overshoots[0] == 1 < overshoots[-1]


def test_bounds_are_the_larger_of_their_two_parts():
    assert GraphProblem(cases.diamond()).lower_bound == 45
    assert GraphProblem(cases.chains(), devices=3).lower_bound == 120 / 3
    assert GraphProblem(cases.diamond(), objective="peak_memory").lower_bound == 140
    weights = Graph([Op(op, persistent_memory=10) for op in range(6)])
    assert GraphProblem(weights, objective="peak_memory").lower_bound == 30


def test_an_infeasible_score_is_the_worst_runtime_times_the_overshoot():
    problem = GraphProblem(cases.diamond(), memory_limit=70, latency=1)
    outcome = problem.evaluate(cases.diamond_plan())
    assert (outcome.feasible, outcome.cost) == (False, 47)
    assert outcome.score == pytest.approx((70 + 4) / 45 * 140 / 70)


@pytest.mark.parametrize("objective", ["runtime", "peak_memory"])
def test_feasible_plans_rank_first_and_then_smaller_overshoots(objective):
    problem = GraphProblem(cases.chains(), objective=objective, memory_limit=30, latency=3)
    keys = np.random.default_rng(0).random((200, problem.num_keys))
    outcomes = [problem.evaluate(problem.decode(row)) for row in keys]
    assert problem.evaluate_keys(keys).scores.tolist() == [each.score for each in outcomes]
    assert {each.feasible for each in outcomes} == {True, False}
    for better, worse in itertools.pairwise(sorted(outcomes, key=lambda each: each.score)):
        assert max(better.details["peak_memory"], 30) <= max(worse.details["peak_memory"], 30)


@pytest.mark.parametrize("objective", ["runtime", "peak_memory"])
def test_a_graph_that_costs_nothing_scores_one(objective):
    problem = GraphProblem(Graph([Op(0)]), objective=objective, memory_limit="auto")
    assert problem.evaluate(Plan([Run(0, 1)])).score == 1


def test_named_parameters_give_the_plan_that_they_describe():
    problem = GraphProblem(cases.diamond())
    values = {parameter.name: 0 for parameter in problem.parameters}
    values |= {"device 3": 1, "send [1, 0] to 1": 0.9, "priority 2": 0.5}
    assert problem.from_parameters(values) == cases.diamond_plan()


@pytest.mark.parametrize("bad", [np.nan, -0.1, 1.5])
def test_keys_outside_the_unit_range_are_refused(bad):
    problem = GraphProblem(cases.diamond())
    with pytest.raises(InputError, match=r"\[0, 1\]"):
        problem.evaluate_keys(np.full((1, problem.num_keys), bad))


def test_keys_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match=r"\(rows, 20\)"):
        GraphProblem(cases.diamond()).evaluate_keys(np.zeros((3, 19)))


def test_the_toolkit_tells_runs_from_sends_and_gives_transfer_times():
    problem = GraphProblem(cases.diamond(), bandwidth=10, latency=2)
    plan, tables = cases.diamond_plan(), problem.tables
    items = problem.steps_of(plan).item
    runs = builders.is_run(tables, items)
    assert runs.tolist() == [isinstance(step, Run) for step in plan.steps]
    sent = builders.sent_tensor(tables, items[~runs])
    assert [problem.graph.tensors[tensor] for tensor in sent] == [(1, 0), (3, 0)]
    expected = [2 + 100 / 10, 2 + 40 / 10]
    assert [builders.transfer_time(tables, tensor, 0, 1) for tensor in sent] == expected
    assert builders.mean_transfer_times(tables)[sent].tolist() == expected
