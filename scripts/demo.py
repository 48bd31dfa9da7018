"""The demo, which schedules Inception v3's graph and then tunes SGEMM. `scripts/demo` runs it."""

from pathlib import Path

import regal_env
from regal_env.cli.printing import announcing_compilation, search_progress

GRAPH = Path(__file__).parents[1] / "examples" / "inception_v3.pb.gz"
OUT = Path("demo-output")
GRAPH_SECONDS, KERNEL_SECONDS, KERNEL_SIZE = 2, 20, 512
NEXT_STEP = """
3. Next, run a plan on a real PyTorch model. With the extra `torch` installed,

       fitted = regal_env.compile_torch(model, args, backward=True, memory_limit="50%")

   returns a module that trains in half the activation memory, by recomputing tensors.
   See docs/running-plans.md."""


def optimise_graph() -> None:
    graph = regal_env.load_graph(GRAPH)
    print(f"1. Inception v3 as profiled by TensorFlow, {len(graph.ops)} ops, on two devices")
    print("   with 128 MiB each and a link of 10 GB/s\n", flush=True)
    problem = regal_env.GraphProblem(graph, memory_limit="128MiB", bandwidth="10GB/s")
    one_device = regal_env.GraphProblem(graph, devices=1)
    with announcing_compilation():
        rows = {
            "one device": one_device.evaluate(one_device.greedy_plan()).details,
            "greedy": problem.evaluate(problem.greedy_plan()).details,
        }
        for agent in ("random", "brkga", "auto"):
            with search_progress(agent, None, GRAPH_SECONDS) as progress:
                result = regal_env.solve(
                    problem, agent, max_seconds=GRAPH_SECONDS, progress=progress
                )
            name = f"{agent} ({result.notes['agent']})" if agent == "auto" else agent
            rows[f"{name}, {GRAPH_SECONDS} s"] = result.details
    for name, row in rows.items():
        runtime, peak = row["runtime"] / 1000, row["peak_memory"] / 2**20
        print(f"   {name:<26}{runtime:7,.0f} ms   peak {peak:4.0f} MiB")
    print(f"   {'lower bound':<26}{problem.lower_bound / 1000:7,.0f} ms")
    result.solution.save(OUT / "plan.json")
    problem.save_plot(result.solution, OUT / "plan.png")
    print(f"\n   The last plan is in {OUT / 'plan.json'}, and plotted in {OUT / 'plan.png'}.\n")


def tune_kernel() -> None:
    print(f"2. SGEMM of size {KERNEL_SIZE}: building and timing kernels for {KERNEL_SECONDS} s")
    # The timeout keeps a rare slow build from stalling the demo.
    with regal_env.KernelProblem("sgemm", size=KERNEL_SIZE, timeout=20) as problem:
        print(f"   on {problem.device}\n", flush=True)
        with search_progress("auto", None, KERNEL_SECONDS) as progress:
            result = regal_env.solve(problem, "auto", max_seconds=KERNEL_SECONDS, progress=progress)
    if not result.feasible:
        return  # `solve` has already warned about the cause.
    times = {"reference": result.details["reference_time_ms"], "tuned, re-timed": result.cost}
    for name, time_ms in times.items():
        print(f"   {name:<26}{time_ms:7.2f} ms   {2 * KERNEL_SIZE**3 / time_ms / 1e6:.1f} GFLOP/s")
    print(f"\n   The best of {result.evaluations} configurations is")
    print("  ", *(f"{name}={value}" for name, value in result.solution.items()))


if __name__ == "__main__":
    optimise_graph()
    try:
        tune_kernel()
    except regal_env.DeviceError as error:
        print(f"   Skipped: {error}")
    print(NEXT_STEP)
