"""A model that follows a plan computes what it computes eagerly."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from regal_env import InputError, compile_torch
from tests import cases
from tests.runtime import models
from tests.runtime.models import Function, assert_same_step, build, fit

KINDS = [models.Transformer, models.ResNet, models.Stateful, models.Recurrent]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("kind", KINDS)
def test_any_plan_with_repeats_gives_eagers_results(kind):
    model, args = build(kind)
    fitted = fit(model, args)
    assert_same_step(fitted, args)
    for seed in range(2):
        rng = np.random.default_rng(seed)
        plan = cases.random_plan_with_repeats(rng, fitted.problem.graph, 1, relays=False)
        assert plan.recomputes
        assert_same_step(fitted.replan(plan=plan), args, accumulate=bool(seed))


@pytest.mark.parametrize("kind", [models.Stateful, models.Transformer, cases.slow(models.ResNet)])
def test_any_order_of_the_ops_gives_eagers_results(kind):
    model, args = build(kind)
    fitted = fit(model, args)
    for keys in np.random.default_rng(0).random((3, fitted.problem.num_keys)):
        assert_same_step(fitted.replan(plan=fitted.problem.decode(keys)), args)


@pytest.mark.parametrize("kind", [models.Transformer, models.ResNet])
def test_training_under_a_limit_with_accumulation_gives_eagers_weights(kind):
    model, args = build(kind)
    eager = copy.deepcopy(model)
    fitted = fit(model, args, memory_limit="70%")
    assert fitted.plan.recomputes
    for each in (eager, fitted):
        torch.manual_seed(1)
        optimizer = torch.optim.AdamW(each.parameters(), lr=0.01)
        for step in range(4):
            (models.loss_of(each(*model.example())) / 2).backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
    assert_equal(fitted.state_dict(), eager.state_dict())


@pytest.mark.parametrize("kind", [models.Transformer, cases.slow(models.ResNet)])
def test_autocast_gives_eagers_results(kind):
    model, args = build(kind)
    results, eager = [], copy.deepcopy(model)
    with torch.autocast("cpu"):
        fitted = fit(model, args, memory_limit="80%")
    for each in (eager, fitted):
        torch.manual_seed(1)
        with torch.autocast("cpu"):
            returned = each(*args)
        models.loss_of(returned).backward()
        results.append((returned, gradients(each)))
    assert_equal(*results)
    assert len(fitted.plans) == 1


def test_compiling_and_measuring_leave_the_model_and_the_generator_unchanged():
    model, args = build(models.Stateful)
    model.first.weight.grad = torch.ones(6, 6)

    def state():
        tensors = model.state_dict(), gradients(model), args[0].grad, torch.get_rng_state()
        return copy.deepcopy(tensors)

    before = state()
    fitted = compile_torch(model, args, backward=True)
    fitted.measure(repeats=1), fitted.measure(repeats=1, accumulate=True)
    assert_equal(state(), before)


def test_the_module_shares_the_models_state_and_reads_it_at_each_call():
    model, args = build(models.Stateful)
    fitted = fit(model, args)
    assert dict(fitted.named_parameters()).keys() == dict(model.named_parameters()).keys()
    assert fitted.offset is model.offset
    fitted.load_state_dict(models.Stateful().state_dict())
    model.offset, model.scale = nn.Parameter(torch.ones(5, 6)), torch.tensor(3.0)
    assert_same_step(fitted, args)
    assert len(fitted.plans) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_training_module_also_evaluates(mode):
    model, args = build(models.ResNet)
    fitted = fit(model, args, memory_limit="70%").eval()
    assert not model.training
    with mode():
        (batch,) = model.example()
        assert_equal(fitted(batch), model(batch))
    assert_same_step(fitted.train(), args)


def test_without_backward_the_outputs_need_no_gradient():
    model, args = build(models.Transformer)
    returned = fit(model.eval(), args, backward=False)(*args)
    with torch.no_grad():
        assert_equal(returned, model(*args))
    assert not returned["loss"].requires_grad


def test_each_distinct_call_is_planned_once():
    model = Function(lambda _, hidden, power: hidden**power)
    fitted = fit(model, (torch.ones(3, 4), 2))
    table = torch.randn(9, 4)
    calls = [(table[:3], 2), (table[:5], 2), (table[:3], 3), (table[:4, :4].t(), 2)]
    for args in [*calls, (table[6:], 2), *calls]:
        assert_equal(fitted(*args), model(*args))
    assert len(fitted.plans) == len(calls)


def test_changes_to_the_model_are_planned_again():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 4))
    args = (torch.randn(8, 4),)
    fitted = fit(model, args)
    model[1].p = 0.6
    assert_same_step(fitted, args)
    model[0].requires_grad_(False)
    assert_same_step(fitted, args)
    model[2].register_forward_hook(lambda module, args, output: output * 2)
    assert_same_step(fitted, args)
    assert_same_step(fitted.double(), (args[0].double(),))


def test_gradients_flow_to_earlier_modules_and_through_two_calls():
    model, (batch,) = build(models.Mlp, layers=2)
    first = nn.Linear(16, 16)
    leaves = [*first.parameters(), *model.parameters()]
    fitted = fit(model, first(batch))
    ours, eagers = (torch.autograd.grad(f(f(first(batch))).sum(), leaves) for f in (fitted, model))
    assert_equal(ours, eagers)


@pytest.mark.parametrize("accumulate", [False, True])
def test_hooks_on_parameters_run_once(accumulate):
    model, args = build(models.Mlp, layers=2)
    models.step_results(model, args)
    expected = model[0].weight.grad * (3 if accumulate else 2)
    model[0].weight.register_hook(lambda gradient: 2 * gradient)
    fitted = fit(model, args)
    if not accumulate:
        model.zero_grad()
    models.step_results(fitted, args)
    assert_equal(model[0].weight.grad, expected)


def test_a_parameter_behind_an_unused_output_gets_no_gradient():
    model = Function(lambda self, hidden: (hidden.sin(), self.head(hidden)))
    model.head, batch = nn.Linear(4, 2), torch.randn(3, 4)
    fit(model, batch)(batch)[0].sum().backward()
    assert model.head.weight.grad is None
    assert_equal(model.linear.bias.grad, model.linear(batch).cos().sum(0))


def test_outputs_beside_the_loss_are_differentiated_only_on_request():
    model, args = build(models.Transformer, layers=0)

    def gradient(module):
        returned = module(*args)
        return torch.autograd.grad(returned["loss"] + returned["logits"].mean(), model.head.weight)

    assert_equal(gradient(fit(model, args, backward="all")), gradient(model))
    with pytest.raises(InputError, match='backward="all"'):
        gradient(fit(model, args))


class Box:
    def __init__(self, content):
        self.content = content


def test_objects_and_inputs_may_be_returned():
    model = Function(
        lambda _, hidden, box: (Box([hidden * box.content]), box.content, "text", None)
    )
    batch, box = torch.randn(3, 4), Box(torch.randn(4))
    boxed, same, *others = fit(model, (batch, Box(torch.ones(4))))(batch, box)
    assert_equal(boxed.content, [model.linear(batch) * box.content])
    assert same is box.content
    assert others == ["text", None]


def test_an_input_is_modified_in_place_once_per_call():
    model = Function(lambda _, hidden, counter: hidden * counter.add_(1).clone())
    batch, counter = torch.randn(3, 4), torch.zeros(4)
    fitted = compile_torch(model, (batch, counter), backward=True)
    assert_equal(fitted(batch, counter), model.linear(batch))
    assert_equal(counter, torch.ones(4))
    assert counter._version > 0


@torch.library.custom_op("regal_tests::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand_like(x)


noisy.register_autograd(lambda ctx, gradient: 3 * gradient)
FUNCTIONS = {
    "a constant read in Python": lambda _, h: h * int(torch.arange(4).sum()),
    "disabled LayerDrop": lambda _, h: h if torch.rand([]) < 0.0 else h * torch.rand(4),
    "a kernel that rejects synthetic data": lambda _, h: (
        h * (torch.ones(4, dtype=int) // 1 % torch.full((4,), 2))
    ),
    "a factorization": lambda _, h: torch.linalg.cholesky(h.t() @ h + torch.eye(4)),
    "complex views": lambda _, h: (torch.view_as_complex(h.view(3, 2, 2)).conj() * 2j).imag,
    "indexing": lambda _, h: h[torch.tensor([0, 2, 2])].gather(1, torch.tensor([[1], [1], [3]])),
    "a hook on an activation": lambda _, h: (h.register_hook(torch.sign), h.exp())[1],
    "a custom op": lambda _, h: noisy(h).sin(),
    "checkpointing": lambda _, h: torch.utils.checkpoint.checkpoint(
        torch.sin, h, use_reentrant=False
    ),
    "a view of a parameter": lambda self, h: (h, self.linear.weight[1:]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_unusual_code_gives_eagers_results(name):
    args = (torch.randn(3, 4),)
    fitted = fit(Function(FUNCTIONS[name]), args)
    plan = cases.random_plan_with_repeats(
        np.random.default_rng(1), fitted.problem.graph, 1, relays=False
    )
    assert_same_step(fitted.replan(plan=plan), args)


def test_an_attribute_that_only_the_first_call_sets_is_set():
    def remember(self, hidden):
        self.rows = len(hidden)
        return hidden

    model, batch = Function(remember), torch.ones(5, 4)
    fitted = fit(model, batch[:3])
    for rows in (3, 5, 3):
        assert_equal(fitted(batch[:rows]), model.linear(batch[:rows]))
        assert model.rows == rows
    assert len(fitted.plans) == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own_parameters(duplicate):
    model, args = build(models.Mlp, layers=2)
    other = duplicate(fit(model, args))
    assert_same_step(other, args)
    assert model[0].weight.grad is None
