import numpy as np
import pytest

from regal_env import EstimateWarning, from_onnx
from tests.graph.importers.onnx_text import model, onnx
from tests.graph.importers.summaries import BYTES, total

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("error::regal_env.EstimateWarning")


@pytest.fixture
def timed(monkeypatch):
    """Record the inputs that each timed op gives to ONNX Runtime, and make each op cost 1."""
    calls = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, content, *args, **kwargs):
            super().__init__(content, *args, **kwargs)
            stored = onnx.ModelProto.FromString(content).graph.initializer
            self.stored = {each.name: onnx.numpy_helper.to_array(each) for each in stored}

        def run(self, names, feeds):
            return {**self.stored, **feeds} if calls[-1:] == [None] else super().run(names, feeds)

    def time_op(run):
        calls.append(None)
        calls[-1] = run()
        return 1

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr("regal_env.graph.importers.onnx.timing.time_op", time_op)
    return calls


LSTM = '(float[20, 3, 4] x, int32[3] n) => (float[] y) { y = LSTM<hidden_size=4>(x, w, w, "", n) }'


def test_sequences_are_timed_at_their_real_lengths_or_else_at_full_length(timed):
    lstm = model(LSTM, w=(1, 16, 4))
    from_onnx(lstm, costs="timed")
    from_onnx(lstm, costs="timed", inputs={"x": np.ones((20, 3, 4)), "n": [5, 9, 2]})
    assert [call["n"].tolist() for call in timed] == [[20, 20, 20], [5, 9, 2]]


@pytest.mark.parametrize(
    ("indices", "node", "limits"),
    [
        ("400", "Gather<axis=1>(x, i)", [30]),
        ("400, 30", "GatherElements(x, i)", [10]),
        ("400, 2", "GatherND(x, i)", [10, 30]),
        ("10, 40, 1", "GatherND<batch_dims=1>(x, i)", [30]),
    ],
)
def test_synthetic_indices_cover_the_table(timed, indices, node, limits):
    text = f"(float[10, 30] x, int64[{indices}] i) => (float[] y) {{ y = {node} }}"
    from_onnx(model(text), costs="timed")
    columns = timed[0]["i"].reshape(-1, len(limits)).T
    assert [set(column) for column in columns] == [set(range(limit)) for limit in limits]


def test_a_table_of_one_row_can_be_timed():
    text = "(int64[5] i) => (float[] y) { y = Gather(table, i) }"
    assert total(from_onnx(model(text, table=(1, 8)), costs="timed")) > 0


def test_large_constant_indices_are_timed_with_their_own_values(timed):
    text = """(float[3000] x) => (float[] y, float[] z) {
        y = Gather(x, stored) computed = Add(stored, stored) z = Gather(x, computed) }"""
    from_onnx(model(text, stored=np.arange(1500)), costs="timed")
    assert timed[0]["stored"].tolist() == list(range(1500))
    assert timed[1]["computed"].tolist() == list(range(0, 3000, 2))


@pytest.mark.parametrize(
    ("inputs", "node", "output"),
    [
        ("float[1, 4] x, int64[2] n", "Expand(x, n)", (50, 4)),
        ("float[2, 4] x, int64[2] n", "Tile(x, n)", (6, 20)),
        ("int64[2] n", "ConstantOfShape(n)", (6, 20)),
        ("float[2, 40] x, int64[1] n", "TopK(x, n)", (2, 7)),
        ("int64 a, int64 b, int64 c", "Range(a, b, c)", (70,)),
        ("float b", "Range(one, b, one)", (70,)),
        ("float[9, 40] x, int64[1] a, int64[1] b, int64[1] c", "Slice(x, a, b, c)", (9, 7)),
        ("float[9, 40] x, int64[1] a", "Slice(x, a, end, last)", (9, 7)),
        ("float[9, 40] x, int64[1] b", "Slice(x, last, b, last, last)", (9, 7)),
        ("float[2, 4] x, int64[4] n", "Pad(x, n)", (2, 11)),
        ("float[1, 1, 3, 7] x, int64[4] n", 'Resize(x, "", "", n)', (1, 1, 6, 10)),
        ("float[1, 1, 3, 7] x, float[4] n", 'Resize(x, "", n)', (1, 1, 6, 10)),
        ("int64[5] x, int64 n, float[2] v", "OneHot(x, n, v)", (5, 12)),
        ("float[6, 7] x", "NonZero(x)", (2, 11)),
        ("float[6, 7] x, bool[7] c", "Compress<axis=1>(x, c)", (6, 2)),
        ("int64[30] x", "Unique(x)", (11,)),
        ("float[4, 5, 6] x, int64[2] n", "ReduceSum(x, n)", (1, 5, 1)),
        ("float[4, 5, 6] x, int64[1] n", "ReduceMax<keepdims=0>(x, n)", (5, 6)),
        ("float[2, 4, 5] x, int64[2] n, int64[1] a", 'Pad(x, n, "", a)', (2, 9, 5)),
        ("float[7] x, int64 n", "CumSum(x, n)", (7,)),
        ("float[2, 2, 3] x, int64[4] n", "AffineGrid(x, n)", (2, 5, 6, 2)),
        ("float[1, 64, 1] x, int64 a, int64 b", 'STFT<onesided=1>(x, a, "", b)', (1, 7, 9, 2)),
    ],
)
def test_synthetic_inputs_reproduce_the_outputs_shape(inputs, node, output):
    """Another shape would be reported in a warning, which is an error here."""
    outputs = "y, i" if "TopK" in node else "y"
    text = f"({inputs}) => (float[] y) {{ {outputs} = {node} }}"
    network = model(text, one=(), last=np.array([-1]), end=np.array([2**63 - 1]))
    assert total(from_onnx(network, shapes={"y": output}, costs="timed")) > 0


