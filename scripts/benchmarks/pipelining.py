"""Measure a two-stage `torch.distributed.pipelining` run under our split and under simple ones.

The model is a pyramid of 12 residual blocks, in which later blocks are wider and see fewer tokens.
Two processes, with one thread and one core each, train it under 1F1B and communicate by gloo over
the loopback device. Our split is planned from timed ops and the measured link. Each round then runs
one step under every split, in a random order, and times the ops again for the predictions.

The time per sample is that of a full pipeline. A step of M microbatches must also fill and drain
it, so the predicted step time is (M − 1) × the highest load + the sum of the loads.

The targets are a higher throughput than that of an equal split, and a prediction within 15%. An
op's timed cost is its fastest run with warm caches, and the graph has no gradient accumulation, so
the sum of the costs is below the time of the whole model in one process. A second, calibrated
prediction passes the ratio of the two as the devices' `speeds`. It uses no timing of a pipeline.

    python scripts/benchmarks/pipelining.py [--rounds 15 --microbatches 8]
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import Schedule1F1B, pipeline
from torch.utils.flop_counter import FlopCounterMode

from regal_env import (
    EstimateWarning,
    Graph,
    GraphProblem,
    ModuleGroups,
    PipelineSplit,
    from_torch,
    solve,
    to_pipeline_split,
)

TOLERANCE = 0.15
TOKENS = 768
WIDTHS = (384,) * 4 + (448,) * 4 + (512,) * 4
POOLING = 4
OURS, EQUAL = "Ours", "Equal numbers of layers"


class Block(nn.Module):
    """A residual perceptron. Where the width changes, it first merges neighbouring tokens."""

    def __init__(self, earlier: int, width: int) -> None:
        super().__init__()
        self.merge = nn.Linear(POOLING * earlier, width) if earlier != width else None
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        if self.merge is not None:
            x = self.merge(x.reshape(-1, self.merge.in_features))
        return x.add(self.down(self.up(self.norm(x)).relu()))


def make_model() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(*map(Block, WIDTHS[:1] + WIDTHS, WIDTHS))


def balanced_cut(sizes: Sequence[float]) -> int:
    """Return the first block of the second stage that minimises the larger stage's total."""
    return min(range(1, len(sizes)), key=lambda cut: max(sum(sizes[:cut]), sum(sizes[cut:])))


def simple_cuts(model: nn.Sequential, x: Tensor) -> dict[str, int]:
    flops = []
    for block in model:
        with FlopCounterMode(display=False) as counter:
            x = block(x)
        flops.append(counter.get_total_flops())
    parameters = [sum(each.numel() for each in block.parameters()) for block in model]
    return {
        EQUAL: len(model) // 2,
        "Balanced by parameters": balanced_cut(parameters),
        "Balanced by FLOPs": balanced_cut(flops),
    }


def measure_link(rank: int) -> dict[str, float]:
    """Return the latency and the bandwidth in microseconds, from round trips of two sizes."""

    def one_way(size: int) -> float:
        data, times = torch.zeros(size, dtype=torch.uint8), []
        for _ in range(30):
            began = time.perf_counter()
            for sender in (0, 1):
                dist.send(data, 1 - rank) if rank == sender else dist.recv(data, 1 - rank)
            times.append(time.perf_counter() - began)
        return 1e6 * float(np.median(times)) / 2

    latency, size = one_way(1), 2**21
    return {"latency": latency, "bandwidth": size / max(one_way(size) - latency, 1)}


def make_problem(graph: Graph, link: dict[str, float], **settings: Any) -> GraphProblem:
    groups = ModuleGroups(depth=1)
    return GraphProblem(
        graph, objective="throughput", contiguous=True, hardware=link, groups=groups, **settings
    )


def predict(
    graph: Graph, link: dict[str, float], cut: int, microbatches: int, speed: float
) -> float:
    """Return the seconds that the simulator predicts for a step."""
    pins = {f"{block}.*": int(block >= cut) for block in range(len(WIDTHS))}
    problem = make_problem(graph, link, pins=pins, speeds=(speed, speed))
    loads = problem.confirm([problem.evaluate(problem.greedy_plan())]).details["device_loads"]
    return float((microbatches - 1) * max(loads) + sum(loads)) / 1e6


