import gzip
import json
import math
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

from regal_env import (
    Graph,
    InputError,
    Op,
    Tensor,
    UnknownSizeWarning,
    from_networkx,
    generate_graph,
    load_graph,
    save_graph,
    to_networkx,
)
from tests import cases

# Ops out of order, a shared tensor, an unread one, repeated and interleaved inputs, and a control
# edge beside a data edge.
EVERYTHING = Graph(
    [
        Op(
            7,
            "täil",
            (1.5, 2, 0),
            (Tensor(2, 2), Tensor(-1), Tensor(2, 0), Tensor(2, 2)),
            (3, 2, 3),
            (9,),
            is_final=True,
        ),
        Op(-1, "weight", 0, output_sizes=(0,), persistent_memory=400),
        Op(2, "split", 0.1, (Tensor(-1),), output_sizes=(10, 20, 30), temporary_memory=5),
        Op(3, "", 4, (Tensor(2, 2),)),
    ]
)


def chain(node=None, edge=None):
    digraph = nx.DiGraph()
    digraph.add_node("a", **({"cost": 1} if node is None else node))
    digraph.add_node("b", cost=2)
    digraph.add_edge("a", "b", **({"size": 3} if edge is None else edge))
    return digraph


def document(**changes):
    nodes = [{"id": 0, "cost": 1}, {"id": 1, "cost": 2}]
    plain = {"nodes": nodes, "edges": [{"source": 0, "target": 1, "size": 3}]} | changes
    return json.dumps({key: value for key, value in plain.items() if value is not None})


def test_each_edge_is_a_separate_tensor_unless_it_names_a_port():
    digraph = nx.DiGraph()
    digraph.add_nodes_from(range(6), cost=1, colour="red")
    digraph.add_edges_from([(0, 1), (0, 2)], size=8)
    digraph.add_edges_from([(0, 3), (0, 4)], size=5, port=0)
    digraph.add_edge(0, 5, control=True)
    graph = from_networkx(digraph)
    assert graph.op(0).output_sizes == (5, 8, 8)
    assert [op.inputs for op in graph.ops[1:5]] == [((0, 1),), ((0, 2),), ((0, 0),), ((0, 0),)]
    assert (graph.op(5).inputs, graph.op(5).control_inputs) == ((), (0,))


def test_integer_labels_become_ids_and_other_labels_become_names():
    digraph = nx.DiGraph()
    digraph.add_nodes_from(["load", np.int64(0), (1, "x"), 2], weight=np.array([1.0, 2.5]))
    digraph.add_edge("load", (1, "x"), bytes=np.float32(4))
    graph = from_networkx(digraph, cost="weight", size="bytes")
    assert [(op.id, op.name) for op in graph.ops] == [
        (1, "load"),
        (0, ""),
        (3, "(1, 'x')"),
        (2, ""),
    ]
    assert graph.op(3) == Op(3, "(1, 'x')", (1.0, 2.5), (Tensor(1),))
    assert from_networkx(digraph, cost="weight", size=None).op(3).control_inputs == (1,)


@pytest.mark.parametrize("graph", [EVERYTHING, cases.diamond(), generate_graph(3)])
def test_a_graph_survives_every_round_trip(graph, tmp_path):
    assert from_networkx(to_networkx(graph)) == graph
    save_graph(graph, tmp_path / "ours.json.gz")
    assert load_graph(tmp_path / "ours.json.gz") == graph
    ours = json.loads(gzip.decompress((tmp_path / "ours.json.gz").read_bytes()))
    ours["links"] = ours["edges"]  # The default key of networkx before 3.6.
    assert from_networkx(nx.node_link_graph(ours)) == graph
    (tmp_path / "theirs").write_text(json.dumps(nx.node_link_data(to_networkx(graph))))
    assert load_graph(tmp_path / "theirs") == graph


def test_only_parallel_edges_make_a_multigraph():
    assert to_networkx(EVERYTHING).is_multigraph()
    assert to_networkx(from_networkx(chain())).edges[0, 1]["size"] == 3


def test_the_sample_of_version_1_opens():
    assert load_graph(cases.SAMPLES / "graph-v1.json") == EVERYTHING


def test_unknown_sizes_survive_with_a_warning(tmp_path):
    graph = Graph([Op(0, output_sizes=(-1,)), Op(1, inputs=(Tensor(0),), temporary_memory=-1)])
    save_graph(graph, tmp_path / "graph.json")
    with pytest.warns(UnknownSizeWarning):
        assert load_graph(tmp_path / "graph.json") == graph


