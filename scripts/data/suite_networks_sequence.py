"""The text and speech networks of `models-v2` that no installed library supplies.

Each has the blocks and the wiring of the published architecture, with a variable depth and width.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class FeedForward(nn.Module):
    """A transformer's feed-forward layer, with either a ReLU or a SwiGLU activation."""

    def __init__(self, width: int, hidden: int, *, gated: bool) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False) if gated else None
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(x).relu() if self.gate is None else functional.silu(self.gate(x)) * self.up(x)
        return self.down(x)  # type: ignore[no-any-return]


class StaticMixture(nn.Module):
    """A mixture of experts with a fixed capacity, as in GShard (Lepikhin et al. 2021).

    Each expert processes the same number of tokens, so no shape depends on the data. Tokens beyond
    an expert's capacity are dropped, and unused slots have the weight zero.
    """

    def __init__(
        self, width: int, hidden: int, experts: int, top: int, *, gated: bool, shared: bool = False
    ) -> None:
        super().__init__()
        self.top = top
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(
            FeedForward(width, hidden, gated=gated) for _ in range(experts)
        )
        self.shared = FeedForward(width, 2 * hidden, gated=gated) if shared else None

    def forward(self, hidden_states: Tensor) -> Tensor:
        x, count = hidden_states.flatten(0, 1), len(self.experts)
        capacity = min(len(x), math.ceil(1.25 * self.top * len(x) / count))
        weights, chosen = self.router(x).softmax(dim=1).topk(self.top, dim=1)
        gates = x.new_zeros(len(x), count).scatter(1, chosen, weights)
        slot_weights, slot_tokens = gates.T.topk(capacity, dim=1)
        outputs = [
            expert(x.index_select(0, tokens))
            for expert, tokens in zip(self.experts, slot_tokens.unbind(), strict=True)
        ]
        weighted = torch.cat(outputs) * slot_weights.reshape(-1, 1)
        total = torch.zeros_like(x) if self.shared is None else self.shared(x)
        return total.index_add(0, slot_tokens.flatten(), weighted).view_as(hidden_states)


class DeepSpeech(nn.Module):
    """Deep Speech 2 (Amodei et al. 2016): two convolutions, then bidirectional GRU layers."""

    def __init__(self, layers: int, width: int, characters: int = 29) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, 32, (41, 11), (2, 2), (20, 5)),
            nn.BatchNorm2d(32),
            nn.Hardtanh(0, 20),
            nn.Conv2d(32, 32, (21, 11), (2, 1), (10, 5)),
            nn.BatchNorm2d(32),
            nn.Hardtanh(0, 20),
        )
        sizes = [32 * 41] + [width] * (layers - 1)
        self.forwards = nn.ModuleList(nn.GRUCell(size, width) for size in sizes)
        self.reverses = nn.ModuleList(nn.GRUCell(size, width) for size in sizes)
        self.head = nn.Linear(width, characters)

    def forward(self, spectrogram: Tensor) -> Tensor:
        frames = list(self.convolutions(spectrogram).flatten(1, 2).unbind(2))
        for first, second in zip(self.forwards, self.reverses, strict=True):
            pairs = zip(_unroll(first, frames), _unroll(second, frames[::-1])[::-1], strict=True)
            frames = [left + right for left, right in pairs]
        return self.head(torch.cat(frames))  # type: ignore[no-any-return]


