"""Tests that every valid order of an imported graph's ops computes what eager PyTorch does."""

import copy
import random

import pytest

from regal_env import GraphProblem, Plan, Run, from_torch
from regal_env.graph.importers.builder import EstimateWarning
from tests.graph.importers.summaries import FLOPS, final_sizes

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from regal_env.graph.importers.torch import program as torch_program  # noqa: E402
from regal_env.graph.importers.torch.effects import tensors_in  # noqa: E402
from regal_env.graph.importers.torch.recorder import OpRecorder  # noqa: E402


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.linear = nn.Linear(4, 4)
        self.batch_norm = nn.BatchNorm1d(4)
        self.instance_norm = nn.InstanceNorm1d(4, track_running_stats=True)
        self.table = nn.Parameter(torch.randn(4, 4))
        self.register_buffer("state", torch.randn(4, 4))
        self.register_buffer("rows", torch.tensor([2, 0, 3, 1]))

    def forward(self, *inputs):
        return self.function(self, *inputs)


class CallReplayer:
    """An import on real data whose recorded ATen calls can be run again in any order."""

    def __init__(self, model, x, backward):
        self.calls, self.initial, self.gradients = [], {}, ()
        run, declare = OpRecorder._run, torch_program._declare
        interpret, differentiate = (
            torch_program._ScopedInterpreter.run,
            torch_program._differentiate,
        )

        def record_call(recorder, func, args, kwargs):
            count = len(self.calls)
            result = run(recorder, func, args, kwargs)
            if len(self.calls) > count:
                self.calls[-1] = func, args, kwargs, tensors_in(result)
            return result

        def number_call(*_):
            """Use a call's number as its op's cost, which survives the builder's renumbering."""
            self.calls.append(None)
            return len(self.calls)

        def record_state(program, values, recorder):
            names = [spec.target or "x" for spec in program.graph_signature.input_specs]
            self.state = dict(zip(names, values, strict=True))
            self.initial = {name: value.detach().clone() for name, value in self.state.items()}
            declare(program, values, recorder)

        def record_outputs(*args):
            self.outputs = interpret(*args)
            return self.outputs

        def record_gradients(*args):
            self.gradients = differentiate(*args)
            return self.gradients

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(OpRecorder, "_run", record_call)
            patch.setattr(OpRecorder, "_time", number_call)
            patch.setattr(torch_program, "_declare", record_state)
            patch.setattr(torch_program._ScopedInterpreter, "run", record_outputs)
            patch.setattr(torch_program, "_differentiate", record_gradients)
            self.graph = from_torch(copy.deepcopy(model), x, backward=backward, costs="timed")

    @torch.no_grad()
    def run(self, order):
        """Return the outputs, gradients and state. A tensor that is read too early is NaN."""
        for *_, results in self.calls:
            for result in results:
                result.untyped_storage().fill_(255)
        for name, value in self.initial.items():
            self.state[name].copy_(value)
        torch.manual_seed(0)
        for op in order:
            if op.cost:
                func, args, kwargs, results = self.calls[op.cost - 1]
                for old, new in zip(results, tensors_in(func(*args, **kwargs)), strict=True):
                    old.copy_(new)
        return list(self.outputs), list(self.gradients), self.state


def eager(model, x, backward):
    model, x = copy.deepcopy(model), x.clone()
    torch.manual_seed(0)
    with torch.set_grad_enabled(backward):
        outputs = model(x)
    gradients = ()
    if backward:
        gradients = torch.autograd.grad(outputs[0], list(model.parameters()), allow_unused=True)
    return list(outputs), list(gradients), {**model.state_dict(), "x": x}


def random_order(graph, rng):
    """Return a random topological order, by depth-first search, far from the program order."""
    order = {}

    def visit(ids):
        for op_id in rng.sample(ids, len(ids)):
            if op_id not in order:
                visit(graph.op(op_id).predecessors)
                order[op_id] = graph.op(op_id)

    visit([op.id for op in graph.ops])
    return order.values()


def assert_every_order_matches_eager(function, *, backward, orders=15):
    torch.manual_seed(1)
    model, x = Model(function).double(), torch.randn(4, 4, dtype=torch.float64)
    expected, replay, rng = (
        eager(model, x, backward),
        CallReplayer(model, x, backward),
        random.Random(0),
    )
    for _ in range(orders):
        torch.testing.assert_close(replay.run(random_order(replay.graph, rng)), expected)


