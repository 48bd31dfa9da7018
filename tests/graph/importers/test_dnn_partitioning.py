"""The JSON of dnn-partitioning, and version 3 of graph files, which holds what it adds."""

import gzip
import json
from dataclasses import replace

import networkx as nx
import pytest

from regal_env import (
    Graph,
    GraphProblem,
    Hardware,
    InputError,
    Op,
    Tensor,
    from_networkx,
    load_graph,
    save_graph,
    solve,
    to_networkx,
)
from tests import cases

SAMPLE = cases.SAMPLES / "dnn-partitioning.json"
PIPELINE = Graph(
    (
        Op(0, "embed", 2, output_sizes=(8,), transfer_cost=0.5),
        Op(1, "head", 3, (Tensor(0),), output_sizes=(4,), backward=False),
        Op(2, "embed_grad", 4, (Tensor(1),), backward=True),
    ),
    hardware=Hardware(
        memory_limit=[64, None], latency=[[0, 1], [2, 0]], transfers="staged", cpus=1
    ),
    groups=((0, 2),),
    pins=((1, 1),),
)


@pytest.fixture
def changed(tmp_path):
    """Load the sample with other values at its top level, in its second node or its first edge."""

    def load(node=(), edge=(), size_scale=None, **top):
        document = json.loads(SAMPLE.read_text()) | top
        document["nodes"][1].update(node)
        document["edges"][0].update(edge)
        (tmp_path / "changed.json").write_text(json.dumps(document))
        return load_graph(tmp_path / "changed.json", size_scale=size_scale)

    return load


def evaluate(graph, placement):
    problem = GraphProblem(graph, objective="throughput")
    return problem.confirm([problem.evaluate(problem.plan_from_placement(placement))])


def test_loads_follow_the_rule_of_the_benchmark():
    graph = load_graph(SAMPLE)
    assert graph.hardware == Hardware(3, [100, 100, None], transfers="staged", cpus=1)
    assert (graph.groups, graph.is_backward.tolist()) == (((1, 4),), [False] * 3 + [True])
    details = evaluate(graph, [0, 1, 2, 0]).details
    # Node 1 is written once for its two readers, and the CPU pays for no transfer.
    assert details["device_loads"] == [2 + 4 + 0.5 + 0.25 + 1, 3 + 0.5 + 0.25, 10]
    assert details["device_peaks"] == [60, 50, 20]


def test_a_gzipped_file_is_the_same(tmp_path):
    (path := tmp_path / "sample.json.gz").write_bytes(gzip.compress(SAMPLE.read_bytes()))
    assert load_graph(path) == load_graph(SAMPLE)


def test_the_published_split_of_gnmt_has_its_published_loads(data):
    graph = load_graph(data / "partitioning/layers/gnmt_inference.json")
    path = data / "partitioning/gnmt_inference_split.json"
    split = json.loads(path.read_text())
    stages = split["fpgas"] + split["cpus"]
    device_of = {node: device for device, stage in enumerate(stages) for node in stage["nodes"]}
    problem = GraphProblem(graph, objective="throughput", contiguous=True)
    outcome = problem.evaluate(problem.plan_from_placement([device_of[op.id] for op in graph.ops]))
    loads = problem.confirm([outcome]).details["device_loads"]
    assert loads == pytest.approx([stage["load"] for stage in stages], rel=1e-12)
    assert (outcome.feasible, outcome.cost) == (True, pytest.approx(split["maxLoad"], rel=1e-12))
    with pytest.raises(InputError, match="a split that dnn-partitioning wrote"):
        load_graph(path)


def test_an_unsupported_node_runs_on_a_cpu(changed):
    node = {"supportedOnFpga": False, "fpgaLatency": None}
    assert changed(node).pins == ((2, 2),)
    assert changed(node, maxFPGAs=0).op(2).cost == (30,)
    graph = changed(node, maxCPUs=2)
    fits = [evaluate(graph, [0, device, 1, 0]).feasible for device in range(4)]
    assert fits == [False, False, True, True]
    result = solve(GraphProblem(graph, objective="throughput"), "pipeline-dp", budget=9)
    assert (result.feasible, result.cost) == (True, 30)
    with pytest.raises(InputError, match=r'node 2: .* needs a CPU, but "maxCPUs" is 0'):
        changed(node, maxCPUs=0)


