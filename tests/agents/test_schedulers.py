"""Tests of the graph agents that read the cost model, and of every graph agent's guarantees."""

import json

import networkx as nx
import numpy as np
import pytest

from regal_agents.schedulers.list_search import order_annealer, priority_annealer
from regal_env import (
    Graph,
    GraphProblem,
    Op,
    Plan,
    Run,
    Tensor,
    from_networkx,
    load_suite,
    solve,
)
from tests import cases, oracle

SCHEDULERS = ["heft", "memory-greedy", "list-search"]
OVERLAPPED = {"transfers": "overlapped", "bandwidth": 1}


@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
@pytest.mark.parametrize("agent", [*SCHEDULERS, "annealing", "brkga", "random"])
def test_on_any_graph_and_hardware_a_plan_meets_constraints_and_matches_the_oracle(agent):
    rng = np.random.default_rng(0)
    for seed in range(80):
        devices = int(rng.integers(1, 5))
        graph = cases.with_device_costs(rng, cases.random_graph(rng), devices)
        hardware = cases.random_hardware(rng, devices)
        constraints = (
            cases.random_ties(rng, graph, devices) if seed % 2 else {"pins": {}, "groups": []}
        )
        limit = [None, "auto", [150, None, 90, 200][:devices]][seed % 3]
        objective = ["runtime", "peak_memory"][rng.integers(2)]
        problem = GraphProblem(
            graph,
            devices=devices,
            objective=objective,
            memory_limit=limit,
            **hardware,
            **constraints,
        )
        budget = int(rng.choice([1, 2, 7, 60]))
        result = solve(problem, agent, budget=budget, seed=seed)
        assert cases.obeys(result.solution, **constraints)
        runtime, peak = oracle.cost(graph, oracle.steps_of(result.solution), **hardware)
        assert result.cost == (runtime if objective == "runtime" else peak)
        assert result.cost >= problem.lower_bound * (1 - 1e-12)
        assert result.feasible or limit != "auto" or agent != "list-search"
        assert solve(problem, agent, budget=budget, seed=seed) == result


@pytest.mark.parametrize("agent", ["optuna", "ppo", "maskable-ppo"])
@pytest.mark.slow
def test_the_slow_agents_obey_pins_and_groups_too(agent):
    constraints = {"pins": {0: 2, 5: 1}, "groups": [[0, 11], [3, 6, 9]]}
    problem = GraphProblem(cases.chains(), speeds=(1, 2, 3), **constraints)
    assert cases.obeys(solve(problem, agent, budget=4).solution, **constraints)


def test_heft_gives_the_makespan_of_its_paper(data):
    problem = GraphProblem(data / "task-graphs" / "heft_paper.json", **OVERLAPPED)
    result = solve(problem, "heft", budget=10)
    assert (result.cost, result.evaluations) == (80, 1)
    assert solve(problem, "list-search", budget=2000).cost in range(73, 80)


def test_heft_inserts_an_op_into_a_gap():
    """Op 2 waits on device 1 until time 20, and op 3, of lowest rank, fits before it."""
    graph = Graph(
        [
            Op(1, cost=(10, 99), output_sizes=(10,)),
            Op(2, cost=(99, 10), inputs=(Tensor(1),)),
            Op(3, cost=(60, 20)),
        ]
    )
    assert solve(GraphProblem(graph, **OVERLAPPED), "heft", budget=1).cost == 30


@pytest.mark.parametrize("agent", SCHEDULERS)
def test_a_weight_goes_where_it_is_used(agent):
    weights = [Op(op, output_sizes=(0,), persistent_memory=1000) for op in (0, 1)]
    users = [Op(op + 2, cost=10, inputs=(Tensor(op),)) for op in (0, 1)]
    details = solve(GraphProblem(Graph(weights + users), **OVERLAPPED), agent, budget=20).details
    assert (details["runtime"], details["peak_memory"]) == (10, 1000)


