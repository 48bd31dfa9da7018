"""The throughput objective: loads, contiguity and the microbatches in flight."""

from dataclasses import replace

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, Hardware, InputError, Op, Run, Tensor, load_suite
from regal_env.graph.hardware import TRANSFERS
from tests import oracle
from tests.cases import (
    diamond,
    obeys,
    random_graph,
    random_plan,
    random_ties,
    random_topology,
    with_transfer_costs,
)


def random_training_graph(rng):
    """A random graph in which some ops are marked as backward, and the ids of those."""
    graph = with_transfer_costs(rng, random_graph(rng))
    graph = Graph(replace(op, backward=bool(rng.random() < 0.3)) for op in graph.ops)
    return graph, {op.id for op in graph.ops if op.backward}


def devices_of(plan):
    return {step.op: step.device for step in plan.steps if isinstance(step, Run)}


@pytest.mark.parametrize("transfers", TRANSFERS)
def test_loads_and_memory_agree_with_the_oracle_on_random_topologies(transfers):
    rng = np.random.default_rng(0)
    for _ in range(120):
        graph, backward = random_training_graph(rng)
        hardware = random_topology(rng, int(rng.integers(1, 6)), transfers)
        batching = [{}, {"microbatches": 2}, {"microbatches": 7, "schedule": "gpipe"}][
            rng.integers(3)
        ]
        problem = GraphProblem(graph, objective="throughput", **hardware, **batching)
        plan = random_plan(rng, graph, hardware["devices"], needless=0.1)
        steps, outcome = oracle.steps_of(plan), problem.confirm([problem.evaluate(plan)])
        assert outcome.cost == pytest.approx(oracle.time_per_sample(graph, steps, **hardware))
        assert outcome.details["time_per_sample"] == outcome.cost
        assert outcome.score >= 1 - 1e-12
        buffered = oracle.with_gradient_buffers(graph, backward)
        for device, peak in oracle.cost_by_device(buffered, steps, **hardware)[1].items():
            extra = oracle.bytes_in_flight(graph, devices_of(plan), backward, device, **batching)
            assert outcome.details["device_peaks"][device] == peak + extra
        assert outcome.details["peak_memory"] == max(outcome.details["device_peaks"])
        held = sum(each["size"] for each in outcome.details["peak_tensors"])
        assert held == outcome.details["peak_memory"]


def test_contiguity_agrees_with_the_oracle():
    rng, verdicts = np.random.default_rng(1), []
    for _ in range(300):
        graph, backward = random_training_graph(rng)
        problem = GraphProblem(graph, devices=3, objective="throughput", contiguous=True)
        plan = random_plan(rng, graph, 3)
        verdicts.append(oracle.is_contiguous(graph, devices_of(plan), backward))
        assert problem.is_valid(plan) == verdicts[-1]
    assert 30 < sum(verdicts) < 270


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize("transfers", TRANSFERS)
def test_keys_decode_to_valid_plans_that_a_batch_scores_exactly(transfers, contiguous):
    rng, refused = np.random.default_rng(2), 0
    for _ in range(40):
        graph, backward = random_training_graph(rng)
        hardware, ties = random_topology(rng, 3, transfers), random_ties(rng, graph, 3)
        settings = {"contiguous": contiguous, "memory_limit": "auto", **hardware, **ties}
        try:
            problem = GraphProblem(graph, objective="throughput", **settings)
        except InputError:
            refused += 1
            continue
        assert problem.evaluate(problem.greedy_plan()).feasible
        rows = rng.random((5, problem.num_keys))
        outcomes = [problem.evaluate(problem.decode(row)) for row in rows]
        assert problem.evaluate_keys(rows).scores.tolist() == [each.score for each in outcomes]
        for plan in (each.solution for each in outcomes):
            assert obeys(plan, **ties)
            assert not contiguous or oracle.is_contiguous(graph, devices_of(plan), backward)
            assert problem.decode(problem.encode(plan)) == plan
    assert refused <= 15 * contiguous


def training_chain(layers):
    """Each layer saves an activation of 100 bytes for its backward op, and passes on 1 byte."""
    ops = [
        Op(at, f"layer{at}.mm", 2, (Tensor(at - 1),) * (at > 0), output_sizes=(1, 100))
        for at in range(layers)
    ]
    for at in reversed(range(layers)):
        inputs = (Tensor(at, 1), Tensor(ops[-1].id))
        ops.append(Op(len(ops), f"layer{at}.backward.mm", 4, inputs, output_sizes=(1,)))
    return Graph(ops)


