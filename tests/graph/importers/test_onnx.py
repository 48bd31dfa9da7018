from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from regal_env import InputError, MissingExtraError, from_onnx, load_graph, save_graph
from regal_env.graph.importers.builder import EstimateWarning, GraphBuilder
from tests.graph.importers.onnx_text import model
from tests.graph.importers.summaries import BYTES, FLOPS, final_sizes, reads, total

onnx = pytest.importorskip("onnx")

pytestmark = pytest.mark.filterwarnings("error::regal_env.graph.importers.builder.EstimateWarning")
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def weights(graph):
    return {op.name: op.persistent_memory for op in graph.ops if op.persistent_memory}


def flattening():
    """Return a model of `x.view(x.size(0), -1) @ w`, in the form that exporters write."""
    return model(
        """(float[batch, 2, 5] x) => (float[batch, 300] y) {
            shape = Shape(x)
            first = Gather(shape, zero)
            target = Concat<axis=0>(first, rest)
            flat = Reshape(x, target)
            y = MatMul(flat, w)
        }""",
        w=(10, 300),
        zero=np.array([0]),
        rest=np.array([-1]),
    )


@pytest.mark.parametrize(
    ("name", "millions_of_weights", "billions_of_multiply_adds"),
    [("resnet50", 25.6, 4.1), ("vgg19", 143.7, 19.6), ("squeezenet", 1.24, 0.35)],
)
def test_real_networks_have_their_published_sizes_and_flops(
    name, millions_of_weights, billions_of_multiply_adds
):
    graph = from_onnx(LIGHT / f"light_{name}.onnx", costs=FLOPS)
    assert sum(weights(graph).values()) / 4e6 == pytest.approx(millions_of_weights, rel=0.005)
    assert total(graph) / 2e9 == pytest.approx(billions_of_multiply_adds, rel=0.005)
    assert final_sizes(graph) == [1000 * 4]


def test_load_graph_reads_onnx_and_the_graph_can_be_saved(tmp_path):
    graph = load_graph(LIGHT / "light_inception_v1.onnx")
    assert len({op.name for op in graph.ops}) == len(graph.ops)
    assert all(op.cost > 0 for op in graph.ops if op.inputs)
    save_graph(graph, tmp_path / "inception.pb")
    assert load_graph(tmp_path / "inception.pb") == graph


def test_shape_arithmetic_and_views_leave_no_ops():
    graph = from_onnx(flattening(), dims={"batch": 8}, costs=FLOPS)
    assert [(op.name, op.cost, op.output_sizes, op.is_final) for op in graph.ops] == [
        ("x", 0, (8 * 10 * 4,), False),
        ("w", 0, (0,), False),
        ("MatMul:y", 2 * 8 * 10 * 300, (8 * 300 * 4,), True),
    ]
    assert from_onnx(flattening(), shapes={"x": (8, 2, 5)}, costs=FLOPS) == graph


def test_a_tied_weight_is_stored_once_and_constant_subgraphs_are_weights():
    text = """(int64[3] ids) => (float[3, 100] y) {
        rows = Gather(table, ids)
        transposed = Transpose(table)
        logits = MatMul(rows, transposed)
        bias = Cast<to=1>(half)
        y = Add(logits, bias)
    }"""
    graph = from_onnx(model(text, table=(100, 8), half=np.ones(100, np.float16)), costs=BYTES)
    assert weights(graph) == {"table": 100 * 8 * 4, "bias": 100 * 4}
    assert reads(graph)["MatMul:logits"] == {"Gather:rows", "table"}
    assert [op.cost for op in graph.ops if op.name == "Gather:rows"] == [3 * 8 + 2 * 3 * 8 * 4]


def test_split_has_an_output_for_each_part():
    text = """(float[6, 4] x) => (float[2, 4] top, float[4, 4] y) {
        top, bottom = Split(x, parts)
        y = Relu(bottom)
    }"""
    graph = from_onnx(model(text, parts=np.array([2, 4])))
    assert (graph.ops[1].output_sizes, graph.ops[2].inputs) == ((32, 64), ((1, 1),))
    assert final_sizes(graph) == [32, 64]


