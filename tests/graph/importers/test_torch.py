import pytest

from regal_env import InputError, MissingExtraError, from_torch, load_graph, save_graph
from regal_env.graph.importers.builder import EstimateWarning
from tests.graph.importers.summaries import BYTES, FLOPS, final_sizes, reads, total

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("error::regal_env.graph.importers.builder.EstimateWarning")


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def by_name(graph):
    return {op.name: op for op in graph.ops}


def mlp():
    return nn.Sequential(nn.Linear(10, 20), nn.ReLU(), nn.Linear(20, 5, bias=False))


def test_weights_are_persistent_and_sizes_and_costs_come_from_shapes(tmp_path):
    graph = from_torch(mlp(), torch.ones(3, 10), costs=FLOPS)
    assert {op.name: (op.cost, op.output_sizes, op.persistent_memory) for op in graph.ops} == {
        "0.weight": (0, (0,), 10 * 20 * 4),
        "0.bias": (0, (0,), 20 * 4),
        "2.weight": (0, (0,), 20 * 5 * 4),
        "input": (0, (3 * 10 * 4,), 0),
        "0.addmm": (2 * 3 * 10 * 20, (3 * 20 * 4,), 0),
        "1.relu": (0, (3 * 20 * 4,), 0),
        "2.mm": (2 * 3 * 20 * 5, (3 * 5 * 4,), 0),
    }
    assert reads(graph)["2.mm"] == {"1.relu", "2.weight"}
    assert [op.name for op in graph.ops if op.is_final] == ["2.mm"]
    save_graph(graph, tmp_path / "mlp.pb")
    assert load_graph(tmp_path / "mlp.pb") == graph


def test_the_meta_device_and_an_exported_program_give_the_same_graph():
    expected = from_torch(mlp(), torch.ones(3, 10), backward=True)
    with torch.device("meta"):
        model, x = mlp(), torch.ones(3, 10)
    assert from_torch(model, (x,), backward=True) == expected
    program = torch.export.export(mlp(), (torch.ones(3, 10),), strict=False)
    with torch.inference_mode():
        assert from_torch(program, backward=True) == expected


def test_the_backward_pass_keeps_the_output_and_each_gradient():
    graph = from_torch(mlp(), torch.ones(3, 10), backward=True, costs=FLOPS)
    # The first layer's input needs no gradient.
    assert total(graph) == 2 * (2 * 3 * 10 * 20) + 3 * (2 * 3 * 20 * 5)
    assert final_sizes(graph) == [3 * 5 * 4, 20 * 4, 20 * 5 * 4, 10 * 20 * 4]
    ops = by_name(graph)
    assert ops["backward.ones_like"].control_inputs == (ops["2.mm"].id,)
    assert reads(graph)["0.backward.mm"] == {"1.backward.threshold_backward", "input"}


def test_a_scalar_first_output_is_the_only_loss_and_frozen_weights_get_no_gradient():
    model = Function(
        lambda self, x: (self.a(self.frozen(x)).sum(), self.b(x)),
        frozen=nn.Linear(4, 4, bias=False).requires_grad_(False),
        a=nn.Linear(4, 7, bias=False),
        b=nn.Linear(4, 9, bias=False),
    )
    graph = from_torch(model, torch.ones(2, 4), backward=True)
    assert final_sizes(graph) == [4, 2 * 9 * 4, 4 * 7 * 4]


def test_an_input_gradient_is_not_final_though_its_op_also_makes_a_weight_gradient():
    model = nn.Sequential(
        nn.Conv2d(2, 6, 1, bias=False), nn.Conv2d(6, 6, 3, groups=3, bias=False), nn.LayerNorm(5)
    )
    graph = from_torch(model, torch.ones(8, 2, 7, 7), backward=True, costs=FLOPS)
    weights = [4 * parameter.numel() for parameter in model.parameters()]
    assert final_sizes(graph) == sorted([8 * 6 * 5 * 5 * 4, *weights])
    first, grouped = 2 * (8 * 6 * 7 * 7) * 2, 2 * (8 * 6 * 5 * 5) * (2 * 3 * 3)
    assert total(graph) == 2 * first + 3 * grouped


def test_a_tied_weight_is_stored_once_and_a_lookup_reads_only_its_rows():
    table, head = nn.Embedding(1000, 8), nn.Linear(8, 1000, bias=False)
    head.weight = table.weight
    graph = from_torch(nn.Sequential(table, head), torch.zeros(3, dtype=torch.int64), costs=BYTES)
    assert sum(op.persistent_memory for op in graph.ops) == 1000 * 8 * 4
    assert reads(graph)["1.mm"] == {"0.embedding", "0.weight"}
    assert by_name(graph)["0.embedding"].cost == 3 * 8 + 2 * (3 * 8 * 4)


def test_views_fold_into_their_base_and_cost_only_the_elements_they_show():
    def function(_, x):
        left, right = x.exp().split(4, dim=1)
        return (left.t()[:1].expand(50, 6) + right[:, 0]).unsqueeze(0)

    graph = from_torch(Function(function), torch.ones(6, 8), costs=BYTES)
    assert reads(graph) == {"exp": {"x"}, "add": {"exp"}}
    assert by_name(graph)["add"].cost == (6 + 6 + 50 * 6) * 4
    assert final_sizes(graph) == [50 * 6 * 4]


