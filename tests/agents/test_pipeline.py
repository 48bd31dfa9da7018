"""The dynamic program and the local search for throughput."""

import itertools
import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from regal_agents.schedulers.pipeline.hypergraph import build_hypergraph
from regal_agents.schedulers.pipeline.moves import MemoryEstimate, anneal, new_neighbourhood
from regal_agents.schedulers.pipeline.partition import new_partition
from regal_agents.schedulers.pipeline.stage_order import StageNumbering, stage_order
from regal_env import (
    Graph,
    GraphProblem,
    InfeasibleWarning,
    InputError,
    Interrupted,
    Op,
    Run,
    Tensor,
    load_graph,
    load_suite,
    solve,
)
from regal_env.graph.hardware import TRANSFERS
from tests import cases, oracle

pytestmark = pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")
AGENTS = ("pipeline-dp", "pipeline-search")


def throughput(graph, **settings):
    return GraphProblem(graph, objective="throughput", **settings)


def chain(costs, size=0, **fields):
    return Graph(
        Op(op, f"layer{op}", cost, (Tensor(op - 1),) * (op > 0), output_sizes=(size,), **fields)
        for op, cost in enumerate(costs)
    )


def devices_of(result):
    return {step.op: step.device for step in result.solution.steps if isinstance(step, Run)}


def is_chain(graph, device_of):
    forward = {op.id for op, back in zip(graph.ops, graph.is_backward, strict=True) if not back}
    edges = [(each, op) for op in forward for each in graph.op(op).predecessors if each in forward]
    pairs = [(device_of[one], device_of[other]) for one, other in edges]
    return nx.is_directed_acyclic_graph(nx.DiGraph(pair for pair in pairs if pair[0] != pair[1]))


def exhaustive_optima(problem):
    """The lowest feasible cost of any chain of stages, and of any valid placement."""
    ids, of_chains, of_all = [op.id for op in problem.graph.ops], math.inf, math.inf
    for placement in itertools.product(range(problem.hardware.devices), repeat=len(ids)):
        try:
            outcome = problem.evaluate(problem.plan_from_placement(placement))
        except InputError:
            continue
        if outcome.feasible and outcome.cost < of_chains:
            of_all = min(of_all, outcome.cost)
            if is_chain(problem.graph, dict(zip(ids, placement, strict=True))):
                of_chains = outcome.cost
    return of_chains, of_all


def random_problem(rng, transfers, max_ops):
    """With some of everything: topologies, device costs, limits, pins, groups and backward ops."""
    while len((graph := cases.random_graph(rng, max_ops)).ops) < max_ops - 1:
        pass
    devices = int(rng.integers(2, 4))
    graph = cases.with_device_costs(rng, cases.with_transfer_costs(rng, graph), devices)
    graph = Graph(replace(op, cost=0) if rng.random() < 0.15 else op for op in graph.ops)
    settings = cases.random_topology(rng, devices, transfers)
    if rng.random() < 0.5:
        settings = {"devices": devices, "transfers": transfers, "bandwidth": 4, "cpus": 1}
    ids, groups = rng.permutation([op.id for op in graph.ops]).tolist(), []
    if rng.random() < 0.4:
        graph = Graph(replace(op, backward=op.id in ids[:2]) for op in graph.ops)
        groups = [ids[0:3:2], ids[1:4:2]][: rng.integers(1, 3)]
    elif rng.random() < 0.4:
        groups = [ids[:2]]
    pins = {op: int(rng.integers(devices)) for op in ids[-2:] if rng.random() < 0.2}
    if rng.random() < 0.5:
        settings["memory_limit"] = rng.integers(60, 250, devices).tolist()
    try:
        return throughput(
            graph, contiguous=rng.random() < 0.6, groups=groups, pins=pins, **settings
        )
    except InputError:  # The pins contradict each other.
        return random_problem(rng, transfers, max_ops)