def test_synthetic_inputs_that_give_another_shape_are_reported():
    text = "(float[4, 5] x) => (float[] y) { y = Unique<axis=0>(x) }"
    with pytest.warns(EstimateWarning, match="synthetic inputs.*Unique.*example inputs"):
        from_onnx(model(text), shapes={"y": (1, 5)}, costs="timed")


def test_ops_are_timed_again_only_if_values_that_affect_their_time_differ(timed):
    text = """(float[9] x, float[9] z, int64[2] i, int64[2] j)
        => (float[] a, float[] b, float[] c) {
        a = Gather(x, i) b = Gather(z, i) c = Gather(x, j) }"""
    inputs = {"x": np.ones(9), "z": np.zeros(9), "i": [0, 1], "j": [8, 3]}
    from_onnx(model(text), inputs=inputs, costs="timed")
    assert len(timed) == 2


SCATTERS = [
    ("int64[3, 1] i", "ScatterND(cache, i, new)", 3 * 8),
    ("int64[3, 8] i", "ScatterElements(cache, i, new)", 3 * 8 * 8),
]
CACHE, NEW = 1000 * 8 * 4, 3 * 8 * 4


def scatter(indices, node, also=""):
    outputs = "float[] y, float[] z" if also else "float[] y"
    return model(
        f"(float[1000, 8] cache, {indices}, float[3, 8] new) => ({outputs}) {{ y = {node} {also} }}"
    )


@pytest.mark.parametrize(("indices", "node", "index_bytes"), SCATTERS)
def test_a_scatter_moves_its_updates_and_copies_only_what_is_still_needed(
    indices, node, index_bytes
):
    assert total(from_onnx(scatter(indices, node), costs=BYTES)) == index_bytes + 2 * NEW
    adding = scatter(indices, node.replace("(", '<reduction="add">('))
    assert total(from_onnx(adding, costs=BYTES)) == index_bytes + 3 * NEW
    kept = scatter(indices, node, "z = Flatten(cache)")
    assert total(from_onnx(kept, costs=BYTES)) == index_bytes + NEW + 2 * CACHE


def test_a_scatter_copies_a_weight_and_a_tensor_whose_view_is_still_needed():
    inputs = "int64[3, 1] i, float[3, 8] new"
    weight = model(f"({inputs}) => (float[] y) {{ y = ScatterND(w, i, new) }}", w=(1000, 8))
    viewed = model(
        f"""(float[1000, 8] x, {inputs}) => (float[] y, float[] view) {{
            view = Flatten(x) y = ScatterND(x, i, new) }}"""
    )
    for network in (weight, viewed):
        assert total(from_onnx(network, costs=BYTES)) == 3 * 8 + NEW + 2 * CACHE


@pytest.mark.parametrize(("indices", "node"), [each[:2] for each in SCATTERS])
def test_a_scatter_is_timed_in_place_on_a_copy_of_the_example(timed, indices, node):
    network = scatter(indices, node)
    i = np.broadcast_to([[4], [5], [6]], (3, 1 if "ND" in node else 8))
    cache = np.zeros((1000, 8), np.float32)
    from_onnx(network, inputs={"cache": cache, "i": i, "new": np.ones((3, 8))}, costs="timed")
    [(_, bound)] = timed
    assert np.flatnonzero(bound["cache"].numpy().any(axis=1)).tolist() == [4, 5, 6]
    assert not cache.any()


@pytest.mark.parametrize(
    ("inputs", "node", "moved"),
    [
        ("int64[3, 8] i", "GatherElements(table, i)", 3 * 8 * 8 + 2 * NEW),
        ("int64[3, 1] i", "GatherND(table, i)", 3 * 8 + 2 * NEW),
        ("int64[1000] i", "NegativeLogLikelihoodLoss(table, i)", 1000 * 8 + 1000 * 4 + 4),
        ("int64[3] i", "CastLike(i, table)", 3 * 8 + 3 * 4),
    ],
)
def test_a_lookup_moves_only_the_selected_elements(inputs, node, moved):
    text = f"(float[1000, 8] table, {inputs}) => (float[] y) {{ y = {node} }}"
    assert total(from_onnx(model(text), costs=BYTES)) == moved