@pytest.mark.parametrize(
    ("digraph", "cause"),
    [
        (chain({"costs": 1}), "node 'a' has no 'cost'.*Did you mean 'costs'.*cost=NAME"),
        (chain(edge={"weight": 1}), "edge 'a' -> 'b' has no 'size'.*weight.*size=NAME"),
        (chain({"cost": math.nan}), "'cost' is nan"),
        (chain({"cost": [1, -1]}), r"'cost' is \[1, -1\]"),
        (chain({"cost": []}), r"'cost' is \[\]"),
        (chain({"cost": "1"}), "'cost' is '1'"),
        (chain({"cost": 1, "persistant_memory": 8}), "Did you mean 'persistent_memory'"),
        (chain(edge={"size": 1, "ports": 0}), "Did you mean 'port'"),
        (chain({"cost": 1, "is_final": "no"}), "true or false"),
        (chain(edge={"size": -1}), "'size' is -1"),
        (chain(edge={"size": 0.5}), "whole number of bytes"),
        (chain(edge={"size": math.inf}), "'size' is inf"),
        (chain(edge={"size": 3, "control": True}), "control edge"),
        (chain(edge={"size": 3, "port": 1}), "port 0 has no size"),
        (chain({"cost": 1, "output_sizes": [4]}, {"size": 3, "port": 0}), "size 4 elsewhere"),
        (chain().to_undirected(), "undirected"),
        (nx.compose(chain(), chain().reverse()), "cycle"),
        (nx.DiGraph(), "empty"),
        ({"nodes": []}, "not dict"),
    ],
)
def test_a_wrong_graph_is_refused_with_the_cause(digraph, cause):
    with pytest.raises(InputError, match=cause):
        from_networkx(digraph)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n" + document(),
        document(edges=None, links=[{"source": 0, "target": 1.0, "size": 3.0}]),
        document(nodes=[{"cost": 1}, {"cost": 2}]),
    ],
)
def test_other_writers_files_are_read(text, tmp_path):
    (tmp_path / "graph.txt").write_text(text, "utf-8")
    expected = Graph([Op(0, cost=1, output_sizes=(3,)), Op(1, cost=2, inputs=(Tensor(0),))])
    assert load_graph(tmp_path / "graph.txt") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{document()}\n{document()}\n", "JSON Lines, with 2 values"),
        (document()[:-1], r":1:\d+: not JSON"),
        (document(directed=False), "undirected"),
        (document(edges=None), '"edges" and "links"'),
        (document(edges=[{"source": 0, "target": "1", "size": 3}]), "there is no node '1'"),
        (document(edges=[{"from": 0, "to": 1}]), r'edges\[0\] has no "source"'),
        (document(edges=[[0, 1]]), "list of objects"),
        (document(edges=[{"source": 0, "target": 1, "size": 3}] * 2, multigraph=False), "repeated"),
        (document(nodes=[{"id": 0, "cost": 1}] * 2), "two nodes have the id 0"),
        (document(graph={"format": "regal-env-graph", "version": 4}), "up to version 3"),
        ('{"format": "regal-env-plan"}', "this is a regal-env-plan file"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "graph.json").write_text(text)
    with pytest.raises(InputError, match=f"graph.json.*{cause}"):
        load_graph(tmp_path / "graph.json")


@pytest.mark.parametrize("op", [Op(0, cost=0.5), Op(0, cost=(1, 2)), Op(2**40)])
def test_what_cost_graph_def_cannot_hold_is_refused_with_the_advice_to_use_json(op, tmp_path):
    with pytest.raises(InputError, match=r"as \.json"):
        save_graph(Graph([op]), tmp_path / "graph.pb")


def test_a_binary_file_that_begins_like_json_is_still_binary(tmp_path):
    beginnings = set()
    for length in range(130):
        graph = Graph([Op(0, "x" * length), Op(1)])
        save_graph(graph, tmp_path / "graph.pb")
        beginnings.add((tmp_path / "graph.pb").read_bytes()[:4])
        assert load_graph(tmp_path / "graph.pb") == graph
    assert b"\n{\ny" in beginnings


def test_pytorch_files_are_not_opened(tmp_path):
    with pytest.raises(InputError, match="from_torch"):
        load_graph(tmp_path / "model.pt2")


def test_loading_a_file_imports_no_heavy_library(diamond_file):
    code = (
        "import sys, regal_env; [regal_env.load_graph(path) for path in sys.argv[1:]];"
        "assert not {'torch', 'onnx', 'networkx'} & set(sys.modules)"
    )
    files = [diamond_file, cases.SAMPLES / "graph-v1.json"]
    subprocess.run([sys.executable, "-c", code, *files], check=True)


def test_published_task_graphs_are_read(data):
    heft = load_graph(data / "task-graphs" / "heft_paper.json")
    assert (len(heft.ops), len(heft.tensors)) == (10, 15)
    assert (heft.op(0).cost, heft.op(0).output_sizes) == ((14, 16, 9), (18, 12, 9, 11, 14))
    with pytest.raises(InputError, match="69 values"):
        load_graph(data / "task-graphs" / "known_optima.jsonl")


def test_fractional_sizes_are_read_with_a_scale_that_the_error_names(tmp_path):
    tasks = nx.DiGraph()
    tasks.add_nodes_from("abcde", cost=1)
    tasks.nodes["a"]["persistent_memory"] = 0.25
    for target, size in zip("bcde", (0.1, 2.0006, 1e-9, 0), strict=True):
        tasks.add_edge("a", target, size=size)
    with pytest.raises(InputError, match=r"size_scale=.*--size-scale"):
        from_networkx(tasks)
    graph = from_networkx(tasks, size_scale=1000)
    assert (graph.ops[0].output_sizes, graph.ops[0].persistent_memory) == ((100, 2001, 1, 0), 250)
    (tmp_path / "tasks.json").write_text(json.dumps(nx.node_link_data(tasks)))
    assert load_graph(tmp_path / "tasks.json", size_scale=1000) == graph


@pytest.mark.parametrize("scale", [0, -1, math.inf, math.nan, "1000", True])
def test_a_size_scale_is_a_positive_number(scale):
    with pytest.raises(InputError, match="size_scale must be a positive number"):
        from_networkx(to_networkx(cases.diamond()), size_scale=scale)
