"""Compare `compile_torch`'s predictions with real steps, and its steps with eager PyTorch's.

Each of six architectures is compiled with no limit, and then again from scratch with a limit of
50%. The first table gives the time of a step with no limit as a multiple of eager's, interleaved.
The second gives predicted beside measured time and peak memory. The exit status is 1 if a target
is missed.

    python scripts/benchmarks/runtime_accuracy.py [--device cuda --batch 256]
"""

import sys
import time

from interleaved_timing import duration, time_interleaved
from runtime_models import argument_parser, examples, median_ratio, mib, training_step, warm_up

from regal_env import compile_torch

MAX_OVERHEAD = 1.05
MAX_PEAK_ERROR = 0.03
MAX_TIME_ERROR = 0.10
MAX_PLANNING_SECONDS = 10


def main() -> int:
    options = argument_parser(__doc__).parse_args()
    warm_up(options)
    overheads, predictions, missed = [], [], []
    for name, model, inputs in examples(options):
        for limit in (None, "50%"):
            start = time.perf_counter()
            fitted = compile_torch(
                model,
                kwargs=inputs,
                backward=True,
                memory_limit=limit,
                keep_outputs=False,
                agent=options.agent,
            )
            planning = time.perf_counter() - start
            step = fitted.measure(repeats=options.rounds)
            time_error = step.measured_seconds / step.predicted_seconds - 1
            peak_error = step.measured_peak / step.predicted_peak - 1
            (allowed,) = step.memory_limits
            predictions.append(
                f"| {name} | {mib(allowed) if allowed else 'none'} | {planning:.1f} s "
                f"| {duration([step.predicted_seconds])} | {duration([step.measured_seconds])} "
                f"| {time_error:+.1%} | {mib(step.predicted_peak)} | {mib(step.measured_peak)} "
                f"| {peak_error:+.2%} |"
            )
            checks = {
                "planning time": planning < MAX_PLANNING_SECONDS,
                "time accuracy": abs(time_error) <= MAX_TIME_ERROR,
                "peak accuracy": abs(peak_error) <= MAX_PEAK_ERROR,
                "the limit": allowed is None or step.measured_peak <= allowed,
            }
            if limit is None:
                steps = {
                    "eager": training_step(model, inputs),
                    "ours": training_step(fitted, inputs),
                }
                seconds = time_interleaved(steps, 2 * options.rounds)
                ratio = median_ratio(seconds["ours"], seconds["eager"])
                checks["overhead"] = ratio <= MAX_OVERHEAD
                overheads.append(
                    f"| {name} | {len(fitted.problem.graph.ops)} | {duration(seconds['eager'])} "
                    f"| {duration(seconds['ours'])} | {ratio:.3f} |"
                )
            missed += [f"{name} at {limit}: {check}" for check, ok in checks.items() if not ok]
    print("| Model | Ops | Eager | With no limit | Ratio |\n|---|--:|--:|--:|--:|")
    print(*overheads, sep="\n")
    print(
        "\n| Model | Limit | Planning | Predicted time | Measured | Error "
        "| Predicted peak | Measured | Error |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    print(*predictions, sep="\n")
    print("\nMissed:", "; ".join(missed) or "nothing")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