def test_four_bit_weights_are_packed_and_stay_quantized():
    quantized = model(
        """(float[1, 5] x) => (float[1, 3] y) {
            w = DequantizeLinear(packed, scale)
            y = MatMul(x, w)
        }""",
        scale=(),
    )
    packed = onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [5, 3], [1] * 15)
    quantized.graph.initializer.append(packed)
    graph = from_onnx(quantized)
    assert weights(graph) == {"packed": 8}
    assert reads(graph)["DequantizeLinear:w"] == {"packed"}


@pytest.mark.parametrize(
    ("x", "node", "w", "multiply_adds"),
    [
        ("2, 6, 9, 9", "Conv<group=3, strides=[2, 2]>(x, w)", (12, 2, 3, 3), 2 * 12 * 16 * 2 * 9),
        ("2, 6, 4, 4", "ConvTranspose<strides=[2, 2]>(x, w)", (6, 5, 2, 2), 2 * 6 * 16 * 5 * 4),
        ("7, 3", "Gemm<transA=1, transB=1>(x, w)", (5, 7), 3 * 7 * 5),
        ("4, 3, 7", "MatMul(x, w)", (7,), 4 * 3 * 7),
        ("4, 3, 7", 'Einsum<equation="...ij, jk -> ...ik">(x, w)', (7, 5), 4 * 3 * 7 * 5),
        ("9, 2, 3", "LSTM<hidden_size=3>(x, w, w)", (1, 12, 3), 9 * 2 * 4 * 3 * (3 + 3)),
        ("2, 4, 5, 8", "Attention(x, w, w)", (2, 4, 7, 8), 2 * (2 * 4 * 5 * 7 * 8)),
    ],
)
def test_products_have_their_textbook_flops(x, node, w, multiply_adds):
    single = model(f"(float[{x}] x) => (float[] y) {{ y = {node} }}", opset=23, w=w)
    assert total(from_onnx(single, costs=FLOPS)) == 2 * multiply_adds


def test_external_weights_need_not_be_present_but_a_shape_in_them_must(tmp_path):
    path = tmp_path / "model.onnx"
    expected = from_onnx(flattening(), dims={"batch": 8})
    external = {"save_as_external_data": True, "location": "data"}
    onnx.save(flattening(), path, **external, size_threshold=0)
    assert from_onnx(path, dims={"batch": 8}) == expected
    (tmp_path / "data").unlink()
    with pytest.raises(InputError, match=r"external file is missing.*'flat'"):
        from_onnx(path, dims={"batch": 8})
    onnx.save(flattening(), path, **external)
    (tmp_path / "data").unlink()
    assert from_onnx(path, dims={"batch": 8}) == expected


def test_an_unknown_op_is_reported_and_needs_a_shape_from_the_file_or_the_user():
    text = "(float[4] x) => (float[] y) {} {{ middle = custom.Magic(x) y = Relu(middle) }}"
    with pytest.raises(InputError, match=r"custom.Magic.*shapes=\{'middle'"):
        from_onnx(model(text.format("")))
    with pytest.warns(EstimateWarning, match=r"custom.Magic \(1\)"):
        given = from_onnx(model(text.format("")), shapes={"middle": [9]}, costs=BYTES)
    assert [op.cost for op in given.ops] == [0, (4 + 9) * 4, (9 + 9) * 4]
    with pytest.warns(EstimateWarning):
        assert from_onnx(model(text.format("<float[9] middle>")), costs=BYTES) == given


def test_a_data_dependent_size_must_be_given():
    nonzero = model("(float[4, 5] x) => (int64[2, n] y) { y = NonZero(x) }")
    with pytest.raises(InputError, match=r"NonZero.*'y' has the shape \[2, "):
        from_onnx(nonzero)
    assert final_sizes(from_onnx(nonzero, dims={"n": 7})) == [2 * 7 * 8]


