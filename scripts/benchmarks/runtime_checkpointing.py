"""Compare `compile_torch` with per-layer checkpointing and with `torch.compile`'s memory budget.

For each architecture, every layer is wrapped in `torch.utils.checkpoint`, and the real peak of that
step becomes our memory limit. All variants are timed interleaved, and extra time is relative to
eager PyTorch. The target is at most half of checkpointing's extra time, in geometric mean.

`torch.compile` uses the backend `aot_eager` by default. That applies `activation_memory_budget`
with the same partitioner as Inductor, but runs eager's kernels, as the other variants do. Pass
`--backend inductor` to include its fused kernels, which takes minutes per model on a CPU.

    python scripts/benchmarks/runtime_checkpointing.py [--plot docs/recomputation.png]
"""

import copy
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch._functorch.config
from interleaved_timing import Workload, time_interleaved
from matplotlib.figure import Figure
from runtime_models import (
    Inputs,
    argument_parser,
    examples,
    median_ratio,
    mib,
    peak_memory,
    training_step,
    warm_up,
)
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.resnet.modeling_resnet import ResNetBottleNeckLayer

from regal_env import InputError, compile_torch

TARGET = 0.5
# A geometric mean needs positive numbers, and timings don't resolve less than this anyway.
MIN_EXTRA_TIME = 0.01
EAGER, CHECKPOINT, OURS = "eager", "torch.utils.checkpoint", "compile_torch"
BUDGET = "activation_memory_budget"
STYLES = {
    OURS: {"color": "#0072b2", "marker": "o"},
    BUDGET: {"color": "#009e73", "marker": "^"},
    CHECKPOINT: {"color": "#d55e00", "marker": "s", "linestyle": ""},
    EAGER: {"color": "black", "marker": "*", "linestyle": ""},
}


class Point(NamedTuple):
    """One variant's peak in bytes, and its time as a multiple of eager's."""

    method: str
    setting: str
    peak: int
    time: float


def checkpointed(model: Any) -> Any:
    """Return a copy of a model in which each layer is recomputed during the backward pass."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer | ResNetBottleNeckLayer):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    return model


def budgeted_step(model: Any, inputs: Inputs, budget: float, backend: str) -> Workload:
    """Return the step of a model that `torch.compile` has partitioned for a budget."""
    # Compiled code is cached by backend, so each budget gets a backend object of its own.
    compiler = partial(torch._dynamo.lookup_backend(backend))
    compiled = training_step(torch.compile(model, backend=compiler, dynamic=False), inputs)

    def step() -> float:
        with torch._functorch.config.patch(activation_memory_budget=budget):
            return compiled()

    return step


def compare(model: Any, inputs: Inputs, options: Any) -> list[Point]:
    """Measure all variants of a model. Our first is at the peak of checkpointing."""
    steps = {
        (EAGER, ""): training_step(model, inputs),
        (CHECKPOINT, ""): training_step(checkpointed(model), inputs),
    }
    peaks = {key: peak_memory(model, inputs, step) for key, step in steps.items()}
    lowest, highest = peaks[CHECKPOINT, ""], peaks[EAGER, ""]
    fitted = compile_torch(
        model,
        kwargs=inputs,
        backward=True,
        memory_limit=lowest,
        keep_outputs=False,
        agent=options.agent,
    )
    steps[OURS, mib(lowest)] = training_step(fitted, inputs)
    for limit in (int(0.85 * lowest), (lowest + highest) // 2):
        try:
            steps[OURS, mib(limit)] = training_step(fitted.replan(memory_limit=limit), inputs)
        except InputError as error:
            print(f"No plan at {mib(limit)}: {error}", file=sys.stderr)
    torch.compiler.reset()
    for budget in options.budgets:
        steps[BUDGET, f"{budget:g}"] = budgeted_step(model, inputs, budget, options.backend)
    peaks |= {k: peak_memory(model, inputs, step) for k, step in steps.items() if k not in peaks}
    seconds = time_interleaved({str(key): step for key, step in steps.items()}, options.rounds)
    eager = seconds[str((EAGER, ""))]
    return [Point(*key, peaks[key], median_ratio(seconds[str(key)], eager)) for key in steps]


def save_plot(results: dict[str, list[Point]], path: Path) -> None:
    columns = min(3, len(results))
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(max(8, 3.6 * columns), 2.8 * rows + 0.5), layout="constrained")
    for index, (name, points) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        for method, style in STYLES.items():
            chosen = sorted((p.peak / 2**20, p.time) for p in points if p.method == method)
            if chosen:
                axes.plot(*zip(*chosen, strict=True), label=method, **style)  # type: ignore[arg-type]
        axes.set(title=name, xlabel="Peak memory (MiB)", ylabel="Step time / eager", xlim=(0, None))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--budgets", type=float, nargs="*", default=[0.3, 0.6])
    parser.add_argument("--backend", default="aot_eager", help="torch.compile's backend")
    parser.add_argument("--plot", type=Path, help="an image of time against peak memory to write")
    options = parser.parse_args()
    warm_up(options)
    results, ratios, fits = {}, [], True
    print(
        "| Model | Eager's peak | Checkpointing: peak, extra time | Ours: peak, extra time "
        f"| {BUDGET}: peak, extra time |\n|---|--:|--:|--:|---|"
    )
    for name, model, inputs in examples(options):
        eager, baseline, ours, *others = results[name] = compare(model, inputs, options)
        cells = {p: f"{mib(p.peak)}, {p.time - 1:+.1%}" for p in results[name]}
        budgets = "; ".join(f"{p.setting}: {cells[p]}" for p in others if p.method == BUDGET)
        print(f"| {name} | {mib(eager.peak)} | {cells[baseline]} | {cells[ours]} | {budgets} |")
        ratios.append(max(ours.time - 1, MIN_EXTRA_TIME) / max(baseline.time - 1, MIN_EXTRA_TIME))
        fits &= ours.peak <= baseline.peak
    ratio = statistics.geometric_mean(ratios)
    print(
        f"\nOur extra time over checkpointing's, in geometric mean: {ratio:.2f} (target {TARGET})"
    )
    print(f"Our peak is at most checkpointing's for every model: {'yes' if fits else 'no'}")
    if options.plot:
        save_plot(results, options.plot)
    return int(ratio > TARGET or not fits)


if __name__ == "__main__":
    sys.exit(main())
