"""The flags that the graph commands share, and the files that they write about a plan."""

from dataclasses import asdict, dataclass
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
        help="A CostGraphDef, node-link JSON or ONNX file, or a suite's graph, such as "
        "models-v1/resnet50-train or synthetic-v1/test/0.",
    ),
]
ObjectiveFlag = Annotated[str | None, Option(help="runtime or peak_memory. [default: runtime]")]
RecomputeFlag = Annotated[
    bool, Option("--recompute", help="Let plans run an op again instead of keeping its outputs.")
]


def hardware_flags(
    devices: Annotated[
        int | None, Option(help="The number of devices. [default: 2, or one per speed or limit]")
    ] = None,
    memory_limit: Annotated[
        str | None,
        Option(help="Per device: bytes, a size such as 16GiB, 50%, auto, none, or 16GiB,8GiB."),
    ] = None,
    bandwidth: Annotated[
        str | None,
        Option(help="Such as 16GB/s, or bytes per unit of the graph's time. [default: unlimited]"),
    ] = None,
    latency: Annotated[
        str | None, Option(help="The fixed time of every transfer, such as 5us. [default: 0]")
    ] = None,
    transfers: Annotated[
        str | None, Option(help="blocking or overlapped. [default: blocking]")
    ] = None,
    speeds: Annotated[
        str | None, Option(help="Each device's relative speed, as in 1,2.5. [default: all 1]")
    ] = None,
) -> dict[str, Any]:
    """Return the hardware keywords that the user set. Every graph command has these flags."""
    return flags.given(**locals())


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


def with_recorded_hardware(plan: "Plan | None", hardware: dict[str, Any]) -> dict[str, Any]:
    """Complete the user's hardware keywords with those recorded in a plan's file."""
    recorded = asdict(plan.hardware) if plan and plan.hardware else {}
    if "speeds" in hardware:  # The speeds determine the number of devices.
        recorded.pop("devices", None)
    return recorded | hardware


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


def describe_peak(details: dict[str, Any], *, as_json: bool) -> dict[str, Any]:
    """Shorten a result's list of the tensors at peak memory to the five largest, unless in JSON."""
    if as_json:
        return details
    shown, hidden = details["peak_tensors"][:5], details["peak_tensors"][5:]
    lines = [f"{each['size']:,} B  {each['name'] or each['op']} ({each['kind']})" for each in shown]
    if hidden:
        lines.append(f"{sum(each['size'] for each in hidden):,} B  in {len(hidden):,} others")
    return details | {"peak_tensors": "\n".join(lines)}