def test_a_models_own_functions_are_inlined():
    text = """(float[2, 3] x) => (float[2, 3] y) { y = custom.Twice(x, w) }
        <domain: "custom", opset_import: ["" : 21]>
        Twice (a, b) => (c) { t = MatMul(a, b) c = MatMul(t, b) }"""
    assert total(from_onnx(model(text, w=(3, 3)), costs=FLOPS)) == 2 * (2 * 2 * 3 * 3)


BRANCHES = """y = If(go) <
    then_branch = cheap () => (float[2, 3] a) { a = Relu(x) },
    else_branch = costly () => (float[2, 3] b) { b = MatMul(x, w) }> }"""


def test_if_becomes_the_branch_taken_or_else_the_costlier():
    known = model("(float[2, 3] x) => (float[2, 3] y) {" + BRANCHES, w=(3, 3), go=np.array(True))
    assert reads(from_onnx(known)) == {"If:y/then/Relu:a": {"x"}}
    unknown = model("(bool go, float[2, 3] x) => (float[2, 3] y) {" + BRANCHES, w=(3, 3))
    with pytest.warns(EstimateWarning, match="costlier branch"):
        graph = from_onnx(unknown, costs=FLOPS)
    assert reads(graph) == {"If:y/else/MatMul:b": {"x", "w"}}
    assert graph.ops[-1].control_inputs == (0,)


def loop(condition, limit):
    text = f"""(float[2, 3] x) => (float[2, 3] y, float[n, 2, 3] all) {{
        y, all = Loop(limit, yes, x) <body = body (int64 i, bool go, float[2, 3] h)
            => (bool again, float[2, 3] next, float[2, 3] each) {{
                negated = Neg(w)
                next = MatMul(h, negated)
                each = Identity(next)
                {condition}
        }}> }}"""
    constants = {"limit": np.array(limit), "yes": np.array(True), "two": np.array(2)}
    return model(text, w=(3, 3), nine=(), **constants)


def test_a_loop_is_unrolled_as_often_as_it_runs():
    trip = 2 * 2 * 3 * 3
    counted = from_onnx(loop("again = Identity(go)", 5), costs=FLOPS)
    assert (total(counted), final_sizes(counted)) == (5 * trip, [24, 5 * 24])
    assert list(weights(counted).values()) == [3 * 3 * 4]
    assert total(from_onnx(loop("again = Less(i, two)", 2**63 - 1), costs=FLOPS)) == 3 * trip

    by_data = "sum = ReduceSum<keepdims=0>(next) again = Less(sum, nine)"
    with pytest.warns(EstimateWarning, match="may stop early; all 4 trips"):
        assert total(from_onnx(loop(by_data, 4), costs=FLOPS)) == 4 * trip
    with pytest.raises(InputError, match=r"trips=\{'Loop:y': 20\}"):
        from_onnx(loop(by_data, 2**63 - 1))
    assert total(from_onnx(loop(by_data, 2**63 - 1), trips={"Loop:y": 6}, costs=FLOPS)) == 6 * trip


def test_a_loop_that_would_unroll_past_the_limit_is_refused_early(monkeypatch):
    monkeypatch.setattr("regal_env.graph.graph.MAX_OPS", 5000)
    with (
        patch.object(GraphBuilder, "add_op", autospec=True, side_effect=GraphBuilder.add_op) as add,
        pytest.raises(InputError, match=r"Loop.*more than 5,000 ops"),
    ):
        from_onnx(loop("again = Identity(go)", 10_000))
    assert add.call_count == 2
    assert len(from_onnx(loop("again = Less(i, two)", 10_000)).ops) < 10


def test_a_loops_weights_count_once_towards_the_limit(monkeypatch):
    monkeypatch.setattr("regal_env.graph.graph.MAX_OPS", 110)
    assert 100 < len(from_onnx(loop("again = Identity(go)", 100)).ops) <= 110


