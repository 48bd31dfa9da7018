"""Import the networks of the suite `models-v2` into a folder, with an index.json.

The bundled suite is frozen. With the library versions that its index.json records, this script
writes the same graphs. It resumes after an interruption, from the graphs that are in the folder.

This needs the extras `onnx` and `torch`, and `pip install transformers diffusers`. It downloads
nothing: the networks are built from their configurations on the meta device.

    python scripts/data/make_models_v2_suite.py my-models
    python scripts/data/make_models_v2_suite.py my-models --compare
"""

import argparse
import hashlib
import json
import random
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from make_models_suite import ROOFLINE
from scipy.optimize import linear_sum_assignment
from suite_families import FAMILIES, Family, Network
from suite_tracing import trace

from regal_env import EstimateWarning, Graph, InputError, from_torch
from regal_env.graph.suites import packed

MIN_OPS, MAX_OPS = 100, 5_000
GRAPHS_PER_MODE = {"validation": 2, "test": 2, "train": 5}
"""The number of inference graphs, and of training graphs, that each family of a split has."""
SHAPE_SETTINGS = ("width", "batch", "length", "side")
"""The settings that change the tensors' sizes, but hardly change the number of ops."""


@dataclass(frozen=True)
class Variant:
    """One graph of a family, with every setting but the scale."""

    family: Family
    training: bool
    number: int
    settings: dict[str, int]

    @property
    def name(self) -> str:
        return f"{self.family.name}-{self.number}-{'train' if self.training else 'infer'}"

    def network(self, scale: int) -> Network:
        with torch.device("meta"):
            settings = {self.family.scale: scale} | self.settings
            model, inputs = self.family.build(training=self.training, **settings)
        return model.train(self.training), inputs

    def graph(self, scale: int) -> tuple[Graph, torch.nn.Module]:
        model, inputs = self.network(scale)
        with warnings.catch_warnings():
            warnings.simplefilter("error", EstimateWarning)
            return trace(model, inputs, training=self.training, roofline=ROOFLINE), model


def variants(family: Family, training: bool) -> Iterator[Variant]:
    """Draw a family's settings. Each setting takes all of its values before it repeats one."""
    rng, count = random.Random(f"{family.name} {training}"), GRAPHS_PER_MODE[family.split]
    values = {
        name: sorted(choices, key=lambda _: rng.random()) * count
        for name, choices in family.choices.items()
    }
    if training and "cache" in values:
        values["cache"] = [0] * count
    for number in range(count):
        yield Variant(family, training, number, {name: values[name][number] for name in values})


class OpCounts:
    """Estimates of a variant's op count at each scale. The measurements are cached in a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._counts: dict[str, int] = json.loads(path.read_text()) if path.exists() else {}

    def estimates(self, variant: Variant) -> dict[int, float]:
        """Extrapolate from two small scales, skipping the smallest, which may lack some blocks."""
        scales = variant.family.scales
        first, second = scales[1], scales[min(3, len(scales) - 1)]
        low, high = self._count(variant, first), self._count(variant, second)
        slope = (high - low) / (second - first)
        return {scale: max(low + slope * (scale - first), 1.0) for scale in scales}

    def _count(self, variant: Variant, scale: int) -> int:
        structure = {k: v for k, v in variant.settings.items() if k not in SHAPE_SETTINGS}
        key = f"{variant.family.name} {variant.training} {scale} {structure}"
        if key not in self._counts:
            self._counts[key] = len(variant.graph(scale)[0].ops)
            self._path.write_text(json.dumps(self._counts))
        return self._counts[key]


def choose_scales(split: str, training: bool, counts: OpCounts) -> list[tuple[Variant, int]]:
    """Match the variants to op counts that are evenly spaced on a logarithmic axis.

    The matching minimises the distance of each variant's nearest possible size from its target. A
    second, smaller term spreads each family's variants over the family's range of sizes.
    """
    drawn = [v for each in FAMILIES if each.split == split for v in variants(each, training)]
    targets = np.log(np.geomspace(MIN_OPS, MAX_OPS, len(drawn)))
    costs, nearest = [], []
    for variant in drawn:
        sizes = np.log(list(counts.estimates(variant).values()))
        distances = np.abs(sizes[:, None] - targets)
        low, high = np.clip(sizes[[0, -1]], targets[0], targets[-1])
        preferred = low + (high - low) * (variant.number + 0.5) / GRAPHS_PER_MODE[split]
        costs.append(4 * distances.min(axis=0) ** 2 + (targets - preferred) ** 2)
        nearest.append(distances.argmin(axis=0))
    matches = zip(drawn, nearest, linear_sum_assignment(np.round(costs, 9))[1], strict=True)
    chosen: list[tuple[Variant, int]] = []
    for variant, best, target in matches:
        taken = [
            scale
            for other, scale in chosen
            if (other.family, other.settings) == (variant.family, variant.settings)
        ]
        wanted = variant.family.scales[best[target]]
        free = [
            (abs(scale - wanted), scale) for scale in variant.family.scales if scale not in taken
        ]
        chosen.append((variant, min(free)[1]))
    return chosen


def import_variant(variant: Variant, scale: int) -> tuple[bytes, dict[str, Any]]:
    """Return a variant's file and index entry, at a scale that gives an allowed number of ops."""
    scales = variant.family.scales
    graph, model = variant.graph(scale)
    while not MIN_OPS <= len(graph.ops) <= MAX_OPS:
        if len(graph.ops) < MIN_OPS:
            scale = scales[scales.index(scale) + 1]
        else:
            scale = max(each for each in scales if each <= scale * MAX_OPS / len(graph.ops))
        graph, model = variant.graph(scale)
    check_graph(variant, graph, model)
    data = packed.pack(graph)
    return data, {
        "name": variant.name,
        "family": variant.family.name,
        "kind": variant.family.kind,
        "mode": "training" if variant.training else "inference",
        "about": variant.family.about,
        "settings": {variant.family.scale: scale} | variant.settings,
        "ops": len(graph.ops),
        "tensors": len(graph.tensors),
        "edges": graph.num_edges,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "weight_bytes": int(graph.arrays.persistent.sum()),
        "total_cost": int(graph.arrays.cost.sum()),
        "digest": graph.digest,
        "sha256": hashlib.sha256(data).hexdigest(),
    }