@pytest.mark.parametrize(("count", "max_ops"), [(12, 5), cases.slow(100, 6)])
@pytest.mark.parametrize("transfers", TRANSFERS)
def test_claims_of_exactness_hold_and_the_search_finds_optima(transfers, count, max_ops):
    rng, proved, found = np.random.default_rng(TRANSFERS.index(transfers)), 0, 0
    for _ in range(count):
        problem = random_problem(rng, transfers, max_ops)
        of_chains, of_all = exhaustive_optima(problem)
        split, searched = (solve(problem, agent, budget=60) for agent in AGENTS)
        for result in (split, searched):
            assert problem.evaluate(result.solution).cost == result.cost
            assert result.notes.get("chain_bound", 0) <= of_chains * (1 + 1e-9)
            if result.notes["exact"]:
                best = of_all if result.notes["exact_over"] == "all plans" else of_chains
                assert result.feasible
                assert result.cost <= best * (1 + 1e-9)
            else:
                assert result.notes["reason"]
            assert not problem.contiguous or is_chain(problem.graph, devices_of(result))
        assert searched.score <= problem.evaluate(problem.greedy_plan()).score
        best = of_chains if problem.contiguous else of_all
        proved += split.notes["exact"]
        found += best == math.inf or (searched.feasible and searched.cost <= best * (1 + 1e-9))
    assert proved >= count / 4
    assert found >= 0.9 * count


@pytest.mark.parametrize("transfers", ["staged", "overlapped"])
def test_the_dynamic_program_is_always_exact_on_uniform_links_with_persistent_memory(transfers):
    rng = np.random.default_rng(5)
    for _ in range(8):
        ops = [
            Op(
                op,
                cost=(cost := int(rng.integers(1, 30)), cost, int(rng.integers(1, 90))),
                inputs=tuple(Tensor(each) for each in range(op) if rng.random() < 0.4),
                output_sizes=(0,),
                persistent_memory=int(rng.integers(10)),
                transfer_cost=float(rng.integers(8)),
            )
            for op in range(5)
        ]
        settings = {"transfers": transfers, "cpus": 1, "memory_limit": [12, 12, None]}
        problem = throughput(Graph(ops), contiguous=True, **settings)
        result = solve(problem, "pipeline-dp", budget=60)
        assert result.notes["exact"]
        assert result.cost == pytest.approx(exhaustive_optima(problem)[0])


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_incremental_loads_agree_with_the_oracle_after_many_moves(transfers):
    rng = np.random.default_rng(3)
    for _ in range(15):
        graph = cases.with_transfer_costs(rng, cases.random_graph(rng))
        hardware = cases.random_topology(rng, 4, transfers)
        problem = throughput(graph, **hardware)
        tables, nodes = problem.tables, build_hypergraph(problem, problem.tables.leader)
        partition = new_partition(tables, nodes, rng.integers(4, size=len(graph.ops)))
        near = new_neighbourhood(tables, nodes, np.empty(0, dtype=np.int64), rng)
        memory, best = MemoryEstimate(*np.empty((3, 0))), partition.device.copy()
        anneal(tables, nodes, partition, near, memory, 500, (30.0, 30.0), 1.0, 1.0, best)
        steps = oracle.steps_of(problem.plan_from_placement(partition.device))
        expected = oracle.time_per_sample(graph, steps, **hardware)
        assert max([*partition.load, *partition.link]) == pytest.approx(expected, abs=1e-6)


def test_a_tensor_that_blocks_its_sender_twice_is_not_called_exact():
    # Op 0 pays 2 for each of the two later stages, and the bound counts only one of those.
    ops = [Op(0, cost=10, output_sizes=(2,)), *(Op(op, "", 10, (Tensor(0),)) for op in (1, 2))]
    result = solve(throughput(Graph(ops), devices=3, bandwidth=1), "pipeline-dp", budget=20)
    assert (result.cost, result.notes["chain_bound"], result.notes["exact"]) == (14, 12, False)
    assert "several stages" in result.notes["reason"]