# Ops that save tensors for the backward pass get copies, which later writes can't invalidate.
STEPS = [
    lambda m, a, b: a - 0.5 * b,
    lambda m, a, b: a.t(),
    lambda m, a, b: a.clone().sin(),
    lambda m, a, b: m.linear(a.clone()) + 1,
    lambda m, a, b: m.table[m.rows] + m.table.index_select(1, m.rows) + a,
    lambda m, a, b: a.mul_(0.7),
    lambda m, a, b: a.add_(b.flip(0)),
    lambda m, a, b: (a[1:3].mul_(-2), a)[1],
    lambda m, a, b: (a[:, 0].copy_(b.sum(0)), a)[1],
    lambda m, a, b: a.index_copy_(0, m.rows[:2], b[:2] * 2),
    lambda m, a, b: (torch._foreach_mul_([a], 1.5), a)[1],
    lambda m, a, b: a + m.state,
    lambda m, a, b: (m.state.add_(a.detach()), b)[1],
    lambda m, a, b: (torch.neg(a.detach(), out=m.state), b)[1],
    lambda m, a, b: m.batch_norm(a.clone()) + 1,
    lambda m, a, b: m.instance_norm(a.clone()) + 1,
    lambda m, a, b: a + m.batch_norm.running_mean + m.instance_norm.running_var,
    lambda m, a, b: F.dropout(a, 0.5) + 1,
    lambda m, a, b: a + torch.rand_like(b),
    lambda m, a, b: a + torch.empty_like(b).normal_(),
    lambda m, a, b: (a.clone().cos(), torch.randn(3), b)[2],  # Nothing reads the first two.
]


def random_program(seed):
    rng = random.Random(seed)
    steps = [(step, rng.random(), rng.random()) for step in rng.sample(STEPS * 2, 24)]

    def function(model, x):
        values = [model.linear(x) + 1, x * 2]
        for step, *choices in steps:
            values.append(step(model, *(values[int(c * len(values))] for c in choices)))
        kept = values[::2]
        return sum(value.sin().sum() for value in kept), *kept

    return function


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
def test_any_valid_order_of_a_random_program_matches_eager(seed, backward):
    assert_every_order_matches_eager(random_program(seed), backward=backward)


def sgd_step(model, x):
    first, second = model.table, model.linear.weight
    hidden = x @ first
    error = hidden @ second - 1
    gradients = x.t() @ (error @ second.t()), hidden.t() @ error
    for weight, gradient in zip((first, second), gradients, strict=True):
        weight.detach().sub_(gradient, alpha=0.1)
    return (error.square().sum(),)


def test_any_valid_order_of_an_sgd_step_gives_the_weights_of_eager_mode():
    assert_every_order_matches_eager(torch.no_grad()(sgd_step), backward=False)


def test_timing_an_sgd_step_leaves_the_users_weights_alone():
    model = Model(torch.no_grad()(sgd_step))
    before, pending = copy.deepcopy(model.state_dict()), model.table.square().sum()
    from_torch(model, torch.ones(4, 4), costs="timed")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    pending.backward()  # Autograd would refuse a weight whose version had changed.


def controls(graph):
    return {
        op.name: {graph.op(control).name for control in op.control_inputs}
        for op in graph.ops
        if op.control_inputs
    }


def test_a_plan_that_overwrites_a_tensor_before_it_is_read_is_invalid():
    def function(_, x):
        a = x * 2
        a.cos()  # It is dropped, and the ops after it are renumbered.
        total = a.sum()
        return a.relu_().mean() + total

    graph = from_torch(Model(function), torch.ones(4, 4))
    assert controls(graph) == {"relu_": {"sum"}}
    ids = {op.name: op.id for op in graph.ops}
    order, problem = list(ids.values()), GraphProblem(graph, devices=1)
    assert problem.is_valid(Plan([Run(op, 0) for op in order]))
    order[ids["sum"]], order[ids["relu_"]] = ids["relu_"], ids["sum"]
    assert not problem.is_valid(Plan([Run(op, 0) for op in order]))


def test_inputs_that_share_a_storage_are_ordered_as_one():
    def function(_, whole, row):
        before = row.sum()
        whole.mul_(2)
        return before, row.mean()

    x = torch.ones(4, 4)
    assert controls(from_torch(Model(function), (x, x[0]))) == {"mul_": {"sum"}, "mean": {"mul_"}}


def test_ops_that_use_no_random_numbers_and_write_nothing_stay_unordered():
    def function(model, x):
        heads = x[None, None]
        attended = [F.scaled_dot_product_attention(h, h, h) for h in (heads, heads + 1)]
        return *attended, model.batch_norm(x), model.batch_norm(x + 1)

    graph = from_torch(Model(function).eval(), torch.ones(4, 4))
    assert controls(graph) == {}
    assert not [op for op in graph.ops if "keep" in op.name and "batch_norm" in op.name]


def test_the_discarded_branch_of_a_cond_has_no_effects():
    def function(model, x):
        def cheap(x):
            norm = model.batch_norm
            noisy = x + torch.randn_like(x)
            return F.batch_norm(noisy, norm.running_mean, norm.running_var, training=True)

        def costly(x):
            return x @ torch.randint_like(x, 9)

        return torch.cond(x.sum() > 0, costly, cheap, (x,)), torch.rand(5)

    with pytest.warns(EstimateWarning, match="costlier branch"):
        graph = from_torch(Model(function), torch.ones(4, 4), costs=FLOPS)
    assert controls(graph) == {"randint_like": {"gt"}, "mm": {"gt"}, "rand": {"randint_like"}}
    assert final_sizes(graph) == [5 * 4, 4 * 4 * 4]
