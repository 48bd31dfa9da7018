"""Tests of the graph agents on link matrices, hosts, queued and staged transfers, and pipelines."""

import runpy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from regal_agents.schedulers.device_clusters import cluster_levels, device_path, pair_distances
from regal_agents.schedulers.list_search import list_scheduler
from regal_agents.schedulers.list_search.priority_rule import PriorityRule
from regal_agents.schedulers.list_search.topology_terms import new_topology_state
from regal_agents.schedulers.reduced_graph import reduce_graph
from regal_env import (
    Graph,
    GraphProblem,
    Hardware,
    InputError,
    Op,
    Tensor,
    load_suite,
    solve,
    train,
)
from tests import cases, oracle

# These are slow because they compile the agents a second time, for topologies.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::regal_env.InfeasibleWarning", "ignore::regal_env.WeightTransferWarning"
    ),
]

TRANSFERS = ["blocking", "overlapped", "queued", "staged"]
HEURISTICS = ["one-device", "heft", "memory-greedy", "annealing", "brkga", "random"]
RECOMPUTING = ["greedy-eviction", "sqrt-checkpointing", "recompute-search"]
TWO_HOSTS = {"hosts": "2x2", "bandwidth": 10, "network_bandwidth": 0.1, "transfers": "queued"}


def random_case(rng, transfers):
    devices = int(rng.integers(1, 6))
    graph = cases.with_transfer_costs(rng, cases.random_graph(rng))
    hardware = cases.random_topology(rng, devices, transfers)
    return graph, hardware, cases.random_ties(rng, graph, devices)


@pytest.mark.parametrize("agent", ["list-search", *HEURISTICS])
def test_on_any_topology_a_plan_meets_constraints_and_matches_the_oracle(agent):
    rng = np.random.default_rng(0)
    for seed in range(48):
        graph, hardware, constraints = random_case(rng, TRANSFERS[seed % 4])
        limit, objective = [(None, "runtime"), ("auto", "runtime"), (None, "peak_memory")][seed % 3]
        settings = {"objective": objective, "memory_limit": limit, **hardware, **constraints}
        problem, budget = GraphProblem(graph, **settings), int(rng.choice([1, 2, 12, 150]))
        result = solve(problem, agent, budget=budget, seed=seed)
        assert cases.obeys(result.solution, **constraints)
        runtime, peak = oracle.cost(graph, oracle.steps_of(result.solution), **hardware)
        assert result.cost == pytest.approx(runtime if objective == "runtime" else peak)
        assert result.cost >= problem.lower_bound * (1 - 1e-12)
        assert result.feasible or agent != "list-search"


@pytest.mark.parametrize("agent", RECOMPUTING)
def test_recomputation_on_any_topology_keeps_the_constraints_of_the_graph_itself(agent):
    rng = np.random.default_rng(1)
    for seed in range(16):
        graph, hardware, _ = random_case(rng, TRANSFERS[seed % 4])
        first, last = graph.ops[0].id, graph.ops[-1].id
        pins, groups = {first: hardware["devices"] - 1}, [[first, last]]
        graph = replace(
            graph, pins=tuple(pins.items()), groups=groups, hardware=Hardware(**hardware)
        )
        problem = GraphProblem(graph, memory_limit="auto", recompute=True)
        result = solve(problem, agent, budget=40, seed=seed)
        assert cases.obeys(result.solution, pins=pins, groups=groups)
        assert result.feasible or agent != "recompute-search"
        assert (
            not result.notes.get("optimal")
            or result.cost == pytest.approx(problem.lower_bound)
            or hardware["devices"] == 1
        )


@pytest.mark.parametrize("agent", [*HEURISTICS, *RECOMPUTING, "optuna"])
def test_an_agent_without_declared_objectives_gives_contiguous_stages_under_pins(agent):
    rng = np.random.default_rng(2)
    for seed in range(8):
        graph, hardware, _ = random_case(rng, TRANSFERS[seed % 4])
        pins = {graph.ops[-1].id: int(rng.integers(hardware["devices"]))}
        settings = {"objective": "throughput", "contiguous": True, "pins": pins, **hardware}
        result = solve(GraphProblem(graph, **settings), agent, budget=6, seed=seed)
        steps = oracle.steps_of(result.solution)
        assert oracle.is_contiguous(graph, {op: at for kind, op, at in steps if kind == "op"})
        assert cases.obeys(result.solution, pins=pins, groups=[])
        assert result.cost == pytest.approx(oracle.time_per_sample(graph, steps, **hardware))


def test_annealing_balances_contiguous_stages():
    ops = [
        Op(op, cost=1, inputs=(Tensor(op - 1),) * (op > 0), output_sizes=(1,)) for op in range(60)
    ]
    problem = GraphProblem(Graph(ops), devices=3, objective="throughput", contiguous=True)
    assert solve(problem, "annealing", budget=400).cost == 60 / 3


@pytest.mark.parametrize("agent", ["regal", "graph-policy", "ppo", "maskable-ppo"])
@pytest.mark.parametrize("transfers", ["queued", "staged"])
def test_the_learned_agents_run_on_a_topology(agent, transfers):
    hardware = {**TWO_HOSTS, "hosts": [2, 2], "devices": 4, "transfers": transfers}
    options = {"network": "graph"} if agent == "ppo" else {}
    result = solve(GraphProblem(cases.chains(), **hardware), agent, budget=4, **options)
    runtime, _ = oracle.cost(cases.chains(), oracle.steps_of(result.solution), **hardware)
    assert result.cost == pytest.approx(runtime)