@pytest.mark.parametrize(
    ("batching", "in_flight"),
    [
        ({}, [4, 3, 2, 1]),
        ({"microbatches": 2}, [2, 2, 2, 1]),
        ({"microbatches": 8, "schedule": "gpipe"}, [8, 8, 8, 8]),
    ],
)
def test_a_stage_holds_a_microbatch_for_itself_and_each_later_stage(batching, in_flight):
    problem = GraphProblem(training_chain(4), devices=4, objective="throughput", **batching)
    plan = problem.greedy_plan()
    details = problem.confirm([problem.evaluate(plan)]).details
    assert list(devices_of(plan).values()) == [0, 1, 2, 3, 3, 2, 1, 0]
    assert details["time_per_sample"] == 2 + 4
    assert details["microbatches_in_flight"] == in_flight
    assert [peak // 100 for peak in details["device_peaks"]] == in_flight


def test_a_stage_keeps_its_activations_when_another_device_runs_its_backward_ops():
    problem = GraphProblem(training_chain(4), devices=4, objective="throughput")
    plan = problem.plan_from_placement([0, 1, 2, 3, 3, 3, 3, 3])
    assert (problem.profile(plan).peaks[:3] // 100).tolist() == [4, 3, 2]


@pytest.mark.parametrize(("microbatches", "peak"), [(1, 1000 + 110), (8, 1000 + 110 + 100)])
def test_gradients_that_are_accumulated_stay_in_memory(microbatches, peak):
    weight = Op(0, output_sizes=(0,), persistent_memory=1000)
    forward = Op(1, inputs=(Tensor(0),), output_sizes=(10,))
    gradient = Op(2, "backward.mm", inputs=(Tensor(1),), output_sizes=(100,), is_final=True)
    graph = Graph([weight, forward, gradient])
    problem = GraphProblem(graph, devices=1, objective="throughput", microbatches=microbatches)
    assert problem.evaluate(problem.greedy_plan()).details["peak_memory"] == peak


def test_a_pipeline_refuses_the_tables_of_another_graph():
    problem, other = (
        GraphProblem(g, objective="throughput") for g in (training_chain(4), diamond())
    )
    with pytest.raises(InputError, match="another graph"):
        problem.pipeline.with_tables(other.tables)
    with pytest.raises(InputError, match="another graph"):
        type(problem.pipeline)(problem.graph, other.tables)


def test_one_memory_limit_leaves_the_cpus_of_a_graphs_own_hardware_unlimited():
    graph = replace(diamond(), hardware=Hardware(memory_limit=[9, 9, None], cpus=1))
    assert GraphProblem(graph, memory_limit=500).memory_limit == (500, 500, None)
    with pytest.raises(InputError, match="the graph's own hardware, which has 3 devices"):
        GraphProblem(graph, devices=4)


def test_a_link_can_be_the_bottleneck():
    problem = GraphProblem(diamond(), objective="throughput", bandwidth=1, transfers="queued")
    details = problem.confirm([problem.evaluate(problem.plan_from_placement([0, 0, 1, 1]))]).details
    assert details["device_loads"] == [10 + 30, 25 + 5]
    assert details["link_loads"] == {"device 0 to device 1": 100 + 20}
    assert details["time_per_sample"] == 120


def test_backward_ops_are_recognised_by_name_and_by_their_predecessors():
    names = ["fc.mm", "gradients/fc_grad/MatMul", "Adam/update", "backward_hook.mm"]
    inputs = [(), (0,), (1,), (0,)]
    graph = Graph(Op(at, names[at], control_inputs=inputs[at]) for at in range(4))
    assert graph.is_backward.tolist() == [False, True, True, False]
    suite = load_suite("models-v1")
    assert 0.3 < suite["unet-train"].is_backward.mean() < 0.7
    assert not suite["squeezenet-infer"].is_backward.any()


def test_in_the_greedy_split_gradients_flow_only_towards_earlier_stages():
    problem = load_suite("models-v1").problem("gpt2-train", devices=8, objective="throughput")
    graph, stage = problem.graph, devices_of(problem.greedy_plan())
    backward = {op.id for op, flag in zip(graph.ops, graph.is_backward, strict=True) if flag}
    assert len(set(stage.values())) > 4
    for op in graph.ops:
        for other in op.predecessors:
            earlier, later = (op.id, other) if other in backward else (other, op.id)
            assert stage[earlier] <= stage[later]


def test_a_plan_that_is_not_contiguous_is_refused_with_the_path():
    problem = GraphProblem(diamond(), objective="throughput", contiguous=True)
    with pytest.raises(InputError, match=r"leaves device 0 at .*split.*right.* device 1.*join"):
        problem.evaluate(problem.plan_from_placement([0, 0, 1, 0]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contiguous": True, "pins": {1: 0, 2: 1, 4: 0}}, "no contiguous split .*'left'"),
        ({"contiguous": True, "objective": "runtime"}, "need the objective 'throughput'"),
        ({"recompute": True}, "doesn't support recompute"),
        ({"schedule": "gpipe"}, "set microbatches"),
        ({"schedule": "1F1b"}, "Did you mean '1f1b'"),
        ({"microbatches": 0}, "microbatches must be"),
    ],
)
def test_an_impossible_pipeline_gets_a_message_that_names_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        GraphProblem(diamond(), **{"objective": "throughput", **settings})
