"""The flags that the graph commands share, and the files that they write about a plan."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from regal_env.cli import flags
from regal_env.cli import output_files as outputs
from regal_env.core.errors import InputError

if TYPE_CHECKING:
    from regal_env.graph.plan import Plan
    from regal_env.graph.problem import GraphProblem

Graph = Annotated[
    str,
    Argument(
        metavar="GRAPH",
        help="A CostGraphDef, node-link JSON or ONNX file, or a suite's graph, such as "
        "models-v1/resnet50-train or synthetic-v1/test/0.",
    ),
]
Objective = Annotated[str | None, Option(help="runtime or peak_memory. [default: runtime]")]
Devices = Annotated[int | None, Option(help="How many devices. [default: 2, or as many as listed]")]
MemoryLimit = Annotated[
    str | None,
    Option(help="Per device: bytes, a size such as 16GiB, auto, none, or a list: 16GiB,8GiB."),
]
Bandwidth = Annotated[
    str | None,
    Option(help="Such as 16GB/s, or bytes per unit of the graph's time. [default: unlimited]"),
]
Latency = Annotated[
    str | None, Option(help="What each send takes besides: 5us, or a bare time. [default: 0]")
]
Transfers = Annotated[str | None, Option(help="blocking or overlapped. [default: blocking]")]
Speeds = Annotated[str | None, Option(help="Each device's speed, as in 1,2.5. [default: all 1]")]
Pin = Annotated[
    list[str] | None,
    Option(metavar="OP=DEVICE", help="Pin an op: an id, a name, or a pattern with *. Repeatable."),
]
Group = Annotated[
    list[str] | None,
    Option(metavar="OP,OP...", help="Keep ops on one device: ids, names or patterns. Repeatable."),
]
Plot = Annotated[Path | None, Option(help="Draw the plan to this .png, .svg or .pdf file.")]
Trace = Annotated[
    Path | None, Option(help="Write the plan to this .json file as a Chrome trace, for Perfetto.")
]
DeviceMap = Annotated[
    Path | None, Option(help="Write each op's name and device to this .json file.")
]


def parse_ties(pins: list[str] | None, groups: list[str] | None) -> dict[str, Any]:
    """`GraphProblem`'s `pins` and `groups`, those of them that were given."""
    devices: dict[str, int] = {}
    for pin in pins or ():
        op, _, device = (part.strip() for part in pin.rpartition("="))
        if not (op and device.isdecimal()):
            raise InputError(f"--pin is written OP=DEVICE, as in embedding=0, not {pin!r}")
        if devices.setdefault(op, int(device)) != int(device):
            raise InputError(f"{op!r} is pinned to devices {devices[op]} and {device}")
    lists = [[op.strip() for op in group.split(",")] for group in groups or ()]
    return flags.given(pins=devices or None, groups=lists or None)


def with_plans_hardware(plan: "Plan | None", settings: dict[str, Any]) -> dict[str, Any]:
    """Hardware that no flag sets is the plan's own, if it records any."""
    recorded = asdict(plan.hardware) if plan and plan.hardware else {}
    if "speeds" in settings:  # They say how many devices there are.
        recorded.pop("devices", None)
    return recorded | settings


@dataclass(frozen=True)
class Views:
    """Where to write a plan's picture, trace and device map."""

    plot: Path | None
    trace: Path | None
    device_map: Path | None

    def check(self, *others: object) -> None:
        """Refuse these outputs before the work starts. `others` are the command's other files."""
        if self.plot and self.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{self.plot}: a picture's name ends in .png, .svg or .pdf")
        outputs.check_outputs(
            [
                (self.plot, outputs.PLOT),
                (self.trace, outputs.TRACE),
                (self.device_map, outputs.DEVICE_MAP),
            ],
            others,
        )

    def save(self, problem: "GraphProblem", plan: "Plan") -> bool:
        """Write every output that can be written, and return whether all of them were."""
        written = [
            outputs.try_to_write(self.device_map, plan.save_device_map),
            outputs.try_to_write(self.trace, lambda path: problem.save_trace(plan, path)),
            outputs.try_to_write(self.plot, lambda path: problem.save_plot(plan, path)),
        ]
        return all(written)


def describe_peak(details: dict[str, Any], *, as_json: bool) -> dict[str, Any]:
    """A result's details. For a reader, only the largest of the tensors at the peak."""
    if as_json:
        return details
    shown, hidden = details["peak_tensors"][:5], details["peak_tensors"][5:]
    lines = [f"{each['size']:,} B  {each['name'] or each['op']} ({each['kind']})" for each in shown]
    if hidden:
        lines.append(f"{sum(each['size'] for each in hidden):,} B  in {len(hidden):,} others")
    return details | {"peak_tensors": "\n".join(lines)}
