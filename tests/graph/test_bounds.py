"""No plan beats a tight lower bound, and each argument reaches the optimum that it was made for."""

import json
import pickle
from dataclasses import replace
from itertools import product

import networkx as nx
import numpy as np
import pytest

import regal_env
from regal_env import Graph, GraphProblem, Objective, Op, Plan, Run, Tensor, from_networkx
from tests import cases, oracle

TRANSFERS = ("blocking", "overlapped", "queued", "staged")


def op(number, cost, *reads, size=1, **fields):
    return Op(number, cost=cost, inputs=tuple(map(Tensor, reads)), output_sizes=(size,), **fields)


def fork_joins(count, branches=2, cost=10):
    """A chain of blocks, in each of which one op feeds several branches that the next one joins."""
    ops = [op(0, 1)]
    for _ in range(count):
        fork = len(ops) - 1
        ops += [op(fork + 1 + branch, cost, fork) for branch in range(branches)]
        ops.append(op(len(ops), 1, *range(fork + 1, len(ops))))
    return Graph(ops)


def training_step(layers, costs=None):
    """Each backward op reads its layer's activation of 10 bytes, and passes on 1 byte."""
    costs = costs or [1] * layers
    ops = [op(at, costs[at], *range(at)[-1:], size=10) for at in range(layers)]
    return Graph(
        ops + [op(layers + at, 1, layers + at - 1, layers - 1 - at) for at in range(layers)]
    )


def bounds(graph, **settings):
    problem = GraphProblem(graph, **settings)
    return problem.lower_bound, problem.tight_lower_bound


@pytest.mark.parametrize(
    ("settings", "block"),
    [
        ({}, 10),
        ({"latency": 3}, 3 + 10 + 3),
        ({"latency": 30}, 10 + 10),
        ({"latency": 3, "transfers": "overlapped"}, 3 + 10),  # The join is on the second device.
        ({"latency": 3, "transfers": "staged"}, 3 + 3 + 10 + 3),
        ({"latency": 3, "speeds": (1, 0.1)}, 10 + 10),
    ],
)
def test_each_block_pays_for_transfers_or_runs_its_branches_in_turn(settings, block):
    assert bounds(fork_joins(40), **settings)[1] == 1 + 40 * (block + 1)


def test_the_work_between_two_ops_is_shared_by_the_devices():
    assert bounds(fork_joins(3, branches=200), devices=20) == (6004 / 20, 1 + 3 * (2000 / 20 + 1))


def test_sends_take_time_from_both_devices_that_share_a_wide_block():
    # With the fork and the join on one device, it keeps 15 branches and the other gets 15. Each of
    # those costs both devices a send, as does the fork's output.
    assert bounds(fork_joins(1, branches=30), latency=4)[1] >= 0.99 * (2 + 15 * 10 + 16 * 4)


def test_pins_force_transfers():
    chain = Graph(op(at, 5, *range(at)[-1:]) for at in range(4))
    assert bounds(chain, latency=7, pins={0: 0, 2: 1, 3: 0}) == (20, 20 + 2 * 7)


def test_an_op_that_fits_only_on_the_slow_device_runs_there():
    graph = Graph([op(0, 12, size=100)])
    assert bounds(graph, speeds=(1, 4), memory_limit=(100, 99)) == (3, 12)


def test_recomputation_can_replace_a_transfer():
    graph = Graph([op(0, 1), op(1, 50, 0), op(2, 50, 0)])
    assert bounds(graph, latency=20)[1] == 1 + 20 + 50
    assert bounds(graph, latency=20, recompute=True)[1] == 1 + 50


@pytest.mark.parametrize(("limit", "peak"), [(None, 31), ((11, None), 61 - 11), (5, 31)])
def test_the_devices_share_the_saved_activations(limit, peak):
    assert bounds(training_step(6), objective="peak_memory", memory_limit=limit) == (20, peak)


def test_a_tensor_or_its_successor_is_live_whichever_branch_runs_first():
    reads = [(), (0,), (0,), (1, 2)]
    sizes = [10, 10, 1, 1]
    temporary = [0, 0, 50, 0]
    graph = Graph(
        [op(9, 1, size=30), op(8, 1, 9, size=40), op(7, 1, 3, 8)]
        + [
            op(
                at,
                1,
                *reads[at],
                size=sizes[at],
                temporary_memory=temporary[at],
                control_inputs=(9,),
            )
            for at in range(4)
        ]
    )
    # While op 2 runs, the output of op 9 or that of op 8 is live.
    assert bounds(graph, devices=1, objective="peak_memory") == (70, 10 + 1 + 50 + 30)


def test_the_last_of_several_branches_runs_while_the_others_results_are_live():
    branches = [op(at, 1, size=10, temporary_memory=50) for at in range(4)]
    graph = Graph([*branches, op(4, 1, *range(4))])
    assert bounds(graph, devices=1, objective="peak_memory") == (60, 4 * 10 + 50)


def test_a_limit_forces_the_cheapest_activations_to_be_recomputed():
    graph = training_step(6, costs=[9, 2, 9, 3, 9, 9])
    assert bounds(graph, devices=1, memory_limit=41, recompute=True) == (47, 47 + 2 + 3)