def _unroll(cell: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    states: list[Tensor] = []
    for x in inputs:
        states.append(cell(x, states[-1] if states else None))
    return states


class TreeLstm(nn.Module):
    """The binary Tree-LSTM of Tai et al. 2015, on a batch of sentences with the same parse tree."""

    def __init__(self, width: int, words: int = 20_000, classes: int = 5) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, 300)
        self.leaf = nn.Linear(300, 2 * width)
        self.left = nn.Linear(width, 5 * width)
        self.right = nn.Linear(width, 5 * width, bias=False)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self._encode(self.embedding(tokens).unbind())[0])  # type: ignore[no-any-return]

    def _encode(self, words: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        if len(words) == 1:
            cell, gate = self.leaf(words[0]).chunk(2, dim=1)
            return gate.sigmoid() * cell.tanh(), cell
        middle = max(len(words) // 3, 1)  # English parse trees branch to the right.
        left, left_cell = self._encode(words[:middle])
        right, right_cell = self._encode(words[middle:])
        gates, update = (self.left(left) + self.right(right)).split(4 * left.shape[1], dim=1)
        write, keep_left, keep_right, read = gates.sigmoid().chunk(4, dim=1)
        cell = write * update.tanh() + keep_left * left_cell + keep_right * right_cell
        return read * cell.tanh(), cell


class WaveNet(nn.Module):
    """WaveNet (van den Oord et al. 2016), conditioned on a mel spectrogram at the sample rate."""

    def __init__(self, depth: int, width: int, levels: int = 256) -> None:
        super().__init__()
        self.embedding = nn.Embedding(levels, width)
        self.dilated = nn.ModuleList(
            nn.Conv1d(width, 2 * width, 2, dilation=2 ** (layer % 10)) for layer in range(depth)
        )
        self.conditioning = nn.ModuleList(nn.Conv1d(80, 2 * width, 1) for _ in range(depth))
        self.skips = nn.ModuleList(nn.Conv1d(width, 2 * width, 1) for _ in range(depth))
        self.residuals = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(depth - 1))
        self.head = nn.Sequential(
            nn.ReLU(), nn.Conv1d(2 * width, levels, 1), nn.ReLU(), nn.Conv1d(levels, levels, 1)
        )

    def forward(self, samples: Tensor, spectrogram: Tensor) -> Tensor:
        x, total = self.embedding(samples).transpose(1, 2), None
        for layer, dilated in enumerate(self.dilated):
            causal = functional.pad(x, (2 ** (layer % 10), 0))
            signal, gate = (dilated(causal) + self.conditioning[layer](spectrogram)).chunk(2, dim=1)
            gated = signal.tanh() * gate.sigmoid()
            skip = self.skips[layer](gated)
            total = skip if total is None else total + skip
            if layer < len(self.residuals):
                x = x + self.residuals[layer](gated)
        return self.head(total)  # type: ignore[no-any-return]


class ConvSeq2Seq(nn.Module):
    """The convolutional translator of Gehring et al. 2017, with attention in each decoder layer."""

    def __init__(self, depth: int, width: int, words: int = 40_000) -> None:
        super().__init__()
        self.words = nn.ModuleList(nn.Embedding(words, width) for _ in range(2))
        self.positions = nn.ModuleList(nn.Embedding(1024, width) for _ in range(2))
        self.encoder = nn.ModuleList(nn.Conv1d(width, 2 * width, 3, 1, 1) for _ in range(depth))
        self.decoder = nn.ModuleList(nn.Conv1d(width, 2 * width, 3) for _ in range(depth))
        self.queries = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.contexts = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.head = nn.Linear(width, words)

    def _embed(self, side: int, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.words[side](tokens) + self.positions[side](positions)  # type: ignore[no-any-return]

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        scale = math.sqrt(0.5)
        source, target = self._embed(0, source), self._embed(1, target)
        keys = source.mT
        for convolution in self.encoder:
            keys = (keys + functional.glu(convolution(keys), dim=1)) * scale
        values, x = (keys.mT + source) * scale, target
        layers = zip(self.decoder, self.queries, self.contexts, strict=True)
        for convolution, query, context in layers:
            hidden = functional.glu(convolution(functional.pad(x.mT, (2, 0))), dim=1).mT
            weights = (((query(hidden) + target) * scale) @ keys).softmax(dim=2)
            x = (x + (hidden + context(weights @ values)) * scale) * scale
        return self.head(x).flatten(0, 1)  # type: ignore[no-any-return]