def test_a_write_through_a_view_reaches_the_bases_later_readers():
    def function(self, x):
        y = x.exp()
        before = y.sum()
        y[0].mul_(2)
        self.calls.add_(1)
        x.cos()  # Nothing reads it.
        return before, y.sort(dim=1).indices

    model = Function(function)
    model.register_buffer("calls", torch.zeros(1))
    graph = from_torch(model, torch.ones(6, 8))
    assert reads(graph) == {
        "exp": {"x"},
        "sum": {"exp"},
        "mul_": {"exp"},
        "add_": {"calls"},
        "sort": {"mul_"},
        "sort.keep": {"sort"},
    }
    assert final_sizes(graph) == [4, 4, 6 * 8 * 8]


def test_attention_and_recurrent_layers_have_their_textbook_flops():
    batch, steps, width, hidden = 2, 3, 8, 16
    x = torch.ones(batch, steps, width)
    layer = nn.TransformerEncoderLayer(width, 2, hidden, batch_first=True).eval()
    per_token = 4 * width * width + 2 * width * hidden + 2 * steps * width
    assert total(from_torch(layer, x, costs=FLOPS)) == 2 * batch * steps * per_token
    lstm = from_torch(nn.LSTM(width, hidden, batch_first=True), x, costs=FLOPS)
    assert total(lstm) == 2 * batch * steps * 4 * hidden * (width + hidden)
    assert len(by_name(lstm)) == len(lstm.ops)


def test_cond_becomes_its_costlier_branch_after_its_condition():
    def function(self, x):
        return torch.cond(x.sum() > 0, torch.sin, lambda x: self.layer(x), (x,))

    with pytest.warns(EstimateWarning, match="costlier branch"):
        graph = from_torch(Function(function, layer=nn.Linear(4, 4)), torch.ones(2, 4), costs=FLOPS)
    assert not [op for op in graph.ops if "sin" in op.name]
    assert (graph.ops[-1].cost, graph.ops[-1].control_inputs) == (64, (by_name(graph)["gt"].id,))


def test_a_while_loop_is_refused():
    def function(_, x):
        return torch.while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,))

    with pytest.raises(InputError, match=r"while_loop.*Python loops"):
        from_torch(Function(function), torch.ones(2))


def test_an_op_without_a_formula_is_reported_and_only_its_bytes_count():
    with pytest.warns(EstimateWarning, match=r"aten._fft_r2c \(1\)"):
        graph = from_torch(Function(lambda _, x: torch.fft.rfft(x)), torch.ones(16), costs=BYTES)
    assert total(graph) == 16 * 4 + 9 * 8


def test_symbolic_dimensions_are_reported_until_an_example_specifies_them():
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(mlp(), (torch.ones(3, 10),), dynamic_shapes=(batch,))
    with pytest.raises(InputError, match=r"symbolic dimensions: input has the shape \[s\d+, 10\]"):
        from_torch(program)
    assert final_sizes(from_torch(program, torch.ones(7, 10))) == [7 * 5 * 4]
    with pytest.raises(InputError, match=r"its example has \[7, 11\]"):
        from_torch(program, torch.ones(7, 11))


def test_data_dependent_sizes_come_from_the_example_inputs():
    model = Function(lambda _, x: x[x > 6] * 2)
    with pytest.warns(EstimateWarning, match="depend on the data"):
        assert final_sizes(from_torch(model, torch.arange(10.0))) == [3 * 4]


def test_timing_tells_a_large_product_from_a_small_one_and_changes_nothing():
    model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 2), nn.BatchNorm1d(2), nn.Dropout())
    x = torch.ones(256, 512)
    state = torch.get_rng_state()
    graph = from_torch(model, x, backward=True, costs="timed")
    ops = by_name(graph)
    assert ops["0.addmm"].cost > ops["1.addmm"].cost > 0
    assert reads(graph) == reads(from_torch(model, x, backward=True))
    assert not model[2].running_mean.any()
    assert model[2].num_batches_tracked == 0
    assert model[0].weight.grad is None
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: from_torch(torch.sin, torch.ones(2)), "takes a torch.nn.Module"),
        (lambda: from_torch(mlp()), "torch.export failed on Sequential.*input"),
        (lambda: from_torch(nn.ReLU(), torch.ones(2), backward=True), "requires grad"),
        (lambda: from_torch(nn.ReLU(), torch.ones(2), costs="fast"), "Roofline or"),
        (lambda: from_torch(nn.ReLU(), torch.ones(2, device="meta"), costs="timed"), "meta device"),
    ],
)
def test_a_wrong_call_is_refused_with_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("regal_env.core.errors.find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"pip install '.\[torch\]'"):
        from_torch(mlp())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_module_is_refused_with_the_way_to_convert_it():
    with pytest.raises(InputError, match=r"can't export a ScriptModule.*TS2EPConverter"):
        from_torch(torch.jit.script(nn.ReLU()), torch.ones(2))


def test_a_sparse_gradient_is_refused():
    table, tokens = torch.nn.Embedding(9, 2, sparse=True), torch.zeros(4, dtype=torch.long)
    with pytest.raises(InputError, match="sparse=False"):
        from_torch(table, (tokens,), backward=True)