def test_fractional_sizes_are_scaled_with_the_limit(changed):
    graph = changed({"size": 0.3}, maxSizePerFPGA=0.3, size_scale=10)
    assert (graph.op(2).persistent_memory, graph.hardware.limits[0]) == (3, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"node": {"size": 0.5}}, 'node 2: "size" is 0.5; .* size_scale'),
        ({"node": {"cpuLatency": -1}}, '"cpuLatency" is -1; it must be a finite number'),
        ({"node": {"fpgaLatency": "3"}}, '"fpgaLatency" is "3"'),
        ({"node": {"isBackwardNode": "no"}}, "must be true, false, 1 or 0"),
        ({"node": {"id": 1}}, "two nodes have the id 1"),
        ({"node": {"colorClass": [1]}}, '"colorClass" is'),
        ({"node": {"colourClass": 1}}, "Did you mean 'colorClass'"),
        ({"edge": {"cost": 9}}, "another edge out of node 1 costs 9"),
        ({"edge": {"destId": 7}}, "edge 1 -> 7: there is no node 7"),
        ({"edge": {"sourceId": 4}}, "cycle"),
        ({"maxFPGAs": 0, "maxCPUs": 0}, "there is no device"),
        ({"maxFPGAs": 1.5}, "whole number"),
        ({"maxCPUs": -1}, "from 0 to 4096"),
        ({"maxSizePerFPGA": 0}, "at least 1 byte"),
    ],
)
def test_a_mistake_is_named(changed, changes, message):
    with pytest.raises(InputError, match=rf"changed\.json: .*{message}"):
        changed(**changes)


def test_the_sample_of_version_3_opens():
    graph = load_graph(cases.SAMPLES / "graph-v3.json")
    assert (graph, graph.hardware) == (PIPELINE, PIPELINE.hardware)


@pytest.mark.parametrize("graph", [PIPELINE, load_graph(SAMPLE)])
def test_json_and_networkx_keep_everything(graph, tmp_path):
    save_graph(graph, tmp_path / "graph.json")
    for copy in (load_graph(tmp_path / "graph.json"), from_networkx(to_networkx(graph))):
        assert (copy, copy.hardware, copy.digest) == (graph, graph.hardware, graph.digest)


def test_the_attributes_of_version_3_are_ignored_in_other_graphs():
    tasks = nx.DiGraph(hardware="a laptop", groups=3)
    tasks.add_node(0, cost=1, backward="sometimes", transfer_costs=2)
    assert from_networkx(tasks) == Graph([Op(0, cost=1)])
    assert to_networkx(cases.diamond()).graph["version"] == 1


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"hardware": "cluster.toml"}, "must map hardware keywords"),
        ({"hardware": {"device": 2}}, "the graph's hardware: .*'devices'"),
        ({"groups": [0, 2]}, "list of lists"),
        ({"groups": [[0, {}]]}, "'groups' names the node {}"),
        ({"pins": {"1": 1}}, "list of pairs"),
        ({"pins": [[1, -1]]}, "devices count from 0"),
        ({"pins": [[1, 0], [1, 1]]}, "pinned to devices 0 and 1"),
    ],
)
def test_a_mistake_in_version_3_is_named(attributes, message):
    digraph = to_networkx(PIPELINE)
    digraph.graph.update(attributes)
    with pytest.raises(InputError, match=message):
        from_networkx(digraph)


@pytest.mark.parametrize(
    ("graph", "lost"),
    [
        (replace(cases.diamond(), hardware=Hardware()), "hardware"),
        (replace(cases.diamond(), groups=[[1, 2]]), "groups"),
        (replace(cases.diamond(), pins=[(1, 0)]), "pins"),
        (Graph([Op(0, transfer_cost=0.0)]), "transfer_cost"),
        (Graph([Op(0, backward=True)]), "backward"),
    ],
)
def test_cost_graph_def_refuses_what_it_would_lose(graph, lost, tmp_path):
    with pytest.raises(InputError, match=f"{lost}, which CostGraphDef can't hold"):
        save_graph(graph, tmp_path / "graph.pb")


def test_cost_graph_def_holds_a_backward_op_whose_name_says_so(tmp_path):
    save_graph(Graph([Op(0, "gradients/relu", backward=True)]), tmp_path / "graph.pb")
    assert load_graph(tmp_path / "graph.pb").is_backward.tolist() == [True]
