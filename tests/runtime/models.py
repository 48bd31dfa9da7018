"""Small models for the tests of `compile_torch`, and a comparison with eager PyTorch."""

import copy
from itertools import accumulate

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from regal_env import Roofline, compile_torch


class Transformer(nn.Module):
    """A language model with dropout, attention and tied weights, which returns loss and logits."""

    def __init__(self, layers=2, width=16, words=50):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 2, 4 * width, activation="gelu", batch_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        logits = self.head(hidden)
        return {"loss": F.cross_entropy(logits.flatten(0, 1), tokens.flatten()), "logits": logits}

    def example(self, batch=4):
        return (torch.randint(self.embedding.num_embeddings, (batch, 24)),)


class ResNet(nn.Module):
    """Convolutions with batch normalization, in-place activations and in-place residual sums."""

    def __init__(self, blocks=3, width=4):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
                nn.Conv2d(width, width, 1, bias=False),
                nn.BatchNorm2d(width),
            )
            for _ in range(blocks)
        )

    def forward(self, images):
        hidden = self.stem(images)
        for block in self.blocks:
            update = block(hidden)
            update += hidden
            hidden = update.relu_()
        return F.max_pool2d(hidden, 2).mean((2, 3))

    def example(self, batch=4):
        return (torch.randn(batch, 3, 16, 16),)


class Mlp(nn.Sequential):
    def __init__(self, layers=8, width=16):
        super().__init__(*(m for _ in range(layers) for m in (nn.Linear(width, width), nn.GELU())))

    def example(self, batch=256):
        return (torch.randn(batch, self[0].in_features),)


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * (ctx.saved_tensors[0].abs() < 1)


class Stateful(nn.Module):
    """Reads buffers before and after updating them, and overwrites tensors that others read."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.shared_norm = nn.BatchNorm1d(6)
        self.offset = nn.Parameter(torch.randn(5, 6))
        self.register_buffer("average", torch.ones(6))
        self.scale = torch.tensor(0.5)

    def forward(self, x):
        hidden = self.first(x + self.average) + self.offset
        before = hidden + 1
        hidden[:, ::2] *= 3
        hidden[0] = torch.tensor([1.0, 2, 3, 4, 5, 6])
        with torch.no_grad():
            self.average.lerp_(hidden.mean(0), 0.5)
        hidden = self.shared_norm(hidden + self.average) + self.shared_norm(before.sin())
        hidden = _StraightThrough.apply(hidden) * self.scale + torch.randn_like(hidden)
        torch.rand(3)  # Unused, but it moves the generator.
        hidden = F.dropout(self.second(hidden), 0.3) + torch.zeros_like(hidden)
        return hidden.t(), hidden[:, 0].cos(), hidden.argmax(1)

    def example(self):
        return (torch.randn(5, 6, requires_grad=True),)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 5, batch_first=True), nn.GRU(5, 3, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]

    def example(self):
        return (torch.randn(2, 3, 4),)


class Function(nn.Module):
    """A linear layer of width 4, followed by `function(module, hidden, *others)`."""

    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 4), function

    def forward(self, x, *others, **keywords):
        return self.function(self, self.linear(x), *others, **keywords)


def build(kind, **sizes):
    torch.manual_seed(0)
    model = kind(**sizes)
    return model, model.example()


def fit(model, args, kwargs=None, **options):
    """Compile for training, with estimated costs and a heuristic, for a repeatable plan."""
    defaults = {"backward": True, "costs": Roofline(), "budget": 20}
    if options.get("memory_limit"):
        defaults["agent"] = "greedy-eviction"
    return compile_torch(model, args, kwargs, **defaults | options)


def loss_of(returned):
    """The model's own loss, or a sum in which the outputs' elements have different weights."""
    if isinstance(returned, dict):
        return returned["loss"]
    outputs = [each for each in tree_leaves(returned) if each.requires_grad]
    return sum((each * torch.arange(each.numel()).view(each.shape).cos()).sum() for each in outputs)


def step_results(model, args, seed=1):
    """Everything that a training step computes or changes, including the generator's state."""
    args = [copy.deepcopy(each) for each in args]
    torch.manual_seed(seed)
    returned = model(*args)
    loss_of(returned).backward()
    return {
        "outputs": returned,
        "gradients": {name: each.grad for name, each in model.named_parameters()},
        "input gradients": [each.grad for each in args],
        "buffers": dict(model.named_buffers()),
        "generator": torch.get_rng_state(),
    }


def assert_same_step(fitted, args, *, accumulate=False):
    """Compare a step with that of an eager copy of the model, bit for bit."""
    eager = copy.deepcopy(fitted.module)
    for ours, theirs in zip(fitted.parameters(), eager.parameters(), strict=True):
        ours.grad = torch.randn_like(ours) if accumulate else None
        theirs.grad = ours.grad.clone() if accumulate else None
    torch.testing.assert_close(
        step_results(fitted, args), step_results(eager, args), rtol=0, atol=0
    )


def profiled_peak(step):
    """The most bytes that `step` has allocated at once, according to `torch.profiler`."""
    with torch.profiler.profile(profile_memory=True) as profiler:
        step()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())))


def resident_bytes(model, args):
    return sum(each.nbytes for each in (*model.parameters(), *model.buffers(), *args))
