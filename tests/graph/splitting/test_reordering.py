"""An export has only the devices, so it warns of a plan that needs its own order of ops."""

import warnings

import pytest

from regal_env import Graph, GraphProblem, Op, Tensor, solve, to_device_map, to_pipeline_split


@pytest.mark.parametrize("export", [to_device_map, to_pipeline_split])
@pytest.mark.parametrize(("limit", "count"), [(50, 0), (150, 1), (250, 0)])
def test_an_export_warns_if_only_reordering_meets_the_limit(export, limit, count):
    # The model's order holds both tensors of 100 bytes at once, and the best order holds one.
    ops = [
        Op(0, "a.ones", 1, output_sizes=(100,)),
        Op(1, "b.ones", 1, output_sizes=(100,)),
        Op(2, "c.sum", 1, (Tensor(0),), output_sizes=(1,)),
        Op(3, "d.sum", 1, (Tensor(1),), output_sizes=(1,)),
    ]
    graph = Graph(ops)
    plan = solve(GraphProblem(graph, devices=1, objective="peak_memory"), budget=200).solution
    problem = GraphProblem(graph, devices=1, memory_limit=limit)
    with warnings.catch_warnings(record=True, action="always") as caught:
        export(problem, plan)
    assert sum("only by reordering" in str(each.message) for each in caught) == count
