"""The image networks of `models-v2` that no installed library supplies.

Each has the blocks and the wiring of the published architecture, with a variable depth and width.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 1000


def conv_norm(
    inputs: int,
    outputs: int,
    kernel: int | tuple[int, int] = 1,
    stride: int = 1,
    groups: int = 1,
    *,
    relu: bool = True,
) -> nn.Sequential:
    """Return a padded convolution with batch normalization and an optional ReLU."""
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = (height // 2, width // 2)
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU()] if relu else []))


def stage_depths(depth: int, stages: int) -> list[int]:
    """Divide blocks among stages as evenly as possible. Later stages get the remainder."""
    return [(depth + stage) // stages for stage in range(stages)]


def _head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)]


class Branches(nn.ModuleList):
    """Parallel branches whose outputs are concatenated."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


def squeezenet(depth: int, width: int) -> nn.Module:
    """SqueezeNet (Iandola et al. 2016), with `depth` fire modules."""
    layers: list[nn.Module] = [nn.Conv2d(3, width, 3, 2), nn.ReLU()]
    channels = width
    for stage, blocks in enumerate(stage_depths(depth, 3)):
        layers.append(nn.MaxPool2d(3, 2))
        expanded = width << stage
        for _ in range(blocks):
            expand = Branches(
                nn.Sequential(nn.Conv2d(expanded // 4, expanded, k, padding=k // 2), nn.ReLU())
                for k in (1, 3)
            )
            layers.append(nn.Sequential(nn.Conv2d(channels, expanded // 4, 1), nn.ReLU(), expand))
            channels = 2 * expanded
    classifier = [nn.Conv2d(channels, CLASSES, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *classifier)


def inception(depth: int, width: int) -> nn.Module:
    """Inception v3 (Szegedy et al. 2016), with `depth` modules of its first two types."""

    def chain(channels: int, branch: int, *kernels: int | tuple[int, int]) -> nn.Module:
        return nn.Sequential(
            conv_norm(channels, branch), *(conv_norm(branch, branch, k) for k in kernels)
        )

    layers: list[nn.Module] = [conv_norm(3, width, 3, 2), nn.MaxPool2d(3, 2)]
    layers.append(conv_norm(width, 3 * width, 3))
    channels = 3 * width
    for stage, blocks in enumerate(stage_depths(depth, 3)):
        layers.append(nn.MaxPool2d(3, 2))
        branch = width * (1, 3, 6)[stage]
        short, long = ([5], [3, 3]) if stage == 0 else ([(1, 7), (7, 1)], [(7, 1), (1, 7)] * 2)
        for _ in range(blocks):
            pooled = nn.Sequential(nn.AvgPool2d(3, 1, 1), conv_norm(channels, branch))
            chains = [chain(channels, branch, *kernels) for kernels in ([], short, long)]
            layers.append(Branches([*chains, pooled]))
            channels = 4 * branch
    return nn.Sequential(*layers, *_head(channels))


class DenseBlock(nn.ModuleList):
    """Layers that each read the outputs of all the earlier ones."""

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self:
            features.append(layer(torch.cat(features, dim=1)))
        return torch.cat(features, dim=1)


def densenet(depth: int, width: int) -> nn.Module:
    """DenseNet-BC (Huang et al. 2017), with `depth` layers and the growth rate `width`."""

    def preactivated(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        return [nn.BatchNorm2d(inputs), nn.ReLU(), conv]

    channels = 2 * width
    layers: list[nn.Module] = [conv_norm(3, channels, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for stage, count in enumerate(stage_depths(depth, 4)):
        if stage:
            layers += [*preactivated(channels, channels // 2, 1), nn.AvgPool2d(2)]
            channels //= 2
        layers.append(
            DenseBlock(
                nn.Sequential(
                    *preactivated(channels + width * index, 4 * width, 1),
                    *preactivated(4 * width, width, 3),
                )
                for index in range(count)
            )
        )
        channels += width * count
    return nn.Sequential(*layers, nn.BatchNorm2d(channels), nn.ReLU(), *_head(channels))


class ShuffleUnit(nn.Module):
    """A unit of ShuffleNet V2. One that changes the width also halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half, stride = outputs // 2, 1 if inputs == outputs else 2
        self.shortcut = None
        if stride == 2:
            depthwise = conv_norm(inputs, inputs, 3, 2, inputs, relu=False)
            self.shortcut = nn.Sequential(depthwise, conv_norm(inputs, half))
        self.branch = nn.Sequential(
            conv_norm(half if stride == 1 else inputs, half),
            conv_norm(half, half, 3, stride, half, relu=False),
            conv_norm(half, half),
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, dim=1) if self.shortcut is None else (self.shortcut(x), x)
        joined = torch.cat([kept, self.branch(changed)], dim=1)
        return torch.unflatten(joined, 1, (2, -1)).transpose(1, 2).flatten(1, 2)


def shufflenet(depth: int, width: int) -> nn.Module:
    """ShuffleNet V2 (Ma et al. 2018), with `depth` units."""
    layers: list[nn.Module] = [conv_norm(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)]
    channels = 24
    for stage, units in enumerate(stage_depths(depth, 3)):
        for _ in range(units):
            layers.append(ShuffleUnit(channels, width << stage))
            channels = width << stage
    return nn.Sequential(*layers, conv_norm(channels, 1024), *_head(1024))


# Each block of a cell adds two operations. An operation is a kind, a kernel size and the index of
# its input: 0 is the cell before the previous one, 1 the previous cell, and 2 the first block.
_NORMAL_CELL = (
    (("separable", 5, 1), ("separable", 3, 0)),
    (("separable", 5, 0), ("separable", 3, 0)),
    (("average", 3, 1), ("identity", 1, 0)),
    (("average", 3, 0), ("average", 3, 0)),
    (("separable", 3, 1), ("identity", 1, 1)),
)
_REDUCTION_CELL = (
    (("separable", 5, 1), ("separable", 7, 0)),
    (("maximum", 3, 1), ("separable", 7, 0)),
    (("average", 3, 1), ("separable", 5, 0)),
    (("identity", 1, 3), ("average", 3, 2)),
    (("separable", 3, 2), ("maximum", 3, 1)),
)


class NasCell(nn.Module):
    """A normal or reduction cell of NASNet-A."""

    def __init__(
        self, inputs: Sequence[int], width: int, *, reduces: bool, follows_reduction: bool
    ) -> None:
        super().__init__()
        self.blocks = _REDUCTION_CELL if reduces else _NORMAL_CELL
        self.outputs = [3, 4, 5, 6] if reduces else [0, 2, 3, 4, 5, 6]
        self.adapters = nn.ModuleList(
            nn.Sequential(nn.ReLU(), conv_norm(channels, width, 1, stride, relu=False))
            for channels, stride in zip(inputs, (1 + follows_reduction, 1), strict=True)
        )
        self.operations = nn.ModuleList(
            self._operation(kind, kernel, width, 2 if reduces and source < 2 else 1)
            for block in self.blocks
            for kind, kernel, source in block
        )

    @staticmethod
    def _operation(kind: str, kernel: int, width: int, stride: int) -> nn.Module:
        if kind == "identity":
            return nn.Identity()
        if kind != "separable":
            return (nn.AvgPool2d if kind == "average" else nn.MaxPool2d)(kernel, stride, 1)
        layers: list[nn.Module] = []
        for step in (stride, 1):
            depthwise = nn.Conv2d(width, width, kernel, step, kernel // 2, groups=width, bias=False)
            layers += [nn.ReLU(), depthwise, *conv_norm(width, width, relu=False)]
        return nn.Sequential(*layers)

    def forward(self, earlier: Tensor, previous: Tensor) -> Tensor:
        states = [self.adapters[0](earlier), self.adapters[1](previous)]
        operations = iter(self.operations)
        for block in self.blocks:
            left, right = (next(operations)(states[source]) for _, _, source in block)
            states.append(left + right)
        return torch.cat([states[index] for index in self.outputs], dim=1)


class NasNet(nn.Module):
    """NASNet-A (Zoph et al. 2018), with `depth` cells, of which up to two reduce the resolution."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, width, 3, 2), nn.MaxPool2d(5, 4, 2))
        self.cells = nn.ModuleList()
        reductions, channels = {depth // 3, 2 * depth // 3} - {0}, [width, width]
        for index in range(depth):
            reduces = index in reductions
            width <<= reduces
            cell = NasCell(
                channels, width, reduces=reduces, follows_reduction=index - 1 in reductions
            )
            self.cells.append(cell)
            channels = [channels[1], width * len(cell.outputs)]
        self.head = nn.Sequential(nn.ReLU(), *_head(channels[1]))

    def forward(self, images: Tensor) -> Tensor:
        earlier = previous = self.stem(images)
        for cell in self.cells:
            earlier, previous = previous, cell(earlier, previous)
        return self.head(previous)  # type: ignore[no-any-return]


class Residual(nn.Sequential):
    """Layers with a skip connection around them."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)  # type: ignore[no-any-return, no-untyped-call]


def _basic_block(width: int) -> nn.Module:
    convolutions = conv_norm(width, width, 3), conv_norm(width, width, 3, relu=False)
    return nn.Sequential(Residual(*convolutions), nn.ReLU())


class ExchangeModule(nn.Module):
    """A module of HRNet: residual blocks at each resolution, and then a fusion of every pair."""

    def __init__(self, widths: Sequence[int], blocks: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(_basic_block(width) for _ in range(blocks))) for width in widths
        )
        self.fusions = nn.ModuleList(
            self._resample(widths, source, target)
            for target in range(len(widths))
            for source in range(len(widths))
        )

    @staticmethod
    def _resample(widths: Sequence[int], source: int, target: int) -> nn.Module:
        inputs, outputs = widths[source], widths[target]
        if source == target:
            return nn.Identity()
        if source > target:
            upsample = nn.Upsample(scale_factor=2 ** (source - target))
            return nn.Sequential(conv_norm(inputs, outputs, relu=False), upsample)
        steps = [conv_norm(inputs, inputs, 3, 2) for _ in range(target - source - 1)]
        return nn.Sequential(*steps, conv_norm(inputs, outputs, 3, 2, relu=False))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        features = [branch(x) for branch, x in zip(self.branches, features, strict=True)]
        fusions, fused = iter(self.fusions), []
        for _ in features:
            first, *others = (next(fusions)(x) for x in features)
            fused.append(torch.relu(sum(others, first)))
        return fused


class HrNet(nn.Module):
    """HRNetV2 (Wang et al. 2020) for segmentation, with `depth` exchange modules."""

    def __init__(self, depth: int, width: int, blocks: int, classes: int = 19) -> None:
        super().__init__()
        widths = [width << level for level in range(min(depth + 1, 4))]
        self.stem = nn.Sequential(conv_norm(3, 64, 3, 2), conv_norm(64, width, 3, 2))
        self.transitions = nn.ModuleList(conv_norm(w, 2 * w, 3, 2) for w in widths[:-1])
        self.exchanges = nn.ModuleList(
            ExchangeModule(widths[: index + 2], blocks) for index in range(depth)
        )
        total = sum(widths)
        self.head = nn.Sequential(conv_norm(total, total), nn.Conv2d(total, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        features = [self.stem(images)]
        for index, exchange in enumerate(self.exchanges):
            if index < len(self.transitions):
                features.append(self.transitions[index](features[-1]))
            features = exchange(features)
        finest, *others = features
        resized = [functional.interpolate(x, finest.shape[2:]) for x in others]
        return self.head(torch.cat([finest, *resized], dim=1))  # type: ignore[no-any-return]


class RetinaNet(nn.Module):
    """RetinaNet (Lin et al. 2017): a feature pyramid with shared heads, on `depth` basic blocks."""

    def __init__(self, depth: int, width: int, anchors: int = 9, classes: int = 80) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))
        widths = [128, 256, 512]
        self.stages = nn.ModuleList(
            nn.Sequential(conv_norm(w // 2, w, 3, 2), *(_basic_block(w) for _ in range(blocks)))
            for w, blocks in zip(widths, stage_depths(depth, 3), strict=True)
        )
        self.lateral = nn.ModuleList(nn.Conv2d(w, width, 1) for w in widths)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in widths)
        self.coarser = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for _ in range(2))
        self.heads = nn.ModuleList(
            nn.Sequential(
                *(
                    nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
                    for _ in range(4)
                ),
                nn.Conv2d(width, anchors * outputs, 3, padding=1),
            )
            for outputs in (classes, 4)
        )

    def forward(self, images: Tensor) -> Tensor:
        x, levels = self.stem(images), []
        for stage, lateral in zip(self.stages, self.lateral, strict=True):
            x = stage(x)
            levels.append(lateral(x))
        for level in (1, 0):
            levels[level] = levels[level] + functional.interpolate(levels[level + 1], None, 2.0)
        levels = [smooth(x) for smooth, x in zip(self.smooth, levels, strict=True)]
        levels.append(self.coarser[0](levels[-1]))
        levels.append(self.coarser[1](torch.relu(levels[-1])))
        outputs = [torch.cat([head(x).flatten(2) for x in levels], dim=2) for head in self.heads]
        return torch.cat(outputs, dim=1)


class Apply(nn.Module):
    """A function without parameters, as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def mlp_mixer(depth: int, width: int, side: int) -> nn.Module:
    """MLP-Mixer (Tolstikhin et al. 2021), with patches of 16×16 pixels."""

    def mlp(size: int, hidden: int) -> list[nn.Module]:
        return [nn.Linear(size, hidden), nn.GELU(), nn.Linear(hidden, size)]

    patches, transpose = (side // 16) ** 2, Apply(lambda x: x.transpose(1, 2))
    layers: list[nn.Module] = [nn.Conv2d(3, width, 16, 16), nn.Flatten(2), transpose]
    for _ in range(depth):
        layers.append(
            Residual(nn.LayerNorm(width), transpose, *mlp(patches, width // 2), transpose)
        )
        layers.append(Residual(nn.LayerNorm(width), *mlp(width, 4 * width)))
    pool = Apply(lambda x: x.mean(dim=1))
    return nn.Sequential(*layers, nn.LayerNorm(width), pool, nn.Linear(width, CLASSES))
