"""Models from the transformers library."""

import copy

import pytest
import torch

from regal_env import InputError, compile_torch
from tests import cases
from tests.runtime.models import fit

pytestmark = pytest.mark.slow


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


@pytest.mark.usefixtures("hf")
@pytest.mark.parametrize("name", ["bert", "gpt2", "t5", "vit", "resnet", "whisper"])
def test_six_architectures_fit_a_limit_and_give_eagers_gradients(name, monkeypatch):
    monkeypatch.syspath_prepend(cases.ROOT / "scripts" / "benchmarks")
    from runtime_models import MODELS

    model, inputs = MODELS[name](batch=3)
    eager = copy.deepcopy(model.train())
    fitted = fit(model, (), inputs, memory_limit="60%")
    results = []
    for each in (eager, fitted):
        torch.manual_seed(0)
        returned = each(**inputs)
        returned.loss.backward()
        gradients = [parameter.grad for parameter in each.parameters()]
        results.append((dict(returned), gradients, list(each.buffers())))
    torch.testing.assert_close(*results)
    step = fitted.measure(repeats=1)
    assert 0.97 * step.predicted_peak <= step.measured_peak <= fitted.problem.memory_limit


def test_padding_masks_hidden_states_and_the_returned_cache_match_eagers(hf):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50}
    config = hf.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    model, tokens = hf.LlamaForCausalLM(config), torch.randint(50, (2, 9))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    inputs |= {"labels": tokens, "output_hidden_states": True}
    fitted = fit(model, (), inputs)
    inputs["attention_mask"][0, :4] = 0
    ours, eagers = fitted(**inputs), model(**inputs)
    for read in (
        lambda returned: (returned.loss, returned.logits, returned.hidden_states),
        lambda returned: [layer.keys for layer in returned.past_key_values.layers],
    ):
        torch.testing.assert_close(read(ours), read(eagers))
    assert len(fitted.plans) == 1


def test_spec_augment_is_refused_because_it_draws_with_numpy(hf):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "layerdrop": 0.0}
    model = hf.Wav2Vec2Model(hf.Wav2Vec2Config(**sizes, conv_dim=(8,) * 7, intermediate_size=8))
    with pytest.raises(InputError, match="NumPy"):
        fit(model.train(), torch.randn(1, 8000))


def test_pretrained_distilgpt2_trains_under_a_limit_with_eagers_losses(hf):
    try:
        model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    except OSError as error:
        pytest.skip(f"distilgpt2 can't be downloaded: {error}")
    batches = torch.randint(5000, (3, 1, 384))
    inputs = {"input_ids": batches[0], "use_cache": False}
    inputs["labels"] = inputs["input_ids"]
    eager = copy.deepcopy(model)
    fitted = compile_torch(
        model, (), inputs, backward=True, memory_limit="95%", keep_outputs=False, max_seconds=1
    )
    assert fitted.plan.recomputes
    losses = {eager: [], fitted: []}
    for each in losses:
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(each.parameters(), lr=1e-3)
        for tokens in batches:
            loss = each(input_ids=tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses[each].append(loss.item())
    assert losses[fitted] == pytest.approx(losses[eager], rel=1e-5)
