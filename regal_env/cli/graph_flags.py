"""The flags that the graph commands share, and the files that they write about a plan."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from regal_env.cli import flags, output_files
from regal_env.core.errors import InputError

if TYPE_CHECKING:
    from regal_env.graph.plan import Plan
    from regal_env.graph.problem import GraphProblem

GraphArgument = Annotated[
    str,
    Argument(
        metavar="GRAPH",
        help="A CostGraphDef, node-link JSON, dnn-partitioning or ONNX file, or a suite's graph, "
        "such as models-v1/resnet50-train or synthetic-v1/test/0.",
    ),
]
RecomputeFlag = Annotated[
    bool, Option("--recompute", help="Let plans run an op again instead of keeping its outputs.")
]


def objective_flags(
    objective: Annotated[
        str | None, Option(help="runtime, peak_memory or throughput. [default: runtime]")
    ] = None,
    contiguous: Annotated[
        bool,
        Option(
            "--contiguous", help="For throughput: give each device one part of the forward pass."
        ),
    ] = False,
    microbatches: Annotated[
        int | None,
        Option(
            help="For throughput: the number of microbatches in a training step. "
            "[default: enough to fill the pipeline]"
        ),
    ] = None,
    schedule: Annotated[
        str | None, Option(help="For throughput: 1f1b or gpipe. [default: 1f1b]")
    ] = None,
) -> dict[str, Any]:
    """Return the objective and the pipeline keywords of `GraphProblem` that the user set."""
    pipeline = flags.given(
        contiguous=contiguous or None, microbatches=microbatches, schedule=schedule
    )
    if pipeline and objective is None:
        raise InputError(f"--{min(pipeline)} describes a pipeline, so add --objective throughput")
    return flags.given(objective=objective) | pipeline


def constraint_flags(
    pin: Annotated[
        list[str] | None,
        Option(metavar="OP=DEVICE", help="Pin an op (an id, name or * pattern). Repeatable."),
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="OP,OP...", help="Place these ops on the same device. Repeatable."),
    ] = None,
) -> dict[str, Any]:
    """Return the `pins` and `groups` keywords of `GraphProblem` that the user set."""
    devices: dict[str, int] = {}
    for text in pin or ():
        op, _, device = (part.strip() for part in text.rpartition("="))
        if not (op and device.isdecimal()):
            raise InputError(f"--pin is written OP=DEVICE, as in embedding=0, not {text!r}")
        if devices.setdefault(op, int(device)) != int(device):
            raise InputError(f"{op!r} is pinned to devices {devices[op]} and {device}")
    groups = [[op.strip() for op in text.split(",")] for text in group or ()]
    return flags.given(pins=devices or None, groups=groups or None)


@dataclass(frozen=True)
class PlanExports:
    """The files to which a command writes a plan's plot, Chrome trace and device map."""

    plot: Annotated[Path | None, Option(help="Plot the plan to this .png, .svg or .pdf.")] = None
    trace: Annotated[
        Path | None, Option(help="Write the plan to this .json file as a Chrome trace.")
    ] = None
    device_map: Annotated[
        Path | None, Option(help="Write each op's name and device to this .json file.")
    ] = None

    def check(self, *others: object) -> None:
        """Refuse paths that can't be written or that would replace the command's other files."""
        if self.plot and self.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{self.plot}: a picture's name ends in .png, .svg or .pdf")
        kinds = (output_files.PLOT, output_files.TRACE, output_files.DEVICE_MAP)
        output_files.check_outputs(zip(vars(self).values(), kinds, strict=True), others)

    def save(self, problem: "GraphProblem", plan: "Plan") -> bool:
        """Write every file that can be written, and return whether all of them were."""
        written = [
            output_files.try_to_write(self.device_map, plan.save_device_map),
            output_files.try_to_write(self.trace, lambda path: problem.save_trace(plan, path)),
            output_files.try_to_write(self.plot, lambda path: problem.save_plot(plan, path)),
        ]
        return all(written)