def test_a_wide_graph_is_cut_along_topological_orders():
    problem = throughput(cases.chains(4, 3), devices=5, contiguous=True)
    exact, linear = (solve(problem, "pipeline-dp", budget=20, max_ideals=n) for n in (256, 255))
    assert (exact.cost, exact.notes["exact"], exact.notes["ideals"]) == (30, True, 4**4)
    assert (linear.cost, linear.notes["exact"]) == (30, False)
    assert "more than 255 ideals" in linear.notes["reason"]


def test_the_stages_cross_the_network_at_the_smallest_tensor():
    ops = chain([10] * 8, size=40).ops
    graph = Graph(replace(op, output_sizes=(1,)) if op.id == 2 else op for op in ops)
    links = {"hosts": "2x2", "bandwidth": 100, "network_bandwidth": 1, "transfers": "queued"}
    result = solve(throughput(graph, contiguous=True, **links), "pipeline-dp", budget=30)
    assert result.cost == 30  # Five layers on the second host, where any other cut takes 40.


@pytest.mark.parametrize("transfers", ["blocking", "queued"])
@pytest.mark.parametrize("hosts", ["2x4", "3x4"])
def test_a_slow_network_is_not_crossed_by_skipping_the_devices_next_to_it(hosts, transfers):
    links = {"hosts": hosts, "bandwidth": 100, "network_bandwidth": 1, "transfers": transfers}
    problem = throughput(chain([10] * 12, size=100), contiguous=True, **links)
    # A stage on one host has three layers and two sends of 1. The network would take 100.
    assert solve(problem, "pipeline-dp", budget=30).cost == (32 if transfers == "blocking" else 30)


def test_a_tensor_that_passes_over_stages_keeps_the_chain_on_one_host():
    first, *middle, last = chain([10] * 12).ops
    first = replace(first, output_sizes=(0, 100))
    last = replace(last, inputs=(*last.inputs, Tensor(0, 1)))
    links = {"hosts": "2x4", "bandwidth": 100, "network_bandwidth": 1}
    problem = throughput(Graph([first, *middle, last]), contiguous=True, **links)
    assert solve(problem, "pipeline-dp", budget=30).cost == 31


def test_a_chain_that_needs_both_hosts_pays_for_the_network():
    ops = chain([10] * 12, size=100, persistent_memory=1000).ops
    graph = Graph(replace(op, output_sizes=(20,)) if op.id == 6 else op for op in ops)
    links = {"hosts": "2x4", "bandwidth": 100, "network_bandwidth": 1, "memory_limit": 2500}
    result = solve(throughput(graph, contiguous=True, **links), "pipeline-dp", budget=30)
    assert (result.feasible, result.cost) == (True, 1 + 10 + 20)  # One layer next to the network.


def test_random_orders_of_stages_put_an_idle_device_anywhere():
    rng = np.random.default_rng(0)
    orders = {tuple(stage_order(np.array([2]), np.array([0]), 3, rng)) for _ in range(50)}
    assert orders == {(1, 2, 0), (2, 1, 0), (2, 0, 1)}


@pytest.mark.parametrize(
    ("rows", "settings", "optimum"),
    [
        (
            [(0, 1), (8, 7, 0), (7, 8, 0), (0, 0, 2, 1), (4, 8, 2)],
            {"bandwidth": [[0.5] * 3, [2, 0.5, 0.5], [2] * 3], "pins": {0: 2, 1: 2}},
            [2, 2, 1, 0, 0],
        ),
        (
            [(0, 4), (6, 7), (6, 0, 1), (6, 7, 1)],
            {"bandwidth": [[2, 0.5, 8], [0.5, 2, 8], [8, 8, 0.5]], "speeds": [3, 2, 2]},
            [0, 2, 0, 1],
        ),
        (
            [(3, 5), (7, 8, 0), (0, 6, 1), (6, 7), (5, 0, 1, 0)],
            {"bandwidth": 4, "memory_limit": [16, 15], "speeds": [3, 2]},
            [0, 0, 1, 1, 0],
        ),
    ],
)
def test_a_contiguous_search_leaves_local_optima_of_tiny_graphs(rows, settings, optimum):
    first, *others = (
        Op(op, "", cost, tuple(map(Tensor, inputs)), output_sizes=(size,))
        for op, (cost, size, *inputs) in enumerate(rows)
    )
    graph = Graph([replace(first, persistent_memory=3), *others])  # One plan meets the limits.
    problem = throughput(graph, contiguous=True, transfers="queued", **settings)
    result = solve(problem, "pipeline-search", budget=1000)
    assert result.feasible
    assert result.cost == problem.evaluate(problem.plan_from_placement(optimum)).cost


