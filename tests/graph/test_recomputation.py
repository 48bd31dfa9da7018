import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import regal_env
from regal_env import Graph, GraphProblem, InputError, Op, Plan, Run, Send
from regal_env.graph.builders import Steps
from regal_env.graph.viz.plot import plot_steps
from tests import cases, oracle

CHAIN = cases.training_chain(3)
# The first activation is dropped after the second layer has read it, and is recomputed later.
RECOMPUTING = Plan([Run(op, 0) for op in (0, 1, 2, 3, 4, 1, 5, 6)])


def runs(*ops):
    return [Run(op, 0) for op in ops]


def random_case(seed, *, relays):
    rng = np.random.default_rng(seed)
    devices = int(rng.integers(1, 4))
    graph = cases.with_device_costs(rng, cases.random_graph(rng), devices)
    graph = Graph(replace(op, recomputable=True) if rng.random() < 0.1 else op for op in graph.ops)
    plan = cases.random_plan_with_repeats(rng, graph, devices, relays=relays)
    return graph, plan, devices, cases.random_hardware(rng, devices)


def assert_costs(problem, plan, runtime, peaks):
    profile, outcome = problem.profile(plan), problem.evaluate(plan)
    assert outcome.cost == profile.runtime == pytest.approx(runtime)
    assert profile.peaks.tolist() == [peaks.get(d, 0) for d in range(problem.hardware.devices)]
    assert outcome.details["peak_memory"] == max(peaks.values())
    assert outcome.solution == plan
    peak = profile.peak()
    assert sum(allocation.size for allocation in peak.holdings) == peak.size


def test_recomputing_trades_time_for_memory():
    problem = GraphProblem(CHAIN, devices=1, recompute=True)
    plain = problem.evaluate(Plan(runs(*range(7))))
    outcome = problem.evaluate(RECOMPUTING)
    assert (plain.cost, plain.details["peak_memory"]) == (90, 500)
    assert (outcome.cost, outcome.details["peak_memory"]) == (100, 400)
    assert (outcome.details["recomputed_ops"], outcome.details["extra_compute"]) == (1, 10 / 90)
    assert [step.start for step in outcome.solution.steps] == [0, 0, 10, 20, 30, 50, 60, 80]


def test_a_plan_costs_what_the_graph_with_each_repeat_as_an_op_costs():
    for seed in range(300):
        graph, plan, devices, hardware = random_case(seed, relays=False)
        expected = oracle.cost_by_device(*oracle.with_repeats_as_ops(graph, plan), **hardware)
        problem = GraphProblem(graph, devices=devices, recompute=True, **hardware)
        assert_costs(problem, plan, *expected)


def test_repeated_and_forwarded_sends_make_new_copies():
    for seed in range(300):
        graph, plan, devices, hardware = random_case(seed, relays=True)
        del hardware["transfers"]
        problem = GraphProblem(graph, devices=devices, recompute=True, **hardware)
        assert_costs(problem, plan, *oracle.cost_with_recomputation(graph, plan, **hardware))


@pytest.mark.parametrize(
    ("op", "may_repeat"),
    [
        (Op(0, cost=1), True),
        (Op(0), False),
        (Op(0, recomputable=True), True),
        (Op(0, cost=1, recomputable=False), False),
        (Op(0, cost=1, is_final=True), False),
        (Op(0, cost=1, persistent_memory=1), False),
    ],
)
def test_which_ops_may_repeat(op, may_repeat):
    problem = GraphProblem(Graph([op]), recompute=True)
    assert problem.is_valid(Plan(runs(0, 0))) == problem.recomputable[0] == may_repeat


START = [Run(0, 0), Send((0, 0), 1)]


@pytest.mark.parametrize(
    ("steps", "settings", "message"),
    [
        (RECOMPUTING.steps, {"recompute": False}, "a second time, which needs recompute=True"),
        (runs(0, 0), {}, "isn't recomputable"),
        ([*runs(0, 1), Run(1, 1)], {}, "hasn't been sent there"),
        ([Run(0, 0), Send((0, 0), 2, source=1)], {}, "from device 1, which lacks it"),
        ([Run(0, 0), Send((0, 0), 0, source=0)], {}, "also the sender"),
        ([Run(0, 0), Send((0, 0), 1, source=7)], {}, "uses device 7"),
        ([*START, Send((0, 0), 2, source=1)], {"recompute": False}, "forwards.*recompute=True"),
        ([*START, START[1]], {"transfers": "overlapped"}, "run the producer again"),
        ([*START, Run(1, 0), Run(1, 1)], {"pins": {1: 0}}, "pinned"),
    ],
)
def test_an_invalid_plan_is_refused_with_its_cause(steps, settings, message):
    with pytest.raises(InputError, match=message):
        GraphProblem(CHAIN, devices=3, **{"recompute": True} | settings).evaluate(Plan(steps))