@pytest.mark.parametrize("agent", ["ppo", "maskable-ppo", "sb3"])
def test_the_dense_network_splits_a_pipeline_and_the_graph_network_refuses(agent):
    problem = GraphProblem(cases.chains(), objective="throughput", contiguous=True, **TWO_HOSTS)
    assert problem.is_valid(solve(problem, agent, budget=4).solution)
    with pytest.raises(InputError, match=r"no input features .* 'throughput'"):
        solve(problem, agent, budget=4, network="graph")


def test_training_resumes_with_a_hardware_file_and_refuses_throughput(tmp_path):
    path = tmp_path / "cluster.toml"
    path.write_text('hosts = "2x2"\nnetwork_bandwidth = 1\ntransfers = "queued"')
    options = {"graphs": [cases.chains()], "hardware": str(path)}
    train_policy = partial(train, "regal/GraphPlacement-v0", agent="graph-policy", envs=2)
    for steps in (1, 2):
        train_policy(tmp_path / "policy", steps=steps, env_options=options, resume=steps > 1)
    with pytest.raises(InputError, match=r"no input features .* 'throughput'"):
        train_policy(tmp_path / "other", steps=1, env_options={"objective": "throughput"})


@pytest.mark.parametrize("near", [1, 2])
def test_heft_prefers_the_device_behind_the_faster_link(near):
    """The second branch ends at 1 + 1 + 10 on the near device, and 1 + 10 + 10 on the others."""
    branches = [Op(op, cost=10, inputs=(Tensor(0),)) for op in (1, 2)]
    graph = Graph([Op(0, cost=1, output_sizes=(10,)), *branches])
    bandwidth = np.ones((3, 3))
    bandwidth[0, near] = 10
    problem = GraphProblem(graph, bandwidth=bandwidth, transfers="overlapped")
    assert solve(problem, "heft", budget=1).cost == 1 + 1 + 10


def test_clusters_follow_the_links_whatever_the_devices_are_numbered():
    island = np.array([0, 1, 1, 0, 1, 0])
    bandwidth = np.where(island[:, None] == island, 100, 1)
    bandwidth[0, 5] = bandwidth[5, 0] = 1000
    distances = pair_distances(GraphProblem(cases.chains(), bandwidth=bandwidth))
    levels = [level.tolist() for level in cluster_levels(distances)]
    assert levels == [[0] * 6, island.tolist(), [0, 1, 2, 3, 4, 0]]
    assert device_path(distances, np.ones(6, bool), 0).tolist() == [0, 5, 3, 1, 2, 4]


@pytest.mark.parametrize("transfers", ["blocking", "queued", "staged"])
def test_the_list_scheduler_predicts_the_runtime_of_its_plan(transfers):
    """It is exact for sends that occupy devices. A queued send may start earlier than planned."""
    rng, exact = np.random.default_rng(3), []
    for _ in range(25):
        graph, hardware, constraints = random_case(rng, transfers)
        graph = Graph(replace(op, cost=op.cost + 1) for op in graph.ops)
        problem = GraphProblem(graph, **hardware, **constraints)
        tables, count = problem.tables, len(graph.ops)
        weights = np.array([1, 1, 1, 1, 1e6, 4, 0, 1, 1.0])
        devices = rng.integers(hardware["devices"], size=count)
        rule = PriorityRule(rng.random(count), devices, weights, np.zeros(count, dtype=np.int64))
        topology = new_topology_state(tables, np.ones((1, hardware["devices"]), bool), None)
        state, row = list_scheduler.new_list_scheduler(tables), np.empty(problem.num_keys)
        list_scheduler.list_schedule(tables, reduce_graph(problem), rule, state, topology, row)
        runtime, _ = oracle.cost(graph, oracle.steps_of(problem.decode(row)), **hardware)
        assert runtime <= state.machine.clock.max() * (1 + 1e-12)
        exact.append(runtime == pytest.approx(state.machine.clock.max()))
    assert np.mean(exact) >= (0.8 if transfers == "queued" else 1)


def test_list_search_cuts_between_hosts_where_the_tensor_is_small():
    """Each device holds up to three of the ten weights. Only one cut sends 1 byte and not 100."""
    sizes = [100, 100, 100, 1, *[100] * 6]
    ops = [
        Op(op, cost=1, inputs=(Tensor(op - 1),) * (op > 0), output_sizes=(size,))
        for op, size in enumerate(sizes)
    ]
    graph = Graph(replace(op, persistent_memory=10_000) for op in ops)
    result = solve(GraphProblem(graph, memory_limit=31_000, **TWO_HOSTS), "list-search", budget=500)
    assert result.feasible
    assert result.cost == 10 + 2 * (100 / 10) + 1 / 0.1


def test_search_that_knows_the_topology_beats_every_uniform_assumption():
    script = runpy.run_path(str(cases.ROOT / "scripts" / "benchmarks" / "topology.py"))
    problem = load_suite("models-v1").problem("bert-base-infer", **script["CLUSTER"])
    row = script["compare"](problem, budget=400)
    assert row["Topology"].fits
    assert not row["One host"].fits
    assert script["gain"](row, script["UNIFORM"]) > 0.05