@pytest.mark.parametrize("agent", AGENTS)
def test_an_impossible_training_split_names_its_stage_and_a_remedy(agent):
    ops = [
        Op(0, "", 1, output_sizes=(100,), persistent_memory=50),
        Op(1, "", 1, (Tensor(0),), output_sizes=(1,)),
        Op(2, "", 1, (Tensor(0), Tensor(1)), output_sizes=(0,), backward=True),
    ]
    settings = {"contiguous": True, "groups": [[0, 2]], "pins": {0: 0, 1: 1}, "schedule": "gpipe"}
    settings["memory_limit"] = [400, None]
    cause = (
        "the stage on device 0 needs 551 bytes and has 400. It holds 50 bytes of persistent "
        "memory, and 100 bytes of saved activations for each of 5 microbatches in flight. "
        "It fits with microbatches=3"
    )
    with pytest.warns(InfeasibleWarning, match=cause):
        result = solve(throughput(Graph(ops), microbatches=5, **settings), agent, budget=20)
    assert cause in result.notes["reason"]
    for count in (3, 4):
        result = solve(throughput(Graph(ops), microbatches=count, **settings), agent, budget=20)
        assert result.feasible == (count == 3)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_first_stage_is_shortened_to_hold_its_microbatches(agent):
    groups = [[layer, 25 - layer] for layer in range(1, 13)]
    settings = {"devices": 3, "contiguous": True, "groups": groups, "memory_limit": 1200}
    graph = Graph(replace(op, backward=op.id > 12) for op in cases.training_chain(12).ops)
    problem = throughput(graph, **settings)
    assert not problem.evaluate(problem.greedy_plan()).feasible
    result = solve(problem, agent, budget=40)
    assert (result.feasible, result.cost) == (True, 5 * 30)


def test_interchangeable_devices_are_numbered_in_the_order_of_their_stages():
    problem = throughput(chain([4, 1, 3, 4], size=1), devices=5, latency=0.9, contiguous=True)
    numbering = StageNumbering(problem)
    assert numbering.apply(np.array([4, 1, 1, 2])).tolist() == [0, 1, 1, 2]
    numbering = StageNumbering(throughput(problem.graph, hosts="2x2", pins={3: 3}))
    assert numbering.apply(np.array([2, 1, 0, 3])).tolist() == [2, 0, 1, 3]
    stages = list(devices_of(solve(problem, "pipeline-search", budget=30)).values())
    assert stages == sorted(stages)


def test_a_contiguous_search_keeps_the_backward_pass_a_pipeline():
    ops = cases.training_chain(7).ops
    graph = Graph(replace(op, backward=op.id > 7, cost=op.cost + op.id**2 % 11) for op in ops)
    result = solve(throughput(graph, devices=3, contiguous=True), "pipeline-search", budget=60)
    stage = devices_of(result)
    assert set(stage.values()) == {0, 1, 2}
    for layer in range(1, 8):  # The backward op reads the input of its layer's forward op.
        assert stage[15 - layer] in (stage[layer - 1], stage[layer])
        assert stage[15 - layer] <= stage[14 - layer]


