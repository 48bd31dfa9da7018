"""What a plan can't reproduce is refused with its cause."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from regal_env import InputError, ReplanningWarning, compile_torch
from tests import cases
from tests.runtime.models import Function, fit

BATCH = torch.ones(3, 4)
OUTSIDE = torch.ones(4, requires_grad=True)


def count_calls(self, hidden):
    self.calls += 1
    return hidden


def keep_activation(self, hidden):
    self.last = hidden
    return hidden


def swap_data(self, hidden):
    self.linear.bias.data = self.linear.bias.data * 2
    return hidden


def initialize_once(self, hidden):
    if not self.calls:
        self.calls = 1
        self.linear.bias.data.zero_()
    return hidden


def swallow_the_error(self, hidden):
    try:
        return hidden * hidden.max().item()
    except Exception:
        return hidden


def reseed(self, hidden):
    torch.manual_seed(5)
    return hidden + torch.rand(4)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (
            lambda _, h: h if h.sum() > 0 else -h,
            r"depends on linear.weight.*test_refusals.py, line",
        ),
        (lambda _, h: h if torch.rand([]) < 0.1 else -h, "depends on a random number"),
        cases.slow(lambda _, h: torch.cond(h.sum() > 0, torch.sin, torch.cos, (h,)), "op cond"),
        (swallow_the_error, "reads a tensor's value"),
        (lambda _, h: h[h > 0], "shape that aten.index returns depends on the data"),
        (lambda _, h: h * float(h.detach().numpy().sum()), "numpy"),
        (lambda _, h: h.index_put((h > 0,), h.max()), "in backward, the shape that aten.index"),
        (lambda _, h: h.to_sparse(), "sparse"),
        (lambda _, h: h * random.random(), "NumPy or Python's `random`"),
        (lambda _, h: h * np.random.rand(), "NumPy or Python's `random`"),  # noqa: NPY002
        (lambda self, h: h * self.rng.random(), "changes rng"),
        (reseed, "sets the state of a random number generator"),
        (lambda _, h: checkpoint(nn.Dropout(), h, use_reentrant=False), "gradient checkpointing"),
        (count_calls, "changes calls"),
        (initialize_once, "changes calls"),
        (keep_activation, "changes last"),
        (swap_data, "changes linear.bias"),
        (lambda _, h: h * OUTSIDE, "neither a parameter nor an argument"),
        (lambda _, h: h @ h, "RuntimeError: mat1 and mat2 shapes"),
    ],
)
def test_a_model_that_cant_be_traced_is_refused_and_left_unchanged(function, cause):
    model = Function(function)
    model.calls, model.rng = 0, np.random.default_rng(0)
    attributes, parameters, state = (
        dict(vars(model)),
        list(model.parameters()),
        torch.get_rng_state(),
    )
    with pytest.raises(InputError, match=f"Function can't be traced: .*{cause}"):
        fit(model, BATCH)
    assert vars(model) == attributes
    assert all(one is other for one, other in zip(model.parameters(), parameters, strict=True))
    assert torch.equal(torch.get_rng_state(), state)


def test_hooks_with_side_effects_are_refused():
    collected = []
    for hook, cause in [
        (lambda module, args, output: collected.append(output.shape), "hook <lambda> on linear"),
        (lambda module, args, output: collected.append(output) or output, "result of linear.addmm"),
    ]:
        model = Function(lambda _, hidden: hidden)
        model.linear.register_forward_hook(hook)
        with pytest.raises(InputError, match=cause):
            fit(model, BATCH)
        assert list(model.linear._forward_hooks.values()) == [hook]


def test_an_argument_that_the_model_extends_is_refused():
    class Cache:
        def __init__(self):
            self.entries = []

    def extend(_, hidden, cache):
        cache.entries.append(hidden)
        return hidden

    with pytest.raises(InputError, match=r"changes cache\.entries"):
        fit(Function(extend), BATCH, {"cache": Cache()})


def test_overlapping_inputs_are_refused_if_one_is_modified():
    model, table = Function(lambda _, h, one, other: h + one.add_(1) + other), torch.zeros(8)
    fitted = fit(model, (BATCH, table[:4], table[4:]))
    fitted(BATCH, table[:4], table[4:])
    with pytest.raises(InputError, match="input1 and input2 share memory"):
        fitted(BATCH, table[:4], table[2:6])


@torch.library.custom_op("regal_tests::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


def test_a_custom_op_whose_shape_changes_is_caught():
    fitted = fit(Function(lambda _, h, x: positive(x).sum()), (BATCH, BATCH), backward=False)
    with pytest.raises(InputError, match=r"returned the shape \[0\]"):
        fitted(*[-BATCH] * 2)


def test_misuse_of_the_backward_pass_is_refused():
    model, batch = Function(lambda _, hidden: hidden.exp()), BATCH.clone()
    fitted = fit(model, batch)
    loss = fitted(batch).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(InputError, match="only once"):
        loss.backward()
    with pytest.raises(InputError, match="create_graph"):
        torch.autograd.grad(fitted(batch).sum(), model.linear.weight, create_graph=True)
    with pytest.raises(InputError, match="output 0 was modified in place"):
        fitted(batch).mul_(2).sum().backward()
    loss = fitted(batch).sum()
    batch.add_(1)
    with pytest.raises(InputError, match="input0 was modified in place"):
        loss.backward()


def test_frequent_replanning_is_reported():
    fitted = fit(Function(lambda _, hidden, scale: hidden * scale), (BATCH, 0))
    for scale in range(8):
        fitted(BATCH, scale)
    with pytest.warns(ReplanningWarning, match="change in input1"):
        fitted(BATCH, 8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": torch.sin}, "takes a torch.nn.Module"),
        ({"model": nn.LazyLinear(3)}, "lazy module"),
        ({"model": nn.Linear(4, 4, device="meta")}, "only on cpu and cuda"),
        ({"model": nn.ReLU(), "backward": True}, "no output depends"),
        ({"args": BATCH.to_sparse()}, "input0 is a sparse"),
        ({"kwargs": [1]}, "kwargs is a mapping"),
        ({"backward": "yes"}, "backward is True, False"),
        ({"devices": 0}, "devices must be a whole number"),
        ({"devices": []}, "devices is empty"),
        ({"devices": ["cpu", "cuda"]}, "can't use cuda"),
        ({"devices": "gpu"}, "list of torch devices"),
        ({"memory_limit": "lots"}, "lots"),
        ({"agent": "autp"}, "Did you mean 'auto'"),
        ({"max_seconds": 0}, "max_seconds"),
        ({"budget": 0}, "budget"),
        ({"agent_options": {"seed": 1}}, "seed isn't an agent's option"),
        ({"plan": 3}, "plan is a Plan"),
        ({"costs": "fast"}, "costs must be"),
    ],
)
def test_invalid_arguments_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        compile_torch(**{"model": nn.Linear(4, 4), "args": BATCH} | options)


@pytest.mark.slow
def test_tracing_doesnt_stop_torch_compile_from_compiling_a_function_later():
    graphs = []

    def count_graphs(graph, _):
        graphs.append(graph)
        return graph.forward

    function = torch.compile(lambda hidden: hidden.sin().cos(), backend=count_graphs)
    fit(Function(lambda _, hidden: function(hidden)), (BATCH,))
    function(BATCH)
    assert len(graphs) == 1
