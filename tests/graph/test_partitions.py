import dataclasses

import pytest

from regal_env import (
    Graph,
    GraphProblem,
    Op,
    Plan,
    Run,
    Send,
    Tensor,
    UnknownSizeWarning,
    load_graph,
    save_graph,
)


def partitioned(folder, send="a/_4", receive="a/_5"):
    """Save a graph a -> b as TensorFlow partitions it between two devices, and return the path."""
    ops = [
        Op(0, "a", 10, output_sizes=(7, 100)),
        Op(1, send, inputs=(Tensor(0, 1),), is_final=True),
        Op(2, receive, output_sizes=(-1,)),
        Op(3, "b", 20, inputs=(Tensor(2),)),
    ]
    save_graph(Graph(ops), folder / "graph.pbtxt")
    return folder / "graph.pbtxt"


@pytest.mark.parametrize("names", [("a/_4", "a/_5"), ("a/_9", "a/_10"), ("a_S4", "a_S5")])
def test_a_receive_follows_its_send_and_pays_for_the_transfer(tmp_path, names):
    problem = GraphProblem(partitioned(tmp_path, *names), bandwidth=50)
    assert problem.graph.op(2).output_sizes == (100,)
    assert not problem.is_valid(Plan([Run(0, 0), Run(2, 0), Run(1, 0), Run(3, 0)]))
    split = Plan([Run(0, 0), Run(1, 0), Send((0, 1), 1), Run(2, 1), Run(3, 1)])
    assert problem.evaluate(split).cost == 10 + 100 / 50 + 20


@pytest.mark.parametrize("names", [("a/_4", "a/_6"), ("a/_4", "c/_5"), ("a4", "a5")])
def test_ops_that_are_not_named_as_a_pair_are_not_joined(tmp_path, names):
    with pytest.warns(UnknownSizeWarning):
        assert load_graph(partitioned(tmp_path, *names)).op(2).predecessors == []


@pytest.mark.parametrize("name", ["saved.pb", "saved.json"])
def test_a_joined_graph_survives_saving_with_or_without_edits(tmp_path, name):
    graph = load_graph(partitioned(tmp_path))
    edited = Graph([dataclasses.replace(op, cost=op.cost + 1) for op in graph.ops])
    for each in (graph, edited):
        save_graph(each, tmp_path / name)
        assert load_graph(tmp_path / name) == each


def test_a_recorded_two_device_graph_has_the_critical_path_of_the_whole_model(data):
    assert GraphProblem(data / "tensorflow" / "mlp_train_2cpu.pbtxt").critical_path == 4098
