"""A plan: an ordered list of steps that says where each op runs and when each tensor is sent."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from regal_env._io.files import PathLike, write_atomic
from regal_env.graph.deferred import Deferrable
from regal_env.graph.graph import Tensor
from regal_env.graph.hardware import Hardware
from regal_env.graph.op import restore_fields

FORMAT = "regal-env-plan"
VERSION = 4
"""Version 2 adds overlapped transfers and heterogeneous devices, version 3 recomputation, and
version 4 link topologies, CPUs, and queued and staged transfers.

A plan is saved in the lowest version that can hold it.
"""


@dataclass(frozen=True, slots=True)
class Run:
    """A plan step that runs an op on a device.

    Attributes:
        op: The op's id.
        device: The device's index.
        name: The op's name, which evaluation fills in. It doesn't affect equality or cost.
        start: The start time, which evaluation fills in. It doesn't affect equality or cost.
    """

    op: int
    device: int
    name: str | None = field(default=None, compare=False)
    start: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Send:
    """A plan step that sends a tensor to another device.

    Attributes:
        tensor: A `Tensor`, or a pair of the producer's id and the output's index.
        to: The receiving device's index.
        start: The start time, which evaluation fills in. It doesn't affect equality or cost.
        source: The sending device, which is `"from"` in a plan file. By default it is the device of
            the producer's latest run. Only a plan with recomputation can choose another.
    """

    tensor: Tensor
    to: int
    start: float | None = field(default=None, compare=False)
    source: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensor", Tensor(*self.tensor))

    __setstate__ = restore_fields


@dataclass(frozen=True)
class Plan(Deferrable):
    """A placement and schedule for a graph, as an ordered sequence of steps.

    Two plans are equal if their steps are. A plan that has been evaluated also records op names,
    start times, the hardware and the graph's digest, none of which affects its cost.

    Attributes:
        steps: The `Run` and `Send` steps, in execution order.
        hardware: The hardware on which the plan was evaluated, if known.
        graph_digest: The `Graph.digest` of the graph on which it was evaluated, if known.

    Examples:
        >>> plan = Plan([Run(0, 0, "load"), Send((0, 0), 1), Run(1, 1, "sum")])
        >>> plan.device_map()
        {'load': 0, 'sum': 1}
    """

    steps: tuple[Run | Send, ...] = field(repr=False)
    hardware: Hardware | None = field(default=None, compare=False)
    graph_digest: str | None = field(default_factory=lambda: None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))

    @property
    def recomputes(self) -> bool:
        """Whether the plan repeats a run or a send, or forwards a tensor that a device received.

        Only a problem with `recompute=True` accepts such a plan.
        """
        placement = {step.op: step.device for step in self.steps if isinstance(step, Run)}
        sends = [step for step in self.steps if isinstance(step, Send)]
        distinct = len(placement) + len({(send.tensor, send.to) for send in sends})
        return distinct < len(self.steps) or any(
            send.source not in (None, placement.get(send.tensor.producer)) for send in sends
        )

    def save(self, path: PathLike) -> None:
        """Write the plan to a JSON file, which `load_plan` reads.

        Args:
            path: The file to write.
        """
        write_atomic(path, self.to_json().encode())

    def to_json(self) -> str:
        """Serialise the plan in the plan file format.

        Returns:
            The JSON text that `save` writes, with one step per line.
        """
        hardware = self.hardware or Hardware()
        settings = hardware.to_dict()
        if not hardware.speeds:
            del settings["speeds"]
        head = {
            "format": FORMAT,
            "version": self._lowest_version(hardware),
            "graph_digest": self.graph_digest,
            "hardware": settings if self.hardware else None,
        }
        steps = ",\n  ".join(_dump(_record(step)) for step in self.steps)
        return f'{_dump(head)[:-1]},\n "steps": [\n  {steps}\n]}}\n'

    def _lowest_version(self, hardware: Hardware) -> int:
        has_topology = hardware.hosts or hardware.cpus or not hardware.has_uniform_links
        if has_topology or hardware.transfers in ("queued", "staged"):
            return 4
        if self.recomputes or any(getattr(step, "source", None) is not None for step in self.steps):
            return 3
        is_homogeneous = not hardware.speeds and len(set(hardware.limits)) == 1
        return 1 if is_homogeneous and hardware.transfers == "blocking" else 2

    def device_map(self) -> dict[str, int]:
        """Return the device of each op or, for an op that is recomputed, of its first run.

        Returns:
            A mapping from op names to device indices. An empty or repeated name becomes `name#id`.
        """
        first_runs: dict[int, Run] = {}
        for step in self.steps:
            if isinstance(step, Run):
                first_runs.setdefault(step.op, step)
        runs = first_runs.values()
        uses = Counter(run.name for run in runs)

        def key(run: Run) -> str:
            return run.name if run.name and uses[run.name] == 1 else f"{run.name or ''}#{run.op}"

        return {key(run): int(run.device) for run in runs}

    def save_device_map(self, path: PathLike) -> None:
        """Write `device_map()` to a file, as a JSON object.

        Args:
            path: The file to write.
        """
        text = json.dumps(self.device_map(), ensure_ascii=False, indent=1)
        write_atomic(path, f"{text}\n".encode())


def _record(step: Run | Send) -> dict[str, Any]:
    if isinstance(step, Run):
        return asdict(step)
    return {"send": step.tensor, "from": step.source, "to": step.to, "start": step.start}


def _dump(record: dict[str, Any]) -> str:
    given = {key: value for key, value in record.items() if value is not None}
    # `default` converts NumPy integers, which users' plans often contain.
    return json.dumps(given, ensure_ascii=False, default=int)