def check_graph(variant: Variant, graph: Graph, model: torch.nn.Module) -> None:
    """Stop if the weights differ from the model's, or if the backward pass is implausible."""
    parameters = sum(parameter.nbytes for parameter in model.parameters())
    buffers = sum(buffer.nbytes for buffer in model.buffers())
    weights = int(graph.arrays.persistent.sum())
    if not parameters <= weights <= parameters + buffers:
        raise SystemExit(f"{variant.name} has {weights} bytes of weights, not {parameters}")
    cost = graph.arrays.cost[:, 0]
    ratio = cost[graph.is_backward].sum() / cost[~graph.is_backward].sum()
    # A backward pass has twice the FLOPs. Summing the gradients of shared weights adds traffic.
    # In Mamba's unrolled scan, each step's gradient is also written into zeros for all the steps.
    highest = 8 if variant.family.name == "mamba" else 5
    if not (1 <= ratio <= highest if variant.training else ratio == 0):
        raise SystemExit(f"{variant.name}'s backward pass costs {ratio:.2f} times its forward pass")


def write_split(folder: Path, split: str) -> list[dict[str, Any]]:
    """Write the graphs of a split that are still missing, and return the entries of all."""
    progress = folder / "progress"
    for each in (folder / split, progress):
        each.mkdir(parents=True, exist_ok=True)
    counts, entries = OpCounts(progress / "op-counts.json"), []
    for training in (False, True):
        for variant, scale in choose_scales(split, training, counts):
            record = progress / f"{variant.name}.json"
            if not record.exists():
                data, entry = import_variant(variant, scale)
                (folder / split / f"{variant.name}.npz").write_bytes(data)
                record.write_text(json.dumps(entry))
                print(
                    f"{split}/{variant.name}: {entry['ops']} ops, {entry['settings']}", flush=True
                )
            entries.append(json.loads(record.read_text()))
    return sorted(entries, key=lambda entry: entry["name"])


def write_index(folder: Path, splits: dict[str, list[dict[str, Any]]]) -> None:
    """Write index.json, with one line for each graph."""
    entries = [entry for listed in splits.values() for entry in listed]
    if len({entry["digest"] for entry in entries}) < len(entries):
        raise SystemExit("two graphs have the same digest")
    made_with = {each.__name__: each.__version__ for each in (diffusers, torch, transformers)}
    head = {"format": packed.FORMAT_VERSION, "roofline": asdict(ROOFLINE), "made_with": made_with}
    lists = ",\n".join(
        f'"{split}": [\n' + ",\n".join(map(json.dumps, listed)) + "\n]"
        for split, listed in splits.items()
    )
    text = f'{json.dumps(head)[:-1]}, "splits": {{\n{lists}\n}}}}\n'
    (folder / "index.json").write_text(text, "utf-8")


def compare_with_from_torch(family: Family) -> None:
    """Print how a family's smallest graphs differ from those that `from_torch` imports."""
    for training in (False, True):
        variant, scale = next(variants(family, training)), family.scales[0]
        graph, (model, inputs) = variant.graph(scale)[0], variant.network(scale)
        try:
            exported = from_torch(model, kwargs=inputs, backward=training, costs=ROOFLINE)
        except InputError as error:
            print(f"{variant.name}: {error!s:.150}", flush=True)
            continue
        ops, cost = len(exported.ops), exported.arrays.cost.sum() / graph.arrays.cost.sum() - 1
        difference = f"{ops} ops instead of {len(graph.ops)}, total cost {cost:+.3%}"
        is_same = exported.digest == graph.digest
        print(f"{variant.name}: {'the same digest' if is_same else difference}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--compare", action="store_true", help="only compare small graphs with from_torch's"
    )
    arguments = parser.parse_args()
    if arguments.compare:
        for family in FAMILIES:
            compare_with_from_torch(family)
        return
    folder = arguments.folder
    if (folder / "index.json").exists():
        parser.error(f"{folder} already contains a suite, and a published suite never changes")
    write_index(folder, {split: write_split(folder, split) for split in GRAPHS_PER_MODE})


if __name__ == "__main__":
    main()
