"""Tests of the costs of indexed reads and writes, and of grouped-query attention."""

import pytest

from regal_env import from_torch
from tests.graph.importers.summaries import BYTES, FLOPS, total

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings(
    "error::regal_env.graph.importers.builder.EstimateWarning", "ignore:index_reduce"
)

# Three rows of a table of 1,000 by 8 floats are accessed.
TABLE, ROWS, INDEX, FULL_INDEX = 1000 * 8 * 4, 3 * 8 * 4, 3 * 8, 3 * 8 * 8


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def table_graph(function, *, backward=False):
    table, index = torch.ones(1000, 8, requires_grad=backward), torch.tensor([5, 1, 7])
    inputs = table, index, index[:, None].repeat(1, 8), torch.ones(3, 8)
    return from_torch(Call(function), inputs, backward=backward, costs=BYTES)


ACCESSES = {
    "index_copy_": (lambda t, i, full, v: t.index_copy_(0, i, v), INDEX + 2 * ROWS),
    "index_add_": (lambda t, i, full, v: t.index_add_(0, i, v), INDEX + 3 * ROWS),
    "index_reduce_": (lambda t, i, full, v: t.index_reduce_(0, i, v, "amax"), INDEX + 3 * ROWS),
    "index_fill_": (lambda t, i, full, v: t.index_fill_(-1, i, 0), INDEX + 1000 * 3 * 4),
    "index_put_": (lambda t, i, full, v: t.index_put_((i,), v), INDEX + 2 * ROWS),
    "accumulate": (lambda t, i, full, v: t.index_put_((i,), v, True), INDEX + 3 * ROWS),
    "two indices": (
        lambda t, i, full, v: t.index_put_((full, i[:1]), v),
        FULL_INDEX + 8 + 2 * ROWS,
    ),
    "columns": (lambda t, i, full, v: t.__setitem__((..., i), v[:, 0]), INDEX + 12 + 1000 * 12),
    "scatter_": (lambda t, i, full, v: t.scatter_(0, full, v), FULL_INDEX + 2 * ROWS),
    "large source": (lambda t, i, full, v: t.scatter_(0, full[:1], v), (FULL_INDEX + 2 * ROWS) / 3),
    "scatter a number": (lambda t, i, full, v: t.scatter_(0, full, 1.0), FULL_INDEX + ROWS),
    "scatter_add_": (lambda t, i, full, v: t.scatter_add_(0, full, v), FULL_INDEX + 3 * ROWS),
    "scatter_reduce_": (
        lambda t, i, full, v: t.scatter_reduce_(0, full, v, "amax"),
        FULL_INDEX + 3 * ROWS,
    ),
    "put_": (lambda t, i, full, v: t.put_(full, v), FULL_INDEX + 2 * ROWS),
    "copy_ into a slice": (lambda t, i, full, v: t[4:7].copy_(v), 2 * ROWS),
    "zero_ a slice": (lambda t, i, full, v: t[4:7].zero_(), ROWS),
    "out= a slice": (lambda t, i, full, v: torch.neg(v, out=t[4:7]), 2 * ROWS),
    "renormalise": (lambda t, i, full, v: torch.embedding_renorm_(t, i, 1, 2), INDEX + 2 * ROWS),
    "out of place": (lambda t, i, full, v: t.index_copy(0, i, v), INDEX + ROWS + 2 * TABLE),
    "narrow_copy": (lambda t, i, full, v: t.narrow_copy(0, 4, 3), 2 * ROWS),
    # Three labels and three entries are read, and the loss and the total weight are written.
    "nll_loss": (lambda t, i, full, v: F.nll_loss(t.t()[:3], i), INDEX + 3 * 4 + 2 * 4),
}


@pytest.mark.parametrize("name", ACCESSES)
def test_an_indexed_access_costs_only_the_elements_that_it_selects(name):
    function, expected = ACCESSES[name]
    assert total(table_graph(function)) == expected


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("backward", [False, True])
def test_an_embedding_bag_reads_only_its_rows(mode, backward):
    with torch.device("meta"):
        bag = nn.EmbeddingBag(10**6, 64, mode=mode).requires_grad_(backward)
        indices = torch.zeros(16, 4, dtype=torch.long)
    graph = from_torch(bag, indices, backward=backward, costs=BYTES)
    forward = next(op for op in graph.ops if "embedding_bag" in op.name)
    assert forward.cost == 16 * 4 * 64 * 4 + (16 * 4 + 16) * 8 + sum(forward.output_sizes)
    # A dense gradient is as large as the table, and is written once.
    assert total(graph) // (10**6 * 64 * 4) == backward


@pytest.mark.parametrize(
    ("lookup", "index_bytes"),
    [
        (lambda t, i, full, v: t[i], INDEX),
        (lambda t, i, full, v: t.index_select(0, i), INDEX),
        (lambda t, i, full, v: t.gather(0, full), FULL_INDEX),
        (lambda t, i, full, v: t.take(full), FULL_INDEX),
    ],
)
def test_a_lookups_gradient_is_zeroed_once_and_then_updated_in_place(lookup, index_bytes):
    forward, seed, scatter = index_bytes + 2 * ROWS, ROWS, index_bytes + 3 * ROWS
    assert total(table_graph(lookup, backward=True)) == forward + seed + TABLE + scatter


@pytest.mark.parametrize(("backward", "products"), [(False, 2), (True, 2 + 5)])
def test_grouped_query_attention_costs_as_much_for_each_query_head(backward, products, monkeypatch):
    def refuse(*_):
        raise AssertionError("PyTorch 2.10's formulas require equal numbers of heads")

    monkeypatch.setattr("torch.utils.flop_counter.sdpa_flop_count", refuse)
    monkeypatch.setattr("torch.utils.flop_counter.sdpa_backward_flop_count", refuse)
    model = Call(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True))
    shapes = (2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)
    inputs = tuple(torch.ones(shape, requires_grad=True) for shape in shapes)
    graph = from_torch(model, inputs, backward=backward, costs=FLOPS)
    if not any("attention" in op.name for op in graph.ops) and backward:
        products -= 1  # Older versions don't fuse it on the CPU, so no scores are recomputed.
    assert total(graph) == products * 2 * (2 * 6) * 5 * 7 * 8