def test_activations_that_cant_be_recomputed_stay_in_memory():
    ops = training_step(6).ops
    graph = Graph(replace(each, recomputable=each.id > 2) for each in ops)
    assert bounds(graph, devices=1, objective="peak_memory", recompute=True) == (20, 30 + 20)


def test_two_of_three_ops_share_a_pipeline_stage():
    graph = Graph(op(at, cost) for at, cost in enumerate([9, 8, 7]))
    assert bounds(graph, objective="throughput") == (12, 8 + 7)


def test_a_custom_objective_keeps_its_own_bound():
    own = Objective("own", lambda metrics: metrics.runtime, lambda _: 2.5, lambda _: None)
    assert bounds(fork_joins(2), objective=own, latency=30) == (2.5, 2.5)


def test_the_bound_is_finite_if_sends_overflow_or_no_plan_fits():
    with np.errstate(over="ignore"):
        assert bounds(fork_joins(2), latency=1e308) == (23, 23)
    assert bounds(training_step(6), devices=1, memory_limit=5, recompute=True) == (12, 12)


def test_the_bound_follows_replaced_tables():
    problem = GraphProblem(fork_joins(1), latency=30)
    assert problem.tight_lower_bound == 22
    problem.tables = problem.tables._replace(send_time=problem.tables.send_time / 10)
    assert problem.tight_lower_bound == 1 + 3 + 10 + 3 + 1


def test_the_bound_doesnt_change_scores_and_survives_pickling():
    problem = GraphProblem(fork_joins(2), latency=30)
    assert problem.tight_lower_bound == 43 == pickle.loads(pickle.dumps(problem)).tight_lower_bound
    assert problem.evaluate(problem.plan_from_placement([0] * 7)).score == 43 / 23


def random_dag(rng, count):
    """Denser than `cases.random_graph`, and mostly with local edges, so that it has segments."""
    ops, reach = [], int(rng.integers(2, 6))
    for number in range(count):
        near = [Tensor(at.id, port) for at in ops[-reach:] for port in range(len(at.output_sizes))]
        far = [Tensor(each.id) for each in ops]
        reads = [near[at] for at in rng.integers(len(near), size=rng.integers(1, 3))] if ops else []
        reads += [far[rng.integers(len(far))]] if ops and rng.random() < 0.2 else []
        ops.append(
            Op(
                number,
                cost=float(rng.choice([0, 0.1, 3, 10, 40]) * rng.integers(1, 3)),
                inputs=tuple(reads),
                output_sizes=tuple(rng.integers(40, size=rng.integers(1, 3)).tolist()),
                temporary_memory=int(rng.integers(20)) * (rng.random() < 0.2),
                is_final=bool(rng.random() < 0.1),
            )
        )
    return Graph(ops)


def random_case(rng, max_ops, max_devices=3):
    """A graph, hardware keywords for the oracle too, and pins and groups."""
    devices, transfers = int(rng.integers(1, max_devices + 1)), str(rng.choice(TRANSFERS))
    is_dense = rng.random() < 0.6
    graph = random_dag(rng, max_ops) if is_dense else cases.random_graph(rng, max_ops)
    if rng.random() < 0.3:
        graph = cases.with_device_costs(rng, cases.with_transfer_costs(rng, graph), devices)
    hardware = {"devices": devices, "transfers": transfers, **cases.random_links(rng)}
    if devices > 1 and rng.random() < 0.5:
        hardware = cases.random_topology(rng, devices, transfers)
    ties = {"pins": {}, "groups": []}
    if rng.random() < 0.3:
        ties = cases.random_ties(rng, graph, devices)
        ties["groups"] = [group[:2] for group in ties["groups"]]
    return graph, hardware, ties


def all_plans(graph, devices, ties):
    """Yield every plan without needless sends, as the oracle's steps."""

    def extend(done, needs):
        if len(done) == len(needs):
            yield done
        for step in needs:
            if step not in done and needs[step].issubset(done):
                yield from extend([*done, step], needs)

    for placement in product(range(devices), repeat=len(graph.ops)):
        where = {each.id: device for each, device in zip(graph.ops, placement, strict=True)}
        if not cases.obeys(Plan([Run(*pair) for pair in where.items()]), **ties):
            continue
        run, needs = {number: ("op", number, device) for number, device in where.items()}, {}
        for each in graph.ops:
            needs[run[each.id]] = {run[other] for other in each.predecessors}
            for tensor in each.inputs:
                if where[tensor.producer] != where[each.id]:
                    needs["send", tensor, where[each.id]] = {run[tensor.producer]}
                    needs[run[each.id]].add(("send", tensor, where[each.id]))
        yield from extend([], needs)