def make_step(rank: int, cut: int, x: Tensor, microbatches: int) -> Callable[[], float]:
    """Return a function that runs this rank's part of a step, and returns the step's seconds."""
    model, split = make_model(), PipelineSplit({str(cut): "BEGINNING"}, (0, 1))
    target = torch.zeros_like(model(x)).repeat(microbatches, 1)
    inputs = [x.repeat(microbatches, 1)] if rank == 0 else []
    pipe = pipeline(model, (x,), split_spec=split.split_spec)
    stage = pipe.build_stage(rank, torch.device("cpu"))
    schedule = Schedule1F1B(stage, microbatches, loss_fn=nn.functional.mse_loss)

    def step() -> float:
        stage.submod.zero_grad()
        dist.barrier()
        began = time.perf_counter()
        schedule.step(*inputs, target=target)
        dist.barrier()
        return time.perf_counter() - began

    step()
    return step


def eager_seconds(model: nn.Module, x: Tensor) -> float:
    """Time one microbatch on the whole model, which adds to any existing gradients."""
    began = time.perf_counter()
    model(x).sum().backward()
    return time.perf_counter() - began


def run_rank(rank: int, store: str, rounds: int, microbatches: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[rank % len(cores)]])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    # Both ranks time the ops at once, so that the cores are as busy as they are in the pipeline.
    warnings.filterwarnings("ignore", category=EstimateWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # `pipeline` causes it.
    model, x = make_model(), torch.randn(TOKENS, WIDTHS[0])
    time_ops = partial(from_torch, torch.export.export(model, (x,)), backward=True, costs="timed")
    link, chosen = measure_link(rank), torch.zeros((), dtype=torch.int64)
    graph = time_ops()
    if rank == 0:
        problem = make_problem(graph, link)
        [path] = to_pipeline_split(problem, solve(problem, "auto", budget=500).solution).points
        chosen += int(path)
    dist.broadcast(chosen, 0)
    cuts = {OURS: int(chosen), **simple_cuts(model, x)}
    steps = {cut: make_step(rank, cut, x, microbatches) for cut in sorted(set(cuts.values()))}

    measured: dict[int, list[float]] = {cut: [] for cut in steps}
    graphs, cost_ratios, rng = [], [], np.random.default_rng(0)
    eager_seconds(model, x)
    for _ in range(rounds):
        graphs.append(time_ops())
        total = sum(op.costs[0] for op in graphs[-1].ops) / 1e6
        cost_ratios.append(total / eager_seconds(model, x))
        for cut in rng.permutation(list(steps)).tolist():
            measured[cut].append(steps[cut]())
    dist.destroy_process_group()
    if rank == 0:
        predicted = {
            cut: [
                [predict(graph, link, cut, microbatches, speed) for speed in (1.0, ratio)]
                for graph, ratio in zip(graphs, cost_ratios, strict=True)
            ]
            for cut in steps
        }
        print(f"Link: {link['latency']:.0f} µs and {link['bandwidth'] / 1000:.1f} GB/s")
        print(f"Error of the ops' costs without a pipeline: {np.median(cost_ratios) - 1:+.1%}\n")
        Path(f"{store}.status").write_text(str(report(cuts, measured, predicted, microbatches)))


def report(
    cuts: dict[str, int],
    measured: dict[int, list[float]],
    predicted: dict[int, list[list[float]]],
    microbatches: int,
) -> int:
    """Print the medians over the rounds, and return 1 if a target is missed."""
    print("| Split | Blocks | Microbatches per second | Against equal | Error | Calibrated error |")
    print("|---|--:|--:|--:|--:|--:|")
    errors, gains = {}, {}
    for name, cut in cuts.items():
        seconds, expected = np.array(measured[cut]), np.array(predicted[cut])
        errors[name] = (
            np.median(seconds[:, None] / expected, axis=0) - 1
        )  # These are of throughput.
        ratios = measured[cuts[EQUAL]] / seconds
        gains[name] = np.median(ratios)
        print(
            f"| {name} | {cut} + {len(WIDTHS) - cut} | {microbatches / np.median(seconds):.2f} "
            f"| {gains[name]:.2f} ({ratios.min():.2f} to {ratios.max():.2f}) "
            f"| {errors[name][0]:+.1%} | {errors[name][1]:+.1%} |"
        )
    is_met = (gains[OURS] > 1) & (abs(errors[OURS]) <= TOLERANCE)
    plain, calibrated = np.where(is_met, "met", "missed")
    print(f"\nThe targets are {plain} with the timed costs, and {calibrated} with calibrated ones.")
    return int(not is_met.all())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--microbatches", type=int, default=8)
    options = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    # glibc then reuses freed memory, as a GPU's allocator does. Timed ops exclude page faults.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**31))
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder, "store"))
        arguments = store, options.rounds, options.microbatches
        torch.multiprocessing.spawn(run_rank, arguments, nprocs=2)  # type: ignore[attr-defined,no-untyped-call]
        return int(Path(f"{store}.status").read_text())


if __name__ == "__main__":
    sys.exit(main())
