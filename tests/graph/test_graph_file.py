import dataclasses
import gzip
import warnings

import pytest
from google.protobuf import text_format

from regal_env import (
    Graph,
    GraphProblem,
    InputError,
    Op,
    Tensor,
    UnknownSizeWarning,
    generate_graph,
    load_graph,
    save_graph,
)
from regal_env.graph.io.schema import CostGraphDef
from tests import cases

RICH = """\
# Every field of the schema.
node { name: "größe" device: "/gpu:0" id: 3 compute_cost: 4 compute_time: 2 memory_time: 1
  output_info { size: 8 alias_input_port: 0 dtype: DT_HALF_REF shape { dim { size: 4 name: "n" } } }
  output_info { shape { unknown_rank: true } }
  input_info { preceding_port: 1 } input_info { preceding_port: 1 } control_input: [0, 0]
  temporary_memory_size: 5 persistent_memory_size: 6 is_final: true inaccurate: true
  host_temp_memory_size: 1 device_temp_memory_size: 2 device_persistent_memory_size: 3 }
node { name: "first" output_info { size: 1 } output_info { size: 2 } }
cost { cost: 1.5 dimension: "flops" }
"""


def field(number, payload):
    """Encode a length-delimited protobuf field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt", ".pb.gz", ".pbtxt.gz"])
def test_a_graph_survives_each_format(tmp_path, suffix):
    for graph in (generate_graph(0), Graph([Op(0, "abcdefghi")])):
        path = tmp_path / f"new folder/graph_-12{suffix}"
        save_graph(graph, path)
        assert load_graph(path) == graph
        assert path.read_bytes().startswith(b"\x1f\x8b") == suffix.endswith(".gz")


def test_fields_that_are_not_modelled_are_kept(tmp_path):
    (tmp_path / "in.pbtxt").write_text(RICH, "utf-8")
    graph = load_graph(tmp_path / "in.pbtxt")
    assert graph.ops[0] == Op(3, "größe", 4, (Tensor(0, 1),) * 2, (0, 0), (8, 0), 5, 6, True)
    edited = dataclasses.replace(
        graph, ops=(dataclasses.replace(graph.ops[0], cost=9), graph.ops[1])
    )
    save_graph(edited, tmp_path / "out.pb")
    expected = text_format.Parse(RICH.replace("compute_cost: 4", "compute_cost: 9"), CostGraphDef())
    assert CostGraphDef.FromString((tmp_path / "out.pb").read_bytes()) == expected


@pytest.mark.parametrize(
    "content",
    [
        RICH.replace("\n", "\r\n").encode(),
        RICH.replace("\n", "\r").encode(),
        RICH.encode("utf-8-sig"),
        gzip.compress(RICH.encode()),
        text_format.Parse(RICH, CostGraphDef()).SerializeToString(),
    ],
    ids=["crlf", "cr", "bom", "gzip", "binary"],
)
@pytest.mark.parametrize("name", ["my graph.pbtxt", "graph.pb", "graph"])
def test_content_decides_how_a_file_is_read(tmp_path, content, name):
    (tmp_path / "clean.pbtxt").write_text(RICH, "utf-8")
    (tmp_path / name).write_bytes(content)
    assert load_graph(tmp_path / name) == load_graph(tmp_path / "clean.pbtxt")


def test_the_digest_follows_costs_and_ignores_names_and_order():
    graph = cases.diamond()
    renamed = Graph([dataclasses.replace(op, name="x") for op in reversed(graph.ops)])
    slower = Graph([dataclasses.replace(op, cost=op.cost + 1) for op in graph.ops])
    assert graph.digest == renamed.digest != slower.digest


def test_unknown_sizes_warn_once_per_file_and_count_as_zero(tmp_path):
    (tmp_path / "g.pbtxt").write_text("node { output_info { size: -1 } output_info { size: -9 } }")
    with pytest.warns(UnknownSizeWarning, match="g.pbtxt") as caught:
        graph = load_graph(tmp_path / "g.pbtxt")
    assert len(caught) == 1
    assert GraphProblem(graph).memory_bound == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"node {\n  id: 1\n  compute_cost: x }", r"bad:3:17: syntax error: .*integer: x"),
        (b"node {\n  id: 1\n", r"bad:2:\d+: syntax error"),
        (b"node {\n compute_cots: 3 }", r"bad:2:2: .*'compute_cots'. Did you mean 'compute_cost'"),
        (b'node { name: "a" id: 1 } node { name: "b" id: 1 }', r"'a'.*'b'.* repeat the id 1"),
        (b"node { id: 1 control_input: 7 }", "op 1 has an input from op 7, which doesn't exist"),
        (b"node { id: 1 input_info { preceding_node: 5 } }", "from op 5, which doesn't exist"),
        (b"node {} node { id: 1 input_info { preceding_port: 2 } }", "port 2 of op 0, which has 0"),
        (
            b"node { control_input: 1 } node { id: 1 control_input: 0 }",
            "cycle: op 0 -> op 1 -> op 0",
        ),
        (b"node { compute_cost: -1 }", "op 0 has the cost -1"),
        (b"node { temporary_memory_size: 9000000000000000000 }", "sizes add up"),
        (b"", "empty"),
        (b"# nothing\n", "empty"),
        (b'node { name: "a" op: "Const" }', "GraphDef"),
        (b"cost_graph { node {} }", "RunMetadata"),
        (b'{"node": []}', "JSON"),
        (field(1, field(1, b"a") + field(2, b"Add") + field(3, b"b")), "GraphDef"),
        (field(1, field(1, b"a") + field(2, b"Const") + field(5, field(1, b"T"))), "GraphDef"),
        (field(1, field(1, b"a") + field(2, b"NoOp")) + field(4, b"\x08\x01"), "another kind"),
        (field(1, field(1, b"CPU") + b"\x10\x02"), "another kind"),
        (field(1, field(1, field(1, b"a"))), "another kind"),
        (field(2, field(1, field(1, b"a") + field(3, b"b"))), "MetaGraphDef"),
        (b"\x08\x09" + field(2, b"pytorch") + field(7, field(2, b"main")), "ONNX"),
        (b"\x08\x01" + field(2, field(2, b"")), "SavedModel"),
        (field(2, field(1, field(1, b"a"))), "RunMetadata"),
        (field(1, field(1, b"name") + b"\x18\x01")[:-3], "cut short"),
        (gzip.compress(b"node {}")[:-5], "gzip"),
        ("node {}".encode("utf-16"), "UTF-16"),
        ('\nnode { name: "é" }'.encode("latin-1"), "bad:2: .*UTF-8"),
        (b"node { " + b"id: 1 " * 50_000 + b"}", r"bad:1:\d+: .*multiple"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=cause) as caught:
        load_graph(tmp_path / "bad")
    assert str(caught.value).startswith(str(tmp_path / "bad"))
    assert len(str(caught.value)) < 400


def test_a_fraction_of_a_byte_is_refused():
    with pytest.raises(InputError, match="whole number of bytes"):
        Graph([Op(0, output_sizes=(4.7,))])


def test_saving_refuses_what_it_cannot_write(tmp_path):
    with pytest.raises(InputError, match=r"\.pbtxt"):
        save_graph(cases.diamond(), tmp_path / "graph.onnx")
    with pytest.raises(InputError, match="whole costs"):
        save_graph(Graph([Op(0, cost=0.5)]), tmp_path / "graph.pb")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "ops", "total_cost"),
    [
        ("regal/validation_graph.pbtxt", 96, 18_710),
        ("tensorflow/mobilenet_v2.pb", 188, 568_754),
        ("tensorflow/mobilenet_v2.pbtxt", 188, 568_754),
        ("tensorflow/lstm_train.pb", 286, 11_504),
        ("tensorflow/lstm_train.pbtxt", 286, 11_504),
        ("tensorflow/mlp_train_2cpu.pbtxt", 79, 5_018),
    ],
)
def test_third_party_files_load_and_are_saved_byte_for_byte(data, tmp_path, name, ops, total_cost):
    with warnings.catch_warnings(action="error"):
        graph = load_graph(data / name)
    assert (len(graph.ops), sum(op.cost for op in graph.ops)) == (ops, total_cost)
    for suffix in (".pb", ".pbtxt"):
        if (original := (data / name).with_suffix(suffix)).exists():
            save_graph(graph, tmp_path / original.name)
            assert (tmp_path / original.name).read_bytes() == original.read_bytes()


def test_the_validation_graph_has_its_published_critical_path(data):
    problem = GraphProblem(data / "regal" / "validation_graph.pbtxt")
    assert (len(problem.graph.tensors), problem.critical_path) == (93, 3164)


def test_a_while_loop_is_refused_with_the_ops_of_a_cycle(data):
    with pytest.raises(InputError, match=r"while_loop.pbtxt: .*cycle: .*NextIteration"):
        load_graph(data / "tensorflow" / "while_loop.pbtxt")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tasks.csv", b"source,target,size\na,b,3\n"),
        ("tasks.dot", b"digraph tasks { node [shape=box]; a -> b }"),
        ("tasks.graphml", b'<?xml version="1.0"?><graphml><node id="a"/></graphml>'),
        ("tasks.yaml", b"tasks:\n  - name: a\n"),
        ("tasks.json", b'{"task_graph": {"tasks": [], "dependencies": []}}'),
        ("tasks.xlsx", b"PK\x03\x04\x14\x00\x06\x00"),
    ],
)
def test_an_unknown_format_is_answered_with_the_formats_that_can_be_read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=r"CostGraphDef \(.pb or .pbtxt\).*node-link JSON.*ONNX"):
        load_graph(tmp_path / name)