def test_arbitrary_steps_are_evaluated_or_refused_and_never_crash():
    rng, refused = np.random.default_rng(0), 0
    problem = GraphProblem(cases.diamond(), recompute=True)
    for _ in range(500):
        count = rng.integers(6)
        steps = Steps(rng.integers(-1, 18, count), rng.integers(-1, 3, count) % rng.choice([2, 9]))
        try:
            problem.evaluate_steps(steps)
        except InputError:
            refused += 1
    assert 0 < refused < 500


def test_every_feasible_plan_ranks_above_every_infeasible_one():
    problem = GraphProblem(CHAIN, devices=1, memory_limit=499, recompute=True)
    very_slow = Plan(runs(0, *[1] * 1000, 2, 3, 4, 1, 5, 6))
    scores = [problem.evaluate(p).score for p in (RECOMPUTING, very_slow, Plan(runs(*range(7))))]
    assert scores[0] == 100 / 90
    assert scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"memory_limit": "50%", "devices": 1}, 1000 + 250),
        ({"memory_limit": " 12.5 % ", "devices": 1}, 1063),
        ({"memory_limit": "100%", "devices": 4, "transfers": "overlapped"}, 375),
        ({"memory_limit": "50%,1KB,none"}, (417, 1000, None)),
        ({"hardware": {"memory_limit": ["100%", "50%"]}}, (750, 625)),
    ],
)
def test_a_percentage_applies_to_what_isnt_persistent(settings, expected):
    graph = Graph([*reversed(CHAIN.ops), Op(99, output_sizes=(0,), persistent_memory=1000)])
    assert GraphProblem(graph, **settings).memory_limit == expected


@pytest.mark.parametrize("limit", ["%", "0%", "-5%", "50,5%", "half%", "5GB%"])
def test_a_bad_percentage_is_refused(limit):
    with pytest.raises(InputError, match="memory limit"):
        GraphProblem(CHAIN, memory_limit=limit)


def test_plans_with_recomputation_are_saved_as_version_3(tmp_path):
    sample = regal_env.load_plan(cases.SAMPLES / "plan-v3.json")
    assert sample.steps[3:6] == (Run(1, 1), Send((1, 0), 2, source=0), Run(2, 2))
    assert GraphProblem(CHAIN, devices=3, recompute=True).evaluate(sample).cost == 90
    sample.save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").read_text() == (cases.SAMPLES / "plan-v3.json").read_text()
    assert json.loads(Plan(runs(0, 1)).to_json())["version"] == 1
    family = regal_env.find_family("graph")
    assert family.decode_solution(json.loads(json.dumps(family.encode_solution(sample)))) == sample


def test_recomputable_is_saved_in_json_and_never_lost_silently(tmp_path):
    graph = regal_env.load_graph(cases.SAMPLES / "graph-v2.json")
    assert [op.recomputable for op in graph.ops] == [True, False, None]
    regal_env.save_graph(graph, tmp_path / "graph.json")
    assert regal_env.load_graph(tmp_path / "graph.json") == graph
    with pytest.raises(InputError, match="sets recomputable"):
        regal_env.save_graph(graph, tmp_path / "graph.pb")


