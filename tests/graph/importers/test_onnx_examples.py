import numpy as np
import pytest

from regal_env import InputError, from_onnx
from tests.graph.importers.onnx_text import model, onnx
from tests.graph.importers.summaries import FLOPS, final_sizes, reads, total

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("error::regal_env.EstimateWarning")


def assert_sizes_match_onnx_runtime(network, **inputs):
    """Compare with a run of the entire model, which the node-by-node importer never makes."""
    session = onnxruntime.InferenceSession(network.SerializeToString())
    graph = from_onnx(network, inputs=inputs, costs=FLOPS)
    assert final_sizes(graph) == sorted(array.nbytes for array in session.run(None, inputs))
    return graph


def test_every_data_dependent_size_comes_from_one_run():
    text = """(float[n] x, int64[1] k) => (int64[] at, float[] top, float[] c) {
        at = NonZero(x)
        top, where = TopK(x, k)
        positive = Greater(x, zero)
        c = Compress(x, positive) }"""
    network = model(text, zero=np.array(0, np.float32))
    with pytest.raises(InputError, match=r"NonZero.*inputs=\{name: array\} or --inputs"):
        from_onnx(network, dims={"n": 6})
    x = np.array([0, 2, 2, -1, 0, 5], np.float32)
    graph = assert_sizes_match_onnx_runtime(network, x=x, k=np.array([2]))
    assert final_sizes(graph) == [2 * 4, 3 * 4, 4 * 8]


def test_examples_give_the_same_graph_as_dims_where_the_data_decide_nothing():
    text = "(float[n, 40] x) => (float[] y) { t = Transpose(w) h = MatMul(x, t) y = Relu(h) }"
    network = model(text, w=(50, 40))
    assert from_onnx(network, inputs={"x": np.ones((3, 40))}) == from_onnx(network, dims={"n": 3})


@pytest.mark.parametrize(("sign", "branch"), [(1, "then/NonZero:a"), (-1, "else/Cast:b")])
def test_the_run_decides_the_branch_which_still_waits_for_its_condition(sign, branch):
    text = """(float[4] x) => (int64[] y) {
        sum = ReduceSum<keepdims=0>(x)
        go = Greater(sum, one)
        y = If(go) <then_branch = a () => (int64[] a) { a = NonZero(x) },
                    else_branch = b () => (int64[] b) { b = Cast<to=7>(x) }> }"""
    x = sign * np.array([0, 3, 0, 4], np.float32)
    graph = assert_sizes_match_onnx_runtime(model(text, one=()), x=x)
    assert graph.ops[-1].name == f"If:y/{branch}"
    assert [graph.op(each).name for each in graph.ops[-1].control_inputs] == ["Greater:go"]


def test_a_branch_that_only_picks_a_tensor_keeps_its_condition():
    text = """(float[4] x, float[4] z, bool stop) => (float[] y) {
        go = Not(stop)
        picked = If(go) <then_branch = a () => (float[] a) { a = Identity(x) },
                         else_branch = b () => (float[] b) { b = Identity(z) }>
        y = Relu(picked) }"""
    graph = from_onnx(model(text), inputs={"x": np.ones(4), "z": np.ones(4), "stop": True})
    assert reads(graph) == {"Not:go": {"stop"}, "Relu:y": {"z"}}


