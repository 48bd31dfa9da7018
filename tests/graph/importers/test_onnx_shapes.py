import numpy as np
import pytest

from regal_env import EstimateWarning, InputError, from_onnx
from tests.graph.importers.onnx_text import model, onnx
from tests.graph.importers.summaries import FLOPS, final_sizes, reads, total

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("error::regal_env.EstimateWarning")


BITS = {
    128: "COMPLEX128",
    64: "DOUBLE INT64 UINT64 COMPLEX64",
    32: "FLOAT INT32 UINT32",
    16: "FLOAT16 BFLOAT16 INT16 UINT16",
    8: "BOOL INT8 UINT8 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0",
    6: "FLOAT6E2M3 FLOAT6E3M2",
    4: "INT4 UINT4 FLOAT4E2M1",
    2: "INT2 UINT2",
}


@pytest.mark.parametrize(
    "name", sorted(set(onnx.TensorProto.DataType.keys()) - {"UNDEFINED", "STRING"})
)
def test_every_element_type_has_its_size(name):
    [bits] = [bits for bits, names in BITS.items() if name in names.split()]
    identity = model("(float[3, 67] x) => (float[] y) { y = Identity(x) }")
    identity.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DataType.Value(name)
    assert final_sizes(from_onnx(identity)) == [-(-3 * 67 * bits // 8)]


def test_a_real_signal_needs_no_axis_for_its_components():
    stft = model(
        "(float[2, 64] x) => (float[] y) { y = STFT(x, step, w) }", step=np.array(8), w=(16,)
    )
    frames, bins = (64 - 16) // 8 + 1, 16 // 2 + 1
    stft.graph.node[0].attribute.append(onnx.helper.make_attribute("onesided", 1))
    assert import_unknown(stft)[0][-1] == 2 * frames * bins * 2 * 4


def stale(op, middle="1, 1000", output="N, 1000", x="N, 1000"):
    return model(
        f"(float[{x}] x) => (float[{output}] y) <float[{middle}] r> {{ r = {op} y = Relu(r) }}"
    )


def import_unknown(*args, **options):
    """Import a model with an unknown op. Return its sizes, and whether they may be stale."""
    with pytest.warns(EstimateWarning) as caught:
        graph = from_onnx(*args, **options)
    sizes = [size for op in graph.ops for size in op.output_sizes if size]
    return sizes, any("If they are stale" in str(each.message) for each in caught)


@pytest.mark.parametrize("size", [{"dims": {"N": 8}}, {"shapes": {"x": (8, 1000)}}])
def test_onnx_runtime_contrib_ops_are_inferred_whatever_the_file_declares(size):
    assert import_unknown(stale("com.microsoft.Gelu(x)"), **size) == ([32_000] * 3, False)


@pytest.mark.parametrize("size", [{"dims": {"N": 8}}, {"shapes": {"x": (8, 1000)}}])
def test_a_declared_shape_is_refused_if_the_file_proves_stale(size):
    with pytest.raises(InputError, match=r"stale \('y' is \[1, 1000\].*shapes=\{'r'"):
        from_onnx(stale("custom.Magic(x)"), **size)


@pytest.mark.parametrize(
    ("declared", "dims", "last_size", "is_suspect"),
    [
        (("1, 1000", "1, 1000"), {"N": 8}, 4000, True),
        (("1, 1000", "1, 1000"), {"N": 1}, 4000, False),
        (("N, 1000", "N, 1000"), {"N": 8}, 32_000, False),
        (("1, T", "1, T", "N, T"), {"N": 8, "T": 5}, 20, True),
    ],
)
def test_a_declared_shape_that_ignores_the_dims_gets_a_warning(
    declared, dims, last_size, is_suspect
):
    sizes, suspected = import_unknown(stale("custom.Magic(x)", *declared), dims=dims)
    assert (sizes[-1], suspected) == (last_size, is_suspect)


@pytest.mark.parametrize(
    ("x", "middle", "output", "dims"),
    [
        ("N, 32, 8", "1, 32, 16", "N, 32, 16", {"N": 32}),
        ("N, 3", "1, 64", "N, 64", {"N": 64}),
        ("1, T, 512", "1, 128, 512", "1, T, 512", {"T": 512}),
        ("1, T, 512", "1, 512, 128", "1, 512, T", {"T": 512}),
        ("N, T", "1, T", "N, T", {"N": 5, "T": 5}),
    ],
)
def test_a_stale_shape_is_detected_when_a_chosen_size_equals_another_axis(x, middle, output, dims):
    with pytest.raises(InputError, match=r"stale.*shapes=\{'r'"):
        from_onnx(stale("custom.Magic(x)", middle, output, x), dims=dims)
    assert import_unknown(stale("custom.Magic(x)", middle, middle, x), dims=dims)[1]


def test_a_literal_shape_that_looks_right_is_refused_if_the_file_proves_stale():
    with pytest.raises(InputError, match=r"stale \('y' is \[32, 1\]"):
        from_onnx(stale("custom.Magic(x)", "32, 1", "32, N", "N, 3"), dims={"N": 32})


@pytest.mark.parametrize(
    ("x", "middle", "dims"),
    [
        ("N, 32", "N, 64", {"N": 32}),
        ("N, T, 4", "T, N, 8", {"N": 4, "T": 4}),
        ("N, 1, 28", "1, 32, 26", {"N": 1}),
    ],
)
def test_a_declared_shape_that_follows_the_chosen_sizes_is_not_suspected(x, middle, dims):
    assert not import_unknown(stale("custom.Magic(x)", middle, middle, x), dims=dims)[1]


@pytest.mark.parametrize("in_branch", [False, True])
@pytest.mark.parametrize(
    ("declared", "nodes"),
    [
        ("1, 4", "r = Reshape(x, s) p = Exp(r)"),
        ("1, 4, 1, 1", "r = Unsqueeze(x, s) p = Exp(r)"),
        ("1, 4", "r = custom.Magic(x) p = Concat<axis=1>(r, x)"),
    ],
)
def test_a_mismatch_from_a_stale_shape_is_reported_and_drops_no_branch(declared, nodes, in_branch):
    body = f"=> (float[] p) <float[{declared}] r> {{ {nodes} }}"
    if in_branch:
        body = f"""=> (float[] y) {{ y = If(go) <then_branch = a () {body},
            else_branch = b () => (float[] q) {{ q = ReduceSum(x) }}> }}"""
    with pytest.raises(InputError, match=r"stale.*inputs=.*shapes=\{'r'"):
        from_onnx(model(f"(float[N, 4] x, int64[2] s, bool go) {body}"), dims={"N": 8})


def test_a_reshape_to_a_known_shape_of_another_size_rules_out_its_branch():
    text = """(float[8, 4] x, bool go) => (float[] y) { y = If(go) <
        then_branch = a () => (float[] p) { r = Reshape(x, s) p = Exp(r) },
        else_branch = b () => (float[] q) { q = ReduceSum(x) }> }"""
    with pytest.warns(EstimateWarning, match="as its else branch"):
        assert final_sizes(from_onnx(model(text, s=np.array([1, 4])))) == [4]


def test_a_declared_shape_is_not_used_after_a_tensor_that_the_user_resized():
    text = """(float[4] x) => (float[4] y) <float[4] r> { r = custom.A(x) y = custom.B(r) }"""
    with pytest.raises(InputError, match="'y' has no known shape"):
        from_onnx(model(text), shapes={"r": [9]})


def test_a_declared_shape_must_agree_with_the_sizes_that_are_inferred():
    text = "(float[N, 9] x, int64[1] k) => (float[1, 3] y) { y, i = TopK(x, k) }"
    compress = "(float[N, 9] x, bool[9] c) => (float[1, 3] y) { y = Compress<axis=1>(x, c) }"
    assert final_sizes(from_onnx(model(text), dims={"N": 1})) == [12]
    with pytest.raises(InputError, match=r"'y' has the shape \[8, "):
        from_onnx(model(compress), dims={"N": 8})


def test_a_size_from_dims_gives_no_warning():
    nonzero = model("(float[N, 5] x) => (int64[2, n] y) { y = NonZero(x) }")
    assert final_sizes(from_onnx(nonzero, dims={"N": 4, "n": 7})) == [2 * 7 * 8]


def test_a_declared_symbol_is_not_confused_with_one_that_inference_generates():
    nonzero = model("(float[unk__0, 5] x) => (int64[] y) { y = NonZero(x) }")
    with pytest.raises(InputError, match="the data decide a size"):
        from_onnx(nonzero, dims={"unk__0": 4})


@pytest.mark.parametrize(("go", "size"), [(True, 3 * 4), (False, 7 * 4)])
def test_each_branch_has_its_own_declarations(go, size):
    text = """(float[4] x) => (float[] y) { y = If(go) <
        then_branch = a () => (float[3] t) { t = custom.A(x) },
        else_branch = b () => (float[7] t) { t = custom.B(x) }> }"""
    assert import_unknown(model(text, go=np.array(go)))[0][-1] == size


FUNCTIONS = """(float[4, 4] x) => (float[m, n] y) {{ t = custom.Outer(x) y = Relu(t) }}
    <domain: "custom", opset_import: ["" : {}, "custom" : 1]>
    Outer (a) => (b) {{ m = MatMul(a, a) b = custom.Inner(m) }}
    <domain: "custom", opset_import: ["" : {}]>
    Inner (a) => (b) {{ m = MatMul(a, a) b = {} }}"""


@pytest.mark.parametrize(("outer", "inner"), [(17, 18), (18, 17), (17, 16), (19, 20)])
def test_nested_functions_may_import_other_opsets(outer, inner):
    nested = model(FUNCTIONS.format(outer, inner, "Neg(m)"), opset=18)
    before = nested.SerializeToString()
    onnx.checker.check_model(nested)
    assert total(from_onnx(nested, costs=FLOPS)) == 2 * (2 * 4 * 4 * 4)
    assert nested.SerializeToString() == before


@pytest.mark.parametrize("outer", [17, 18])
def test_a_functions_op_that_changed_between_the_opsets_is_converted(outer):
    """From opset 18, ReduceMean takes its axes as an input."""
    nested = model(FUNCTIONS.format(outer, 17, "ReduceMean<axes=[1]>(m)"), opset=18)
    assert final_sizes(from_onnx(nested)) == [4 * 4]


@pytest.mark.parametrize("inner", [(17, "ReduceMean<axes=[1]>(m)", 4), (18, "Neg(m)", 16)])
def test_a_function_that_needs_converting_may_call_another(inner):
    opset, node, size = inner
    text = FUNCTIONS.format(17, opset, node).replace(
        "b = custom.Inner(m)", "i = custom.Inner(m) b = ReduceMax<axes=[0]>(i)"
    )
    assert final_sizes(from_onnx(model(text, opset=18))) == [size]


def test_a_function_may_use_a_domain_that_the_model_does_not_import():
    text = """(float[3, 4] x) => (float[] y) { y = custom.F(x) }
        <domain: "custom", opset_import: ["ai.onnx.ml" : 3]>
        F (a) => (b) { b = ai.onnx.ml.Binarizer(a) }"""
    assert import_unknown(model(text))[0] == [48, 48]


def two_branches(op, x, wide, narrow):
    text = f"""(float[{x}] x, bool go) => (float[] y) {{ y = If(go) <
        then_branch = a () => (float[] a) {{ h = Add(x, bias) a = {op}(h, wide) }},
        else_branch = b () => (float[] b) {{ b = {op}(x, narrow) }}> }}"""
    return model(text, wide=wide, narrow=narrow, bias=(1,))


@pytest.mark.parametrize(
    ("op", "x", "wide", "narrow"),
    [
        ("MatMul", "1, 6", (12, 4), (6, 4)),
        ("Gemm", "1, 6", (12, 4), (6, 4)),
        ("Conv", "1, 6, 1", (4, 12, 1), (4, 6, 1)),
        ("Conv", "1, 2, 3", (4, 2, 9), (4, 2, 3)),
    ],
)
def test_a_branch_that_does_not_fit_the_shapes_adds_no_ops_or_weights(op, x, wide, narrow):
    with pytest.warns(EstimateWarning, match="as its else branch, since its then") as caught:
        graph = from_onnx(two_branches(op, x, wide, narrow), costs=FLOPS)
    assert len(caught) == 1
    assert [op.name for op in graph.ops] == ["x", "go", "narrow", f"If:y/else/{op}:b"]
    assert (total(graph), graph.ops[-1].control_inputs) == (2 * 6 * 4, (1,))


def test_an_if_of_which_no_branch_fits_is_refused():
    with pytest.raises(InputError, match=r"then branch doesn't fit.*else branch doesn't fit"):
        from_onnx(two_branches("MatMul", "1, 5", (12, 4), (6, 4)))


def test_a_branch_of_unknown_size_is_not_taken_for_one_that_does_not_fit():
    text = """(int64[4] x, bool go) => (int64[] y) { y = If(go) <
        then_branch = a () => (int64[] a) { a = NonZero(x) },
        else_branch = b () => (int64[] b) { b = Neg(x) }> }"""
    with pytest.raises(InputError, match="the data decide a size"):
        from_onnx(model(text))


@pytest.mark.parametrize(
    ("limit", "go", "options"),
    [(0, True, {}), (-1, True, {}), (5, False, {}), (5, True, {"trips": {"Loop:last": 0}})],
)
def test_a_loop_of_no_trips_gives_its_initial_values_and_empty_stacks(limit, go, options):
    text = """(float[2, 3] x, float[1, 2, 5] first) => (float[] y, float[] z) {
        last, all = Loop(limit, go, x) <body = body (int64 i, bool on, float[2, 3] h)
            => (bool again, float[] next, float[] each) {
                again = Identity(on) next = Neg(h) each = MatMul(h, w) }>
        y = Relu(last)
        z = Concat<axis=0>(first, all) }"""
    looped = model(text, w=(3, 5), limit=np.array(limit), go=np.array(go))
    graph = from_onnx(looped, **options)
    assert reads(graph) == {"Relu:y": {"x"}, "Concat:z": {"first"}}
    assert final_sizes(graph) == [2 * 3 * 4, 2 * 5 * 4]


def test_a_scan_of_no_rows_gives_an_empty_stack():
    text = """(float[3] h0, float[0, 3] xs) => (float[3] last, float[0, 3] all) {
        last, all = Scan(h0, xs) <num_scan_inputs = 1,
            body = body (float[3] h, float[3] x) => (float[3] next, float[3] each) {
                next = Add(h, x) each = Neg(next) }> }"""
    graph = from_onnx(model(text))
    assert (total(graph), final_sizes(graph)) == (0, [0, 12])