def test_views_show_the_repeats(tmp_path):
    problem = GraphProblem(CHAIN, devices=1, recompute=True)
    problem.save_trace(RECOMPUTING, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    [repeat] = [event for event in events if event.get("cat") == "recomputed"]
    assert (repeat["name"], repeat["ts"], repeat["args"]["op"]) == ("forward1 (recomputed)", 50, 1)
    problem.save_plot(RECOMPUTING, tmp_path / "plan.svg")
    assert "1 recomputation" in (tmp_path / "plan.svg").read_text()
    assert problem.evaluate(RECOMPUTING).solution.device_map() == {op.name: 0 for op in CHAIN.ops}


def test_an_agent_that_cant_recompute_says_so():
    problem = GraphProblem(CHAIN, devices=1, recompute=True)
    with pytest.warns(regal_env.UnusedFeatureWarning, match="'random' can't recompute"):
        result = regal_env.solve(problem, "random", budget=3)
    assert result.notes["unused_features"] == ["recompute"]
    with pytest.raises(InputError, match="can't recompute, so it can't start"):
        regal_env.solve(problem, "random", budget=3, start=RECOMPUTING)
    with pytest.raises(InputError, match="can't express a plan that recomputes"):
        problem.encode(RECOMPUTING)


def test_the_warning_about_an_infeasible_plan_suggests_recomputation():
    with pytest.warns(regal_env.InfeasibleWarning, match="recompute=True"):
        regal_env.solve(GraphProblem(CHAIN, devices=1, memory_limit=400), "random", budget=3)


def keep_the_start(evaluator, rng):
    """Search nothing, so that the result is the starting plan."""


def test_a_plain_function_is_treated_alike_as_itself_and_by_its_module():
    problem = GraphProblem(CHAIN, devices=1, recompute=True)
    for agent in (keep_the_start, f"{__name__}:keep_the_start"):
        result = regal_env.solve(problem, agent, budget=3, start=RECOMPUTING)
        assert (result.solution, result.notes) == (RECOMPUTING, {})


@pytest.mark.parametrize("name", ["list-search", pytest.param("cp-sat", marks=pytest.mark.slow)])
def test_an_agent_that_another_one_calls_survives_a_start_with_repeats(name):
    def search(evaluator, rng):
        regal_env.find_agent(name)(evaluator, rng)

    if name == "cp-sat":
        pytest.importorskip("ortools")
    problem = GraphProblem(CHAIN, objective="peak_memory", devices=1, recompute=True)
    start = Plan(runs(0, *[1] * 5000, 2, 3, 4, 1, 5, 6))
    assert regal_env.solve(problem, search, budget=50, start=start).solution == start


@pytest.mark.filterwarnings("ignore::regal_env.UnusedFeatureWarning")
@pytest.mark.parametrize("recompute", [False, True])
def test_naming_the_default_source_isnt_recomputation(recompute):
    later = [Run(op, 1) for op in range(1, 7)]
    named = Plan([Run(0, 0), Send((0, 0), 1, source=0), *later])
    assert not named.recomputes
    assert json.loads(named.to_json())["version"] == 3
    assert Plan([*START, *named.steps[1:]]).recomputes
    assert Plan([*START, Send((0, 0), 2, source=1)]).recomputes
    problem = GraphProblem(CHAIN, recompute=recompute)
    assert (problem.encode(named) == problem.encode(Plan([*START, *later]))).all()
    assert regal_env.solve(problem, "brkga", budget=3, start=named).cost == 90


@pytest.mark.slow
def test_plan_to_actions_doesnt_turn_repeats_into_actions():
    evaluator = regal_env.Evaluator(GraphProblem(CHAIN, recompute=True), 1)
    schedule, placement = (
        regal_env.make_env(evaluator, f"regal/Graph{name}-v0") for name in ("Schedule", "Placement")
    )
    schedule.reset(seed=0)
    placement.reset(seed=0)
    plan = Plan([*START, *runs(*range(1, 7)), Run(1, 1)])
    with pytest.raises(InputError, match="can't express a plan that recomputes"):
        schedule.plan_to_actions(plan)
    assert placement.plan_to_actions(plan) == [0] * 7


def test_limits_may_be_an_iterator():
    assert GraphProblem(CHAIN, memory_limit=iter([100, 200])).memory_limit == (100, 200)
    assert GraphProblem(CHAIN, memory_limit=iter(["100%", 200])).memory_limit == (250, 200)


@pytest.mark.parametrize("value", [Op(3, "name", 2), Send((1, 0), 1)])
def test_a_pickle_from_before_recomputation_loads(value, monkeypatch):
    state = value.__getstate__()[:-1]
    monkeypatch.setattr(type(value), "__getstate__", lambda self: state)
    assert pickle.loads(pickle.dumps(value)) == value


def test_a_long_title_fits_in_the_plot():
    ops = [replace(op, cost=op.cost * 12345.6) for op in CHAIN.ops]
    problem = GraphProblem(Graph(ops, "the-training-step-of-a-model"), devices=1, recompute=True)
    figure = plot_steps(problem, problem.steps_of(RECOMPUTING))
    figure.draw_without_rendering()
    assert figure.axes[0].title.get_window_extent().x1 <= figure.bbox.x1


@pytest.mark.slow
def test_a_study_refuses_its_store_after_an_op_stops_being_recomputable(tmp_path):
    problem = {"graphs": str(tmp_path / "chain.json"), "devices": 1, "recompute": True}
    study = {"TEMPLATES": {"chain": {"problem": problem, "agent": "greedy-eviction", "budget": 1}}}
    regal_env.save_graph(CHAIN, problem["graphs"])
    regal_env.run_study(study, tmp_path / "runs.db", workers=1)
    ops = [replace(op, recomputable=False) for op in CHAIN.ops]
    regal_env.save_graph(Graph(ops), problem["graphs"])
    with pytest.raises(InputError, match="chain"):
        regal_env.run_study(study, tmp_path / "runs.db", workers=1)