@pytest.mark.parametrize(("go", "trips"), [(True, 4), (False, 0)])
def test_the_run_decides_the_trips_and_each_trips_sizes(go, trips):
    """Each trip drops the elements that have counted down to zero."""
    text = """(float[n] x, bool go) => (float[] left, float[] sums) {
        left, sums = Loop("", go, x) <body = body (int64 i, bool on, float[m] h)
            => (bool again, float[p] next, float[1] sum) {
                less = Sub(h, one)
                keep = Cast<to=9>(less)
                next = Compress(less, keep)
                sum = ReduceSum(next)
                total = Squeeze(sum)
                again = Greater(total, one) }> }"""
    x = np.array([1, 2, 3, 5], np.float32)
    graph = assert_sizes_match_onnx_runtime(model(text, one=()), x=x, go=np.array(go))
    kept = [op.output_sizes[0] // 4 for op in graph.ops if "Compress" in op.name]
    assert kept == [3, 2, 1, 1][:trips]


def test_a_loop_depends_on_the_op_that_computes_its_trip_count():
    text = """(float[2, 2] x, int64 n) => (float[] y) {
        twice = Add(n, n)
        y = Loop(twice, "", x) <body = body (int64 i, bool on, float[2, 2] h)
            => (bool again, float[2, 2] next) { again = Identity(on) next = MatMul(h, h) }> }"""
    graph = assert_sizes_match_onnx_runtime(model(text), x=np.eye(2, dtype="f"), n=np.array(3))
    assert total(graph) == 6 * (2 * 2 * 2 * 2)
    assert reads(graph)["Add:twice"] == {"n"}


@pytest.mark.parametrize("directions", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_values_pass_through_a_scan_in_its_directions(directions):
    text = """(int64[3] xs, int64 h0) => (int64[] y) {{
        last, sums = Scan(h0, xs) <num_scan_inputs = 1,
            scan_input_directions = [{}], scan_output_directions = [{}],
            body = body (int64 h, int64 x) => (int64 next, int64 each) {{
                next = Add(h, x) each = Identity(next) }}>
        first = Gather(sums, zero)
        y = Range(zero, first, one) }}""".format(*directions)
    network = model(text, zero=np.array(0), one=np.array(1))
    assert_sizes_match_onnx_runtime(network, xs=np.array([1, 2, 4]), h0=np.array(0))


@pytest.mark.parametrize("options", [{"inputs": {"x": [1, 0, 1]}}, {"shapes": {"at": [1, 2]}}])
def test_an_op_that_only_decides_a_size_is_kept_and_waited_for(options):
    text = """(float[3] x) => (float[] y, int64 count) {
        at = NonZero(x)
        shape = Shape(at)
        count = Size(at)
        one = ReduceSum(x)
        y = Expand(one, shape) }"""
    graph = from_onnx(model(text), **options)
    controls = {op.name: [graph.op(each).name for each in op.control_inputs] for op in graph.ops}
    assert controls["Expand:y"] == controls["count.keep"] == ["NonZero:at"]


def test_a_model_with_random_sizes_gives_the_same_graph_every_time():
    text = (
        "(float[9000] p) => (int64[] y) { r = RandomUniformLike(p) b = Less(r, p) y = NonZero(b) }"
    )
    first, second = (from_onnx(model(text), inputs={"p": np.full(9000, 0.5)}) for _ in range(2))
    assert first == second
    assert final_sizes(first)[0] == pytest.approx(4500 * 8, rel=0.1)


def test_the_dropout_of_an_old_opset_can_be_run():
    text = "(float[4] x) => (int64[] y) { h = Dropout(x) y = NonZero(h) }"
    assert_sizes_match_onnx_runtime(model(text, opset=11), x=np.array([0, 1, 2, 3], np.float32))


@pytest.mark.parametrize(("to", "size"), [(10, 2), (16, 2), (17, 1)])
def test_values_pass_through_narrow_float_types(to, size):
    text = f"""(float[4] x) => (int64[] y) {{
        narrow = Cast<to={to}>(x) wide = Cast<to=1>(narrow) y = NonZero(wide) }}"""
    graph = assert_sizes_match_onnx_runtime(model(text), x=np.array([0, 1, 2, 3], np.float32))
    assert graph.ops[1].output_sizes == (4 * size,)


def test_an_example_may_replace_an_inputs_stored_default():
    network = model("(float[n] x) => (int64[] y) { y = NonZero(x) }", x=(5,))
    assert final_sizes(from_onnx(network, inputs={"x": [1, 0, 1]})) == [2 * 8]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_weight_has_its_values(indices):
    network = model("(float[2, 3] x) => (int64[] y) { h = Mul(x, w) y = NonZero(h) }")
    values = onnx.numpy_helper.from_array(np.ones(2, np.float32), "w")
    where = onnx.numpy_helper.from_array(np.array(indices))
    network.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, where, [2, 3]))
    assert final_sizes(from_onnx(network, inputs={"x": [[1, 0, 1], [1, 1, 1]]})) == [2 * 1 * 8]


def test_a_run_reads_external_weights_and_reports_missing_ones(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    text = "(float[2000] x) => (int64[] y) { h = Mul(x, w) y = NonZero(h) }"
    network = model(text, w=(np.arange(2000) < 7).astype(np.float32))
    onnx.save(network, tmp_path / "m.onnx", save_as_external_data=True, location="data")
    assert final_sizes(from_onnx("~/m.onnx", inputs={"x": np.ones(2000)})) == [7 * 8]
    (tmp_path / "data").unlink()
    with pytest.raises(InputError, match="needs the weight 'w'"):
        from_onnx("~/m.onnx", inputs={"x": np.ones(2000)})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": {}}, "lack 'ids'"),
        ({"inputs": {"idz": [1]}}, "Did you mean 'ids'"),
        ({"inputs": [np.ones(2)]}, "inputs must be a dict by name"),
        ({"inputs": {"ids": [[1]]}}, r"'ids'.*shape \[1, 1\].*rank 1"),
        ({"inputs": {"ids": [1.5]}}, "'ids'.*int32 can't hold"),
        ({"inputs": {"ids": [2**40]}}, "'ids'.*int32 can't hold"),
        ({"inputs": {"ids": ["1"]}}, "'ids'.*holds str"),
        ({"inputs": {"ids": [[1], [1, 2]]}}, "'ids'.*isn't an array"),
        ({"inputs": {"ids": [9]}}, "Gather.*can't run it on the example inputs.*out of"),
        ({"inputs": {"ids": [1]}, "dims": {"n": 1}}, "can't be combined"),
    ],
)
def test_wrong_examples_are_refused_with_the_cause(options, cause):
    lookup = model("(int32[n] ids) => (float[] y) { y = Gather(table, ids) }", table=(5, 2))
    with pytest.raises(InputError, match=cause):
        from_onnx(lookup, **options)
