"""Small models with the structures that make splitting hard, each with its example inputs."""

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


class Logits(nn.Module):
    """A Llama from transformers that takes positional inputs and returns one tensor."""

    def __init__(self):
        super().__init__()
        self.llama = tiny_llama()

    def forward(self, tokens):
        return self.llama(tokens, use_cache=False).logits


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 50}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, num_attention_heads=2, **sizes))


NAMES = ("masked", "branched", "tied", "irregular")


def example(name, rows=ROWS):
    """Return a model and its positional inputs."""
    torch.manual_seed(0)
    classes = dict(zip(NAMES, (Masked, Branched, Tied, Irregular), strict=True), llama=Logits)
    model = classes[name]()
    if name in ("tied", "llama"):
        return model, (torch.randint(50, (rows, 5)),)
    return model, tuple(torch.randn(rows, WIDTH) for _ in range(1 + (name == "masked")))


def whole_batch(name):
    """Return the inputs and the target of a training step."""
    model, inputs = example(name, ROWS * MICROBATCHES)
    return inputs, torch.randn_like(model(*inputs))


def loss_of(output, target):
    return (output - target).square().mean()
