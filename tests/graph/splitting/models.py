"""Small models with the structures that make splitting hard, each with its example inputs."""

import pytest
import torch
from torch import nn

WIDTH, ROWS, MICROBATCHES = 8, 4, 4


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(3 * WIDTH, WIDTH)

    def forward(self, x, mask=None):
        y = self.down(self.up(self.norm(x)).relu())
        return x + (y if mask is None else y * mask)


class Masked(nn.Module):
    """Every layer reads an input, and a table that the parent computes once."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Residual() for _ in range(4))

    def forward(self, x, mask):
        table = torch.arange(WIDTH, device=x.device).cos()
        for number, layer in enumerate(self.layers):
            x = layer(x, mask if number % 2 else table)
        return x


class Branched(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(3 * WIDTH, WIDTH)
        self.branches = nn.ModuleList(nn.Sequential(Residual(), Residual()) for _ in range(3))

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.cat([branch(x) for branch in self.branches], -1))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, WIDTH), nn.Linear(WIDTH, 50, bias=False)
        self.layers = nn.Sequential(Residual(), Residual(), Residual())
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.layers(self.embed(tokens)))


class Irregular(nn.Module):
    """It has repeated, aliased and unused modules, and tensors that containers hold directly."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(WIDTH))
        self.register_buffer("unread", torch.ones(3), persistent=False)
        self.act, self.unused = nn.Tanh(), nn.Linear(WIDTH, WIDTH)
        self.first, self.twice, self.middle, self.last = (Residual() for _ in range(4))
        self.shared = self.alias = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH).eval()

    def forward(self, x):
        x = self.act(self.first(x * self.scale))
        x = self.shared(self.twice(self.twice(x)))
        return self.last(self.norm(self.act(self.alias(self.middle(x)))))


class Gated(nn.Module):
    """Every layer reads a boolean mask that the parent computes once."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Residual() for _ in range(4))

    def forward(self, x):
        mask = x > 0
        for layer in self.layers:
            x = layer(x, mask)
        return x


class Logits(nn.Module):
    """A model from transformers that takes positional inputs and returns one tensor."""

    def __init__(self, family):
        super().__init__()
        self.model = tiny(family)

    def forward(self, x):
        if self.model.config.is_encoder_decoder:
            return self.model(x, decoder_input_ids=x.flip(1)).logits
        return self.model(x).logits


_SIZES = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
_TEXT = _SIZES | {"vocab_size": 50, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2}
_BART = {
    f"{half}_{key}": 2 for half in ("encoder", "decoder") for key in ("layers", "attention_heads")
}
FAMILIES = {
    "llama": ("LlamaForCausalLM", _TEXT | {"intermediate_size": 32}),
    "gpt2": ("GPT2LMHeadModel", _TEXT | {"n_positions": 8}),
    "bert": ("BertForMaskedLM", _TEXT | {"intermediate_size": 32}),
    "t5": ("T5ForConditionalGeneration", _TEXT | {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 2}),
    "bart": ("BartForConditionalGeneration", _TEXT | _BART),
    "vit": ("ViTForImageClassification", _SIZES | {"image_size": 32, "intermediate_size": 32}),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 2]},
    ),
}


def tiny(family):
    architecture, settings = FAMILIES[family]
    network = getattr(pytest.importorskip("transformers"), architecture)
    return network(network.config_class(**settings)).eval()


NAMES = ("masked", "branched", "tied", "irregular")


def example(name, rows=ROWS):
    """Return a model and its positional inputs."""
    torch.manual_seed(0)
    classes = dict(zip(NAMES, (Masked, Branched, Tied, Irregular), strict=True), gated=Gated)
    model = Logits(name) if name in FAMILIES else classes[name]()
    if name in ("vit", "resnet"):
        return model, (torch.randn(rows, 3, 32, 32),)
    if name in ("tied", *FAMILIES):
        return model, (torch.randint(50, (rows, 5)),)
    return model, tuple(torch.randn(rows, WIDTH) for _ in range(1 + (name == "masked")))


def whole_batch(name):
    """Return the inputs and the target of a training step."""
    model, inputs = example(name, ROWS * MICROBATCHES)
    return inputs, torch.randn_like(model(*inputs))


def loss_of(output, target):
    return (output - target).square().mean()