def test_a_free_split_beats_the_best_chain():
    problem = throughput(chain([1, 4, 3]), devices=2)
    assert [solve(problem, agent, budget=20).cost for agent in AGENTS] == [5, 4]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"memory_limit": 9}, r"op 0 \('layer0'\) needs at least 10 bytes, and the largest .* 9"),
        ({"memory_limit": 15, "groups": [[1, 2]]}, "and 1 other op are in one group, .* 20 bytes"),
        ({"memory_limit": 25, "groups": [[0, 2]], "contiguous": True}, "2 other ops must share"),
        ({"memory_limit": [5, 99], "pins": {3: 0}}, "its pinned device 0 has 5"),
        ({"memory_limit": [35, 9], "contiguous": True}, "wherever it is cut"),
        ({"memory_limit": 19}, "40 bytes of persistent memory, and the devices have 38"),
    ],
)
@pytest.mark.parametrize("agent", AGENTS)
def test_an_impossible_split_is_explained(agent, settings, cause):
    problem = throughput(chain([1] * 4, persistent_memory=10), **settings)
    with pytest.warns(InfeasibleWarning, match=cause):
        result = solve(problem, agent, budget=10)
    assert not result.feasible
    assert not result.notes["exact"]


def test_a_contiguous_start_need_not_be_a_chain():
    ops = [Op(0, cost=1), Op(1, cost=5), Op(2, "", 1, (), (0,)), Op(3, "", 6, (), (1,))]
    problem = throughput(Graph([*ops, Op(4, "backward.x", 2)]), contiguous=True)
    start = problem.plan_from_placement([0, 1, 1, 0, 1])
    assert solve(problem, "pipeline-search", budget=30, start=start).cost == 8


def test_an_interrupted_search_keeps_its_best_plan():
    def press_ctrl_c(evaluations):
        if evaluations > 12:
            raise KeyboardInterrupt

    problem = throughput(chain([3, 5, 7, 11, 13], size=1), latency=0.1)
    with pytest.raises(Interrupted) as caught:
        solve(problem, "pipeline-search", budget=1000, progress=press_ctrl_c)
    assert problem.evaluate(caught.value.result.solution).cost == caught.value.result.cost < 39


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize("agent", ["brkga", "random", "annealing", cases.slow("optuna")])
def test_black_box_agents_optimise_throughput(agent, contiguous):
    problem = throughput(chain([1, 4, 3]), contiguous=contiguous)
    assert solve(problem, agent, budget=100).cost == (5 if contiguous else 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50-infer", "bert-base-train", "unet-train"])
def test_the_search_beats_the_greedy_split_of_a_real_model(name):
    problem = load_suite("models-v1").problem(name, objective="throughput", devices=4)
    result = solve(problem, "pipeline-search", budget=200)
    assert result.feasible
    assert result.cost < problem.evaluate(problem.greedy_plan()).cost


# The best chain that the authors' program finds, and the best split of an independent annealer.
REFERENCES = {
    "operators/bert_l-3_inference.json.gz": (27.9186, 21.9084),
    "operators/bert_l-6_inference.json.gz": (29.5795, 28.3322),
    "operators/bert_l-12_inference.json.gz": (147.4780, 135.6300),
    "operators/resnet50_inference.json.gz": (124.3488, 124.3488),
    "operators/bert_l-3_training.json.gz": (65.3031, 54.2074),
    "operators/bert_l-6_training.json.gz": (72.8650, 72.4717),
    "operators/bert_l-12_training.json.gz": (437.9976, 385.5034),
    "operators/resnet50_training.json.gz": (255.1944, 255.1944),
    "layers/bert24_inference.json": (17.7899, 17.7147),
    "layers/resnet50_inference.json": (33.7747, 33.3457),
    "layers/inceptionv3_inference.json": (51.5519, 51.3290),
    "layers/gnmt_inference.json": (32.9107, 31.6873),
    "layers/bert24_training.json": (41.7458, 39.7895),
    "layers/resnet50_training.json": (78.6318, 76.5279),
    "layers/inceptionv3_training.json": (123.9301, 117.0835),
    "layers/gnmt_training.json": (107.0044, 88.4622),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCES)
def test_the_search_matches_the_references_on_dnn_partitioning(data, name):
    graph, (of_chains, of_all) = load_graph(data / "partitioning" / name), REFERENCES[name]
    staged = solve(throughput(graph, contiguous=True), "auto", budget=600)
    free = solve(throughput(graph), "auto", budget=5000)
    assert staged.feasible
    assert free.feasible
    assert round(staged.cost, 4) <= of_chains
    assert free.cost <= 1.001 * of_all
