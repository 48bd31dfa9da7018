"""The networks of `models-v1` that no library supplies. `models-v2` varies the recurrent ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

State = tuple[Tensor, Tensor]


class UNet(nn.Module):
    """U-Net (Ronneberger et al. 2015), with padded convolutions."""

    def __init__(self) -> None:
        super().__init__()
        widths = [64, 128, 256, 512, 1024]
        self.down = nn.ModuleList(map(self._block, [3, *widths], widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(w, w // 2, 2, 2) for w in widths[:0:-1])
        self.merge = nn.ModuleList(self._block(w, w // 2) for w in widths[:0:-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _block(inputs: int, outputs: int) -> nn.Module:
        first, second = (nn.Conv2d(width, outputs, 3, padding=1) for width in (inputs, outputs))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else images))
        features = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([skips.pop(), up(features)], dim=1))
        return functional.cross_entropy(self.head(features), labels)


class LstmStack(nn.Module):
    """One time step of a multi-layer LSTM. When unrolled, different layers can run in parallel."""

    def __init__(self, inputs: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        sizes = [inputs] + [width] * (layers - 1)
        self.layers = nn.ModuleList(nn.LSTMCell(size, width) for size in sizes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, states: list[State | None]) -> tuple[Tensor, list[State]]:
        new_states = []
        for layer, state in zip(self.layers, states, strict=True):
            new_states.append(layer(self.dropout(x), state))
            x = new_states[-1][0]
        return x, new_states


class LanguageModel(nn.Module):
    """The large LSTM language model of Zaremba et al. 2014."""

    def __init__(
        self, words: int = 10_000, width: int = 1500, layers: int = 2, dropout: float = 0.65
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.lstm = LstmStack(width, width, layers, dropout)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, words)

    def forward(self, tokens: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the loss if labels are given, and otherwise the logits."""
        states, outputs = [None] * len(self.lstm.layers), []
        for embedded in self.embedding(tokens).unbind():
            output, states = self.lstm(embedded, states)
            outputs.append(output)
        logits: Tensor = self.head(self.dropout(torch.cat(outputs)))
        return logits if labels is None else functional.cross_entropy(logits, labels.flatten())


class Seq2Seq(nn.Module):
    """The translator of Luong et al. 2015, with global dot-product attention and input feeding."""

    def __init__(
        self, words: int = 50_000, width: int = 1000, layers: int = 4, dropout: float = 0.2
    ) -> None:
        super().__init__()
        self.source_embedding = nn.Embedding(words, width)
        self.encoder = LstmStack(width, width, layers, dropout)
        self.target_embedding = nn.Embedding(words, width)
        self.decoder = LstmStack(2 * width, width, layers, dropout)
        self.attention = nn.Linear(2 * width, width, bias=False)
        self.head = nn.Linear(width, words, bias=False)

    def forward(self, source: Tensor, target: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the loss if labels are given, and otherwise each step's most likely word."""
        states, encoded = [None] * len(self.encoder.layers), []
        for embedded in self.source_embedding(source).unbind():
            output, states = self.encoder(embedded, states)
            encoded.append(output)
        memory = torch.stack(encoded, dim=1)
        attended, results = torch.zeros_like(encoded[0]), []
        for step, embedded in enumerate(self.target_embedding(target).unbind()):
            output, states = self.decoder(torch.cat([embedded, attended], dim=1), states)
            weights = torch.softmax(memory @ output.unsqueeze(2), dim=1)
            context = (weights.transpose(1, 2) @ memory).squeeze(1)
            attended = torch.tanh(self.attention(torch.cat([context, output], dim=1)))
            logits = self.head(attended)
            if labels is None:
                results.append(logits.argmax(dim=1))
            else:
                results.append(functional.cross_entropy(logits, labels[step]))
        return torch.stack(results) if labels is None else torch.stack(results).mean()