def test_memory_greedy_ends_one_branch_before_it_starts_the_next():
    branches = [Op(op, output_sizes=(100,)) for op in range(6)]
    ends = [Op(op + 6, inputs=(Tensor(op),), output_sizes=(1,)) for op in range(6)]
    graph = Graph([*branches, *ends, Op(12, inputs=tuple(Tensor(op.id) for op in ends))])
    problem = GraphProblem(graph, devices=1, objective="peak_memory")
    assert solve(problem, "memory-greedy", budget=8).cost == 100 + 6


def test_no_agent_goes_below_a_published_optimum_and_list_search_comes_near(data):
    gaps = []
    for line in (data / "task-graphs" / "known_optima.jsonl").read_text().splitlines()[::9]:
        document = nx.node_link_graph(json.loads(line), edges="edges")
        for devices, optimum in document.graph["optimum_by_devices"].items():
            problem = GraphProblem(from_networkx(document), devices=int(devices), **OVERLAPPED)
            costs = [solve(problem, agent, budget=300).cost for agent in ("brkga", *SCHEDULERS)]
            assert min(costs) >= optimum >= problem.lower_bound
            gaps.append(costs[-1] / optimum - 1)
    assert np.mean(gaps) < 0.03


@pytest.mark.parametrize(
    ("agent", "settings", "gain"),
    [
        ("list-search", {}, 0.15),
        ("list-search", {"objective": "peak_memory"}, 0.12),
        ("annealing", {}, 0.03),
    ],
)
def test_it_beats_brkga(graphs, agent, settings, gain):
    problems = [GraphProblem(graph, **settings) for graph in graphs]
    ratios = [solve(p, agent, budget=2000).cost / solve(p, budget=2000).cost for p in problems]
    assert np.mean(ratios) < 1 - gain


def test_under_the_auto_limit_list_search_is_feasible_and_near_the_bound(graphs):
    results = [
        solve(GraphProblem(g, memory_limit="auto"), "list-search", budget=2000) for g in graphs
    ]
    assert all(result.feasible for result in results)
    assert np.mean([result.score for result in results]) < 1.1


@pytest.mark.parametrize("limit", [None, "auto"])
@pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
def test_on_a_real_model_list_search_is_no_worse_than_heft_or_one_device(limit):
    problem = load_suite("models-v1").problem("unet-train", memory_limit=limit)
    graph = problem.graph
    alone = problem.evaluate(Plan(Run(graph.ops[op].id, 0) for op in graph.topological_order))
    heft = solve(problem, "heft", budget=2)
    assert solve(problem, "list-search", budget=10).score <= min(heft.score, alone.score)


def test_list_search_tries_everything_on_the_device_that_a_pin_names():
    producers = [Op(op, cost=1, output_sizes=(1000,)) for op in (0, 1)]
    graph = Graph([*producers, Op(2, cost=1, inputs=(Tensor(0), Tensor(1)))])
    assert solve(GraphProblem(graph, bandwidth=1, pins={2: 1}), "list-search", budget=8).cost == 3


@pytest.mark.parametrize("settings", [{}, {"memory_limit": "auto"}, {"objective": "peak_memory"}])
def test_list_search_counts_every_plan_that_it_builds(graphs, settings, monkeypatch):
    built = []
    for module in (order_annealer, priority_annealer):

        def spy(*arguments, anneal_batch=module._anneal_batch):
            built.append(len(arguments[-2]))  # One plan is built for each row of keys.
            anneal_batch(*arguments)

        monkeypatch.setattr(module, "_anneal_batch", spy)
    result = solve(GraphProblem(graphs[0], **settings), "list-search", budget=333)
    assert result.evaluations == 333
    assert 333 - 4 <= sum(built) <= 333  # The rest are the greedy, one-device and HEFT plans.


def test_list_search_stops_at_the_lower_bound():
    result = solve(GraphProblem(cases.chains()), "list-search", budget=5000)
    assert (result.cost, result.evaluations) == (60, 1)
