"""The recommenders of `models-v2`. Each predicts clicks from dense and categorical features."""

from itertools import pairwise

import torch
from torch import Tensor, nn

DENSE_FEATURES = 13
_TABLE_ROWS = (1_000_000, 40_000, 2_000, 300_000, 100, 10_000, 500)


def mlp(*sizes: int) -> nn.Sequential:
    """Return linear layers between these sizes, each with a ReLU."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in pairwise(sizes)))


class Tables(nn.ModuleList):
    """An embedding table for each categorical feature. Several ids of one feature are summed."""

    def __init__(self, count: int, width: int) -> None:
        rows = (_TABLE_ROWS[index % len(_TABLE_ROWS)] for index in range(count))
        super().__init__(nn.Embedding(each, width) for each in rows)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        rows = (table(ids) for table, ids in zip(self, features, strict=True))
        return [each.sum(dim=1) if each.ndim == 3 else each for each in rows]


class Dlrm(nn.Module):
    """DLRM (Naumov et al. 2019), with dot products between all pairs of features."""

    def __init__(self, tables: int, width: int) -> None:
        super().__init__()
        self.tables = Tables(tables, width)
        self.bottom = mlp(DENSE_FEATURES, 512, 256, width)
        self.pairs = nn.Buffer(torch.zeros(tables * (tables + 1) // 2, dtype=torch.int64))
        self.top = nn.Sequential(
            mlp(width + len(self.pairs), 1024, 1024, 512, 256), nn.Linear(256, 1)
        )

    def forward(self, dense: Tensor, categorical: list[Tensor]) -> Tensor:
        dense = self.bottom(dense)
        features = torch.stack([dense, *self.tables(categorical)], dim=1)
        products = (features @ features.mT).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([dense, products], dim=1))  # type: ignore[no-any-return]


class CrossLayer(nn.Module):
    """A cross layer of DCN V2 that mixes low-rank experts."""

    def __init__(self, size: int, experts: int, rank: int = 256) -> None:
        super().__init__()
        self.gate = nn.Linear(size, experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(
                nn.Linear(size, rank, bias=False),
                nn.Tanh(),
                nn.Linear(rank, rank, bias=False),
                nn.Tanh(),
                nn.Linear(rank, size),
            )
            for _ in range(experts)
        )

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        crossed = torch.stack([first * expert(x) for expert in self.experts], dim=2)
        return x + (crossed @ self.gate(x).softmax(dim=1).unsqueeze(2)).squeeze(2)  # type: ignore[no-any-return]


class DeepCross(nn.Module):
    """DCN V2 (Wang et al. 2021), with the cross network beside the deep network."""

    def __init__(self, depth: int, tables: int, width: int, experts: int) -> None:
        super().__init__()
        size = DENSE_FEATURES + tables * width
        self.tables = Tables(tables, width)
        self.cross = nn.ModuleList(CrossLayer(size, experts) for _ in range(depth))
        self.deep = mlp(size, *[1024] * (depth + 1))
        self.head = nn.Linear(size + 1024, 1)

    def forward(self, dense: Tensor, categorical: list[Tensor]) -> Tensor:
        x = first = torch.cat([dense, *self.tables(categorical)], dim=1)
        for layer in self.cross:
            x = layer(first, x)
        return self.head(torch.cat([x, self.deep(first)], dim=1))  # type: ignore[no-any-return]


class XDeepFm(nn.Module):
    """xDeepFM (Lian et al. 2018): a linear model, a compressed interaction network and an MLP."""

    def __init__(self, tables: int, width: int, layers: int, maps: int = 100) -> None:
        super().__init__()
        self.tables, self.linear = Tables(tables, width), Tables(tables, 1)
        self.compressions = nn.ModuleList(
            nn.Conv1d(tables * size, maps, 1) for size in [tables] + [maps] * (layers - 1)
        )
        self.deep = mlp(DENSE_FEATURES + tables * width, *[400] * layers)
        self.head = nn.Linear(layers * maps + 400, 1)

    def forward(self, dense: Tensor, categorical: list[Tensor]) -> Tensor:
        x = first = torch.stack(self.tables(categorical), dim=1)
        pooled = []
        for compression in self.compressions:
            x = compression((x.unsqueeze(2) * first.unsqueeze(1)).flatten(1, 2))
            pooled.append(x.sum(dim=2))
        deep = self.deep(torch.cat([dense, first.flatten(1)], dim=1))
        linear = torch.cat(self.linear(categorical), dim=1).sum(dim=1, keepdim=True)
        return linear + self.head(torch.cat([*pooled, deep], dim=1))  # type: ignore[no-any-return]


class ExtractionLayer(nn.Module):
    """A layer of PLE. Each task gates its own experts and the shared ones, which come last."""

    def __init__(self, size: int, width: int, tasks: int, experts: int, *, is_last: bool) -> None:
        super().__init__()
        self.groups = nn.ModuleList(
            nn.ModuleList(mlp(size, 2 * width, width) for _ in range(experts))
            for _ in range(tasks + 1)
        )
        choices = [2 * experts] * tasks + ([] if is_last else [(tasks + 1) * experts])
        self.gates = nn.ModuleList(nn.Linear(size, count, bias=False) for count in choices)

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        *own, shared = (
            [expert(x) for expert in group.children()]
            for group, x in zip(self.groups, inputs, strict=True)
        )
        visible = [*own, [output for outputs in own for output in outputs]]
        return [
            (torch.stack(outputs + shared, dim=2) @ gate(x).softmax(dim=1).unsqueeze(2)).squeeze(2)
            for gate, outputs, x in zip(self.gates, visible, inputs, strict=False)
        ]


class LayeredExtraction(nn.Module):
    """Progressive layered extraction (Tang et al. 2020), a multi-gate mixture of dense experts."""

    def __init__(self, depth: int, tables: int, width: int, tasks: int, experts: int) -> None:
        super().__init__()
        self.tables = Tables(tables, 32)
        sizes = [DENSE_FEATURES + 32 * tables] + [width] * (depth - 1)
        self.layers = nn.ModuleList(
            ExtractionLayer(size, width, tasks, experts, is_last=index == depth - 1)
            for index, size in enumerate(sizes)
        )
        self.towers = nn.ModuleList(
            nn.Sequential(mlp(width, width // 2), nn.Linear(width // 2, 1)) for _ in range(tasks)
        )

    def forward(self, dense: Tensor, categorical: list[Tensor]) -> Tensor:
        states = [torch.cat([dense, *self.tables(categorical)], dim=1)] * (len(self.towers) + 1)
        for layer in self.layers:
            states = layer(states)
        return torch.cat([tower(x) for tower, x in zip(self.towers, states, strict=True)], dim=1)
