"""Tests of the warnings about what `torch.export` discards from a model's backward pass."""

import pytest

from regal_env import InputError, from_torch
from regal_env.graph.importers.builder import EstimateWarning
from tests.graph.importers.summaries import final_sizes

torch = pytest.importorskip("torch")
nn = torch.nn

from torch.utils.checkpoint import checkpoint, checkpoint_sequential  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::regal_env.graph.importers.builder.EstimateWarning")


class Model(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.middle = middle
        self.first = nn.Linear(4, 6, bias=False)
        self.block = nn.Sequential(nn.Linear(6, 7, bias=False), nn.Tanh())

    def forward(self, x):
        return self.middle(self.block, self.first(x)).sum()


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def offloaded(block, x):
    with torch.autograd.graph.save_on_cpu():
        return block(x)


def hooked(block, x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return block(x)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda block, x: checkpoint(block, x, use_reentrant=False), "activation checkpointing"),
        (lambda block, x: checkpoint(block, x, use_reentrant=True), "activation checkpointing"),
        (lambda block, x: checkpoint_sequential(block, 2, x, False), "activation checkpointing"),
        (offloaded, "saved-tensor hooks"),
        (hooked, "gradient hooks"),
    ],
)
def test_discarded_checkpoints_and_hooks_warn_and_leave_the_plain_models_graph(middle, cause):
    x = torch.ones(2, 4)
    with pytest.warns(EstimateWarning, match=cause), torch.no_grad():
        graph = from_torch(Model(middle), x, backward=True)
    assert graph == from_torch(Model(lambda block, x: block(x)), x, backward=True)
    assert final_sizes(graph) == [4, 4 * 6 * 4, 6 * 7 * 4]


@pytest.mark.parametrize(
    ("register", "exported"),
    [
        (lambda model, x: model.weight.register_hook(torch.neg), False),
        (lambda model, x: model.weight.register_hook(torch.neg), True),
        (lambda model, x: model.bias.register_post_accumulate_grad_hook(print), False),
        (lambda model, x: x.register_hook(torch.neg), False),
        (lambda model, x: model.register_full_backward_hook(print), False),
    ],
    ids=["parameter", "parameter of a program", "accumulated gradient", "input", "module"],
)
def test_a_gradient_hook_that_was_registered_before_the_import_warns(register, exported):
    model, x = nn.Linear(4, 2), torch.ones(3, 4, requires_grad=True)
    register(model, x)
    if exported:
        model = torch.export.export(model, (x,), strict=False)
    with pytest.warns(EstimateWarning, match="discards gradient hooks"):
        from_torch(model, x, backward=True)


def test_a_custom_function_is_named_only_if_its_backward_method_would_run():
    model, x = Model(lambda block, x: block(StraightThrough.apply(x))), torch.ones(2, 4)
    with pytest.warns(EstimateWarning, match="custom autograd Functions: StraightThrough"):
        from_torch(model, x, backward=True)
    from_torch(model, x)
    model.first.requires_grad_(False)
    from_torch(model, x, backward=True)


def test_a_custom_function_that_cuts_off_every_gradient_is_named_in_the_error():
    with pytest.raises(InputError, match=r"requires grad.*StraightThrough"):
        from_torch(Model(lambda _, x: StraightThrough.apply(x)), torch.ones(2, 4), backward=True)


def test_a_custom_op_keeps_its_registered_backward_pass():
    @torch.library.custom_op("regal_test::step", mutates_args=())
    def step(x: torch.Tensor) -> torch.Tensor:
        return (x > 0).float()

    step.register_fake(torch.empty_like)
    step.register_autograd(lambda ctx, gradient: gradient.erf())
    with pytest.warns(EstimateWarning, match="no formula"):  # Any other warning is an error.
        graph = from_torch(Model(lambda _, x: step(x)), torch.ones(2, 4), backward=True)
    assert "backward.erf" in {op.name for op in graph.ops}


def test_a_cond_is_differentiated_while_autograd_is_monitored():
    model = Model(lambda block, x: torch.cond(x.sum() > 0, block, lambda x: block(x) * 2, (x,)))
    with pytest.warns(EstimateWarning, match="costlier branch"):
        graph = from_torch(model, torch.ones(2, 4), backward=True)
    assert final_sizes(graph) == [4, 4 * 6 * 4, 6 * 7 * 4]
