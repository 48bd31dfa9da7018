"""Tests of models that take and return objects, such as the key-value caches of transformers."""

import copy
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from regal_env import InputError, from_torch
from regal_env.graph.importers.builder import EstimateWarning
from tests.graph.importers.summaries import FLOPS, final_sizes, reads, total

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("error::regal_env.graph.importers.builder.EstimateWarning")


class Cache:
    def __init__(self, keys):
        self.layers = [{"keys": keys, "owner": self}]
        self.steps = 0


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(4, 6, bias=False)

    def forward(self, x, cache, scale=2):
        layer = cache.layers[0]
        layer["keys"] = torch.cat([layer["keys"], self.key(x)])
        cache.steps += 1
        return layer["keys"].sum(1) * scale


def test_an_objects_tensors_are_inputs_and_its_new_tensors_are_outputs():
    model, keys = Decoder(), torch.ones(9, 6)
    cache = Cache(keys)
    graph = from_torch(model, (torch.ones(1, 4), cache, 3))
    assert reads(graph)["cat"] == {"cache_layers_0_keys", "key.mm"}
    assert final_sizes(graph) == [10 * 4, 10 * 6 * 4]
    assert cache.layers[0]["keys"] is keys
    assert cache.steps == 0
    assert Cache not in torch.utils._pytree.SUPPORTED_NODES


def test_a_cache_is_given_no_gradient_of_its_own():
    graph = from_torch(Decoder(), (torch.ones(1, 4), Cache(torch.ones(9, 6))), backward=True)
    assert [op.output_sizes for op in graph.ops if "ones_like" in op.name] == [(10 * 4,)]


class WeightedLoss(nn.Linear):
    """A layer with a loss that has a parameter of its own. `pack` arranges the two results."""

    def __init__(self, pack):
        super().__init__(4, 6, bias=False)
        self.pack, self.scale = pack, nn.Parameter(torch.ones(6))

    def forward(self, x):
        y = super().forward(x)
        return self.pack(y, (y * self.scale).sum())


@pytest.mark.parametrize(
    "pack",
    [
        lambda y, loss: (SimpleNamespace(loss=loss), y),
        lambda y, loss: (SimpleNamespace(y=y), loss),
    ],
    ids=["first, in an object", "after an object"],
)
def test_a_loss_is_found_among_objects_and_tensors(pack):
    graph = from_torch(WeightedLoss(pack), torch.ones(3, 4), backward=True)
    assert final_sizes(graph) == [4, 6 * 4, 3 * 6 * 4, 4 * 6 * 4]


def test_a_scalar_in_an_object_that_is_not_differentiated_warns():
    model = WeightedLoss(lambda y, loss: (y, SimpleNamespace(loss=loss)))
    with pytest.warns(EstimateWarning, match="If it is the loss, return it first"):
        graph = from_torch(model, torch.ones(3, 4), backward=True)
    assert final_sizes(graph) == [4, 3 * 6 * 4, 4 * 6 * 4]


def test_no_hook_stays_on_the_model_when_the_export_fails():
    model = Decoder()
    with pytest.raises(InputError, match=r"torch\.export failed"):
        from_torch(model, (torch.ones(1, 5), Cache(torch.ones(9, 6))), backward=True)
    assert "forward" not in vars(model)
    assert not torch.overrides.has_torch_function((model.key.weight,))  # No mode is left active.
    assert model._forward_hooks == model._forward_pre_hooks == {}


def test_a_recursive_model_that_returns_only_an_object_is_differentiated():
    @dataclass(slots=True)
    class Result:
        value: torch.Tensor

    class Recursive(nn.Linear):
        def forward(self, x, depth=1):
            return Result(super().forward(self(x, depth - 1).value if depth else x))

    graph = from_torch(Recursive(4, 4, bias=False), torch.ones(3, 4), backward=True, costs=FLOPS)
    assert total(graph) == (2 + 3) * (2 * 3 * 4 * 4)


