"""Ordinary uses of a compiled model give eager's results, or an error that names the cause."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from regal_env import InputError
from tests.runtime.models import Function, assert_same_step, fit, loss_of

BATCH = torch.linspace(-1, 1, 12).view(3, 4)


@dataclass
class LossTerms:
    weights: dict[str, float]


def test_a_change_deep_in_a_configuration_is_planned_again():
    model = Function(lambda self, hidden: hidden * self.config.loss.weights["main"])
    model.config = SimpleNamespace(loss=LossTerms({"main": 1.0}))
    fitted = fit(model, BATCH)
    model.config.loss.weights["main"] = 2.0
    assert_same_step(fitted, (BATCH,))


def test_attributes_are_the_models_but_its_methods_are_not():
    model = Function(lambda self, hidden: hidden / self.temperature)
    model.temperature, model.generate = 1.0, model.forward
    fitted = fit(model, BATCH)
    fitted.temperature *= 4
    assert torch.equal(fitted(BATCH), model.linear(BATCH) / 4)
    with pytest.raises(AttributeError, match=r"\.module\.generate"):
        fitted.generate(BATCH)


def test_modifying_one_of_two_outputs_that_share_memory_is_refused_if_the_other_is_used():
    model = Function(lambda _, hidden: (hidden, hidden[:, 0]))
    fitted = fit(model, BATCH)
    ours, eagers = (
        torch.autograd.grad(loss_of(each(BATCH)[1].mul_(3)), model.linear.weight)
        for each in (fitted, model)
    )
    torch.testing.assert_close(ours, eagers)
    whole, column = fitted(BATCH)
    whole.mul_(3)
    with pytest.raises(InputError, match="output 0 was modified in place and shares memory"):
        column.sum().backward()


def test_a_last_batch_of_one_sample_is_not_taken_for_a_loss():
    fitted = fit(Function(lambda _, hidden: (hidden.sum(1), hidden.sin())), BATCH)
    assert_same_step(fitted, (BATCH[:1],))


def test_a_distribution_validates_its_arguments_in_every_call():
    # Other libraries in the test process turn validation off by default.
    normal = partial(torch.distributions.Normal, validate_args=True)
    model = Function(lambda _, hidden, scale: normal(hidden, scale).rsample())
    fitted = fit(model, (BATCH, torch.ones(4)))
    assert_same_step(fitted, (BATCH, torch.full((4,), 2.0)))
    with pytest.raises(RuntimeError, match="failed PyTorch's validation"):
        fitted(BATCH, -torch.ones(4))


def encoder(**options):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, 1, **options)


def test_pytorchs_transformer_takes_a_causal_mask_and_then_any_other():
    tokens, causal = torch.randn(2, 3, 4), nn.Transformer.generate_square_subsequent_mask(3)
    fitted = fit(encoder(), (tokens, causal))
    for mask in (causal, causal.t().contiguous()):
        assert_same_step(fitted, (tokens, mask))
    assert len(fitted.plans) == 1


def test_evaluating_with_nested_tensors_is_refused_with_a_remedy_that_works():
    tokens, mask = torch.randn(2, 3, 4), {"src_key_padding_mask": torch.arange(3).repeat(2, 1) > 1}
    with pytest.raises(InputError, match="enable_nested_tensor=False"):
        fit(encoder().eval(), tokens, mask, backward=False)
    model = encoder(enable_nested_tensor=False).eval()
    fitted = fit(model, tokens, mask, backward=False)
    torch.testing.assert_close(fitted(tokens, **mask), model(tokens, **mask))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_differentiating_through_an_input_that_is_modified_is_refused(requires_grad):
    model = Function(lambda _, hidden, total: total.add_(hidden).sin())
    with pytest.raises(InputError, match="modify a clone"):
        fit(model, (BATCH, torch.ones(3, 4, requires_grad=requires_grad) * 2))