def test_a_loop_that_constants_may_end_is_refused_on_reaching_the_limit(monkeypatch):
    monkeypatch.setattr("regal_env.graph.graph.MAX_OPS", 50)
    with pytest.raises(InputError, match=r"Loop.*more than 50 ops"):
        from_onnx(loop("again = Less(i, limit)", 100))


def test_a_scan_along_a_billion_rows_is_refused():
    text = """(float[3] h0, float[1000000000, 3] xs) => (float[3] last) {
        last = Scan(h0, xs) <num_scan_inputs = 1,
            body = body (float[3] h, float[3] x) => (float[3] next) { next = Identity(x) }> }"""
    with pytest.raises(InputError, match=r"Scan.*more than 2,000,000 ops"):
        from_onnx(model(text))


def test_a_scan_is_unrolled_along_its_axis():
    text = """(float[2, 3] h0, float[2, 7, 3] xs) => (float[2, 3] last, float[7, 2, 3] all) {
        last, all = Scan(h0, xs) <num_scan_inputs = 1, scan_input_axes = [1],
            body = body (float[2, 3] h, float[2, 3] x) => (float[2, 3] next, float[2, 3] each) {
                next = Add(h, x)
                each = MatMul(next, w)
        }> }"""
    graph = from_onnx(model(text, w=(3, 3)), costs=FLOPS)
    assert (total(graph), final_sizes(graph)) == (7 * 2 * 2 * 3 * 3, [24, 7 * 24])
    assert reads(graph)["Scan:last/3/Add:next"] == {"Scan:last/2/Add:next", "xs"}


def test_timing_tells_a_large_product_from_a_small_one():
    pytest.importorskip("onnxruntime")
    text = "(float[256, 512] x) => (float[256, 2] y) { h = MatMul(x, a) y = MatMul(h, b) }"
    graph = from_onnx(model(text, a=(512, 512), b=(512, 2)), costs="timed")
    large, small = (op.cost for op in graph.ops if op.inputs)
    assert large > small > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, r"symbolic: 'batch' \(in 'x'\).*dims=\{'batch': 8\}"),
        ({"dims": {"bacth": 8}}, "Did you mean 'batch'"),
        ({"dims": [8]}, "dims must be a dict by name, not list"),
        ({"dims": {"batch": -1}}, "whole number"),
        ({"shapes": {"z": [1]}}, "no tensor 'z'"),
        ({"shapes": {"x": [8, 2, 6]}}, "MatMul.*inputs are incompatible"),
        ({"dims": {"batch": 8}, "trips": {"loop": 2}}, "unknown loop 'loop'"),
    ],
)
def test_wrong_options_are_refused_with_the_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        from_onnx(flattening(), **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(float[?, 3] x) => (float[] y) { y = Relu(x) }", r"shape \[\?, 3\].*shapes="),
        ("(string[3] x) => (string[3] y) { y = Identity(x) }", "strings"),
        ("(float[3] x) => (float[3] y) { y = Relu(z) }", "'z' is read"),
        ("(float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x) }", "isn't a tensor"),
        (
            "(float[2, 3] x) => (float[] y) <int64[2] s = {1, 3}> { y = Reshape(x, s) }",
            "Reshape",
        ),
    ],
)
def test_a_model_without_fixed_sizes_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        from_onnx(model(text))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_another_kind_of_file_is_refused(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"model.onnx: not an? (binary )?ONNX model"):
        load_graph(tmp_path / "model.onnx")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("regal_env.core.errors.find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"pip install '.\[onnx\]'"):
        load_graph("model.onnx")


def test_the_files_shapes_are_ignored_once_an_input_is_resized():
    unknown = model("(float[1, 10] x) => (float[1, 10] y) { y = custom.Mystery(x) }")
    for shapes, size in (({"x": (1, 10)}, 40), ({"x": (8, 10), "y": (8, 10)}, 320)):
        with pytest.warns(EstimateWarning, match="custom.Mystery"):
            assert final_sizes(from_onnx(unknown, shapes=shapes)) == [size]
    with pytest.raises(InputError, match="'y' has no known shape"):
        from_onnx(unknown, shapes={"x": (8, 10)})
