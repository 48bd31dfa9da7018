"""Check that the simulator ranks plans as real execution does, and that two devices beat one.

The model has four independent branches. It is compiled for one device and for two, each with one
intra-op thread, and its ops are timed once for each. The other plans reuse those costs: several
memory limits on one device, and on two devices every way to divide the branches, and some random
placements. All are timed interleaved. The target is a rank correlation of 0.9.

    python scripts/benchmarks/runtime_devices.py [--device cuda --rows 65536]

With `--device cuda`, the plans for two devices are included only if there are two GPUs.
"""

import sys
from collections.abc import Callable, Collection
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch
from interleaved_timing import Workload, duration, time_interleaved
from runtime_models import argument_parser, median_ratio, warm_up
from scipy.stats import spearmanr

from regal_env import GraphProblem, Plan, compile_torch
from regal_env.runtime.devices import synchronize

TARGET = 0.9
WIDTH = 256
DEPTHS = (2, 4, 6, 8)


class Branched(torch.nn.Module):
    """Four perceptrons of different depths that read the same input, and a loss on their sum."""

    def __init__(self) -> None:
        super().__init__()
        self.branches = torch.nn.ModuleList(
            torch.nn.Sequential(
                *(m for _ in range(depth) for m in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()))
            )
            for depth in DEPTHS
        )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return (
            torch.stack([branch(batch).mean(0) for branch in self.branches]).sum(0).square().sum()
        )


def training_step(model: torch.nn.Module, batch: torch.Tensor) -> Workload:
    def step() -> float:
        model(batch).backward()
        model.zero_grad()
        synchronize(batch.device)
        return 1

    return step


def placed(problem: GraphProblem, device_of: Callable[[str], int]) -> Plan:
    """Return a list schedule in which each free op is on the device that its name is mapped to."""
    tables = problem.tables
    chosen = np.array([device_of(op.name) for op in problem.graph.ops])[tables.leader]
    pins = enumerate(np.where(tables.pinned < 0, chosen, tables.pinned).tolist())
    return GraphProblem(problem.graph, hardware=problem.hardware, pins=dict(pins)).greedy_plan()


def device_of_branch(moved: Collection[int], name: str) -> int:
    return int(name.startswith(tuple(f"branches.{branch}." for branch in moved)))


def main() -> int:
    parser = argument_parser(__doc__, models=False)
    parser.add_argument("--rows", type=int, default=1024, help="the batch size")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warm_up(options)
    model = Branched().to(options.device)
    batch = torch.randn(options.rows, WIDTH, device=options.device)
    settings: dict[str, Any] = {"backward": True, "agent": options.agent, "max_seconds": 1}
    one = compile_torch(model, batch, **settings)
    modules = {"one device": one}
    has_two = options.device.type == "cpu" or torch.cuda.device_count() > 1
    if has_two:
        modules["two devices"] = two = compile_torch(model, batch, devices=2, **settings)
        for count in range(len(DEPTHS)):
            for moved in combinations(range(1, len(DEPTHS)), count):
                plan = placed(two.problem, partial(device_of_branch, moved))
                modules[f"two devices, branches {list(moved)} on the second"] = two.replan(
                    plan=plan
                )
        rng = np.random.default_rng(0)
        for share in (0.05, 0.1, 0.2, 0.3, 0.4, 0.5):
            plan = placed(two.problem, lambda _, share=share: int(rng.random() < share))  # type: ignore[misc]
            modules[f"two devices, {share:.0%} of the ops on the second"] = two.replan(plan=plan)
    for percent in np.linspace(60, 26, 8 if has_two else 20):
        modules[f"one device, limit {percent:.0f}%"] = one.replan(memory_limit=f"{percent:.0f}%")

    steps = {name: training_step(module, batch) for name, module in modules.items()}
    seconds = time_interleaved(steps | {"eager": training_step(model, batch)}, options.rounds)
    predicted = {name: m.problem.evaluate(m.plan).cost / 1e6 for name, m in modules.items()}
    measured = {name: float(np.median(seconds[name])) for name in modules}
    errors = {name: measured[name] / predicted[name] - 1 for name in modules}
    print("| Plan | Predicted | Measured | Error |\n|---|--:|--:|--:|")
    for name in sorted(modules, key=predicted.__getitem__):
        times = " | ".join(duration([each[name]]) for each in (predicted, measured))
        print(f"| {name} | {times} | {errors[name]:+.1%} |")
    correlation = spearmanr(list(predicted.values()), list(measured.values())).statistic
    print(
        f"\nSpearman's correlation over {len(modules)} plans: {correlation:.3f} (target {TARGET})"
    )
    print(f"Median absolute error: {np.median(np.abs(list(errors.values()))):.1%}")
    is_faster = True
    for name in ("one device", "eager") if has_two else ():
        speedup = median_ratio(seconds[name], seconds["two devices"])
        print(f"Speed-up of two devices over {name}: {speedup:.2f}")
        is_faster &= speedup > 1
    return int(correlation < TARGET or not is_faster)


if __name__ == "__main__":
    sys.exit(main())