WIDTH, TOKENS = 16, 5
_ENCODER = {"hidden_size": WIDTH, "intermediate_size": 24, "num_attention_heads": 4}
_BART = {
    "d_model": WIDTH,
    **{
        f"{side}_{setting}": value
        for side in ("encoder", "decoder")
        for setting, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 24}.items()
    },
}
SETTINGS = {
    "GPT2LMHeadModel": {"n_embd": WIDTH, "n_head": 4, "n_layer": 1},
    "LlamaForCausalLM": {**_ENCODER, "num_hidden_layers": 1, "num_key_value_heads": 2},
    "T5ForConditionalGeneration": {"d_model": WIDTH, "d_kv": 4, "num_heads": 4, "num_layers": 1},
    "BartForConditionalGeneration": _BART,
    "WhisperForConditionalGeneration": {**_BART, "max_source_positions": 6, "pad_token_id": 0},
    "BertForMaskedLM": {**_ENCODER, "num_hidden_layers": 1},
    "ViTForImageClassification": {**_ENCODER, "num_hidden_layers": 1, "image_size": 32},
}


def tiny(architecture):
    """Return a one-layer model from the transformers library, and its inputs."""
    network = getattr(pytest.importorskip("transformers"), architecture)
    model = network(network.config_class(**SETTINGS[architecture])).eval()
    examples = {
        "input_ids": torch.ones(2, TOKENS, dtype=torch.long),
        "input_features": torch.ones(2, 80, 12),
        "pixel_values": torch.ones(2, 3, 32, 32),
    }
    inputs = {model.main_input_name: examples[model.main_input_name]}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.ones(2, TOKENS, dtype=torch.long)
    return model, inputs


def output_sizes(output):
    """Return the bytes of each output of an eager run, and of each key and value in its cache."""
    cache = output.get("cache")
    caches = [cache] if cache is not None else []
    if hasattr(cache, "self_attention_cache"):
        caches = [cache.self_attention_cache, cache.cross_attention_cache]
    layers = [layer for each in caches for layer in each.layers]
    tensors = [value for value in output.values() if isinstance(value, torch.Tensor)]
    tensors += [t for layer in layers for t in (layer.keys, layer.values)]
    return [tensor.untyped_storage().nbytes() for tensor in tensors]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", SETTINGS)
def test_a_transformers_model_keeps_its_logits_its_cache_and_its_gradients(architecture):
    model, inputs = tiny(architecture)
    registered, config = set(torch.utils._pytree.SUPPORTED_NODES), model.config.to_dict()
    graph = from_torch(model, kwargs=inputs, backward=True)
    assert (set(torch.utils._pytree.SUPPORTED_NODES), model.config.to_dict()) == (
        registered,
        config,
    )
    output = model(**inputs)
    output.logits.sum().backward()
    gradients = [p.grad.nbytes for p in model.parameters() if p.grad is not None]
    assert final_sizes(graph) == sorted(output_sizes(output) + gradients)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "static"),
    [
        ("LlamaForCausalLM", False),
        ("LlamaForCausalLM", True),
        ("T5ForConditionalGeneration", False),
    ],
)
def test_a_decoding_step_takes_a_cache_and_leaves_it_unchanged(architecture, static):
    model, inputs = tiny(architecture)
    if static:
        transformers = pytest.importorskip("transformers")
        inputs["cache"] = transformers.StaticCache(model.config, max_cache_len=32)
    with torch.no_grad():
        cache = inputs["cache"] = model(**inputs).cache
    tokens = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
    inputs[tokens] = torch.ones(2, 1, dtype=torch.long)
    expected = output_sizes(model(**copy.deepcopy(inputs)))
    graph = from_torch(model, kwargs=inputs)
    # A static cache also counts its tokens in a tensor.
    assert final_sizes(graph) == sorted(expected + [8] * static)
    assert cache.get_seq_length() == TOKENS


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_transformers_activation_checkpointing_warns(reentrant):
    model, inputs = tiny("GPT2LMHeadModel")
    model.train().activation_checkpointing_enable(
        activation_checkpointing_kwargs={"use_reentrant": reentrant}
    )
    with pytest.warns(EstimateWarning, match="activation checkpointing"):
        graph = from_torch(model, kwargs=inputs, backward=True)
    logits = 2 * TOKENS * model.config.vocab_size * 4
    assert final_sizes(graph) == sorted([logits, *(p.nbytes for p in model.parameters())])