def assert_no_plan_beats_the_bounds(graph, settings, results, rng):
    """`results` has each plan's runtime and peaks. Some plans' peaks are tried as the limits."""
    runtimes = np.array([runtime for runtime, _ in results])
    peaks = np.array([peaks for _, peaks in results])
    chosen = [peaks.max(axis=1).argmin(), peaks.sum(axis=1).argmin(), rng.integers(len(peaks))]
    for limits in [None, *{tuple(np.maximum(peaks[at], 1).tolist()) for at in chosen}]:
        fits = (peaks <= (limits or np.inf)).all(axis=1)
        for objective, costs in (("runtime", runtimes), ("peak_memory", peaks.max(axis=1))):
            loose, tight = bounds(graph, objective=objective, memory_limit=limits, **settings)
            assert loose <= tight <= max(costs[fits].min(), loose), (objective, limits)


@pytest.mark.parametrize("seeds", [range(4), cases.slow(range(4, 60))])
def test_no_plan_of_a_tiny_graph_beats_the_bounds(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        graph, hardware, ties = random_case(rng, 4)
        devices, results, loads = hardware["devices"], [], []
        for steps in all_plans(graph, devices, ties):
            runtime, peaks = oracle.cost_by_device(graph, steps, **hardware)
            results.append((runtime, [peaks.get(device, 0) for device in range(devices)]))
            loads.append(oracle.time_per_sample(graph, steps, **hardware))
        assert_no_plan_beats_the_bounds(graph, hardware | ties, results, rng)
        loose, tight = bounds(graph, objective="throughput", **hardware, **ties)
        assert loose <= tight <= max(min(loads), loose)


def searched_results(graph, settings, rng):
    """Return the runtime and the peaks of the best plan for each objective that a search finds."""
    results = []
    for objective in ("runtime", "peak_memory"):
        problem = GraphProblem(graph, objective=objective, **settings)
        for agent, budget in (("brkga", 3000), ("list-search", 200)):
            details = regal_env.solve(
                problem, agent, budget=budget, seed=int(rng.integers(99))
            ).details
            results.append((details["runtime"], details["device_peaks"]))
    return results


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::regal_env.WeightTransferWarning")
@pytest.mark.parametrize(("max_ops", "count"), [(7, 50), (12, 30), (60, 3)])
def test_no_searched_plan_beats_the_bounds(max_ops, count):
    for seed in range(count):
        rng = np.random.default_rng([max_ops, seed])
        graph, hardware, ties = random_case(rng, max_ops, max_devices=4)
        results = searched_results(graph, hardware | ties, rng)
        assert_no_plan_beats_the_bounds(graph, hardware | ties, results, rng)


def all_runs(graph, repeats, done=()):
    """Yield every sequence of runs on one device with at most so many repeats."""
    if len(set(done)) == len(graph.ops):
        yield Plan([Run(number, 0) for number in done])
        return
    for each in graph.ops:
        is_repeat = each.id in done
        if set(each.predecessors) <= set(done) and (not is_repeat or (repeats and each.may_repeat)):
            yield from all_runs(graph, repeats - is_repeat, (*done, each.id))


@pytest.mark.parametrize("seeds", [range(2), cases.slow(range(2, 40))])
def test_no_plan_with_recomputation_on_one_device_beats_the_bounds(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        graph = Graph(
            replace(
                each,
                cost=int(rng.integers(9)),
                inputs=(*each.inputs, Tensor(int(rng.integers(each.id))))
                if each.id > 3
                else each.inputs,
                output_sizes=(int(rng.integers(1, 30)),),
                recomputable=bool(rng.random() < 0.8),
                is_final=bool(rng.random() < 0.1),
            )
            for each in training_step(3).ops
        )
        costs = (oracle.cost_with_recomputation(graph, plan) for plan in all_runs(graph, 2))
        results = [(runtime, [peaks[0]]) for runtime, peaks in costs]
        assert_no_plan_beats_the_bounds(graph, {"devices": 1, "recompute": True}, results, rng)


@pytest.mark.slow
def test_no_plan_with_recomputation_on_several_devices_beats_the_bounds():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        graph, hardware, _ = random_case(rng, 5)
        problem, results = GraphProblem(graph, recompute=True, **hardware), []
        relays = not problem.tables.overlapped
        for _ in range(60):
            plan = cases.random_plan_with_repeats(rng, graph, hardware["devices"], relays=relays)
            results.append((problem.evaluate(plan).cost, problem.profile(plan).peaks))
        assert_no_plan_beats_the_bounds(graph, hardware | {"recompute": True}, results, rng)


@pytest.mark.slow
def test_no_published_optimum_is_below_the_bound(data):
    ratios = []
    for line in (data / "task-graphs" / "known_optima.jsonl").read_text().splitlines():
        digraph = nx.node_link_graph(json.loads(line), edges="edges")
        for devices, optimum in digraph.graph["optimum_by_devices"].items():
            settings = {"devices": int(devices), "transfers": "overlapped", "bandwidth": 1}
            ratios.append(np.array(bounds(from_networkx(digraph), **settings)) / optimum)
    loose, tight = np.array(ratios).T
    assert (len(tight), tight.max()) == (261, 1)
    assert (1 - tight).mean() < (1 - loose).mean() / 5
    heft = data / "task-graphs" / "heft_paper.json"
    assert bounds(heft, transfers="overlapped", bandwidth=1)[1] <= 73
