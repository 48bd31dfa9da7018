"""A plan: where each op runs and when each tensor is sent, as steps in order."""

import json
from collections import Counter
from dataclasses import dataclass, field

from regal_env._io.files import PathLike, write_whole
from regal_env.graph.deferred import Deferrable
from regal_env.graph.graph import Tensor
from regal_env.graph.hardware import Hardware


@dataclass(frozen=True, slots=True)
class Run:
    """Run the op of id `op` on a device."""

    op: int
    device: int
    name: str | None = field(default=None, compare=False)
    start: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Send:
    """Send a tensor from its producer's device to the device `to`."""

    tensor: Tensor
    to: int
    start: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensor", Tensor(*self.tensor))


@dataclass(frozen=True)
class Plan(Deferrable):
    """Steps in order. Plans are equal when their steps are.

    A plan that was costed also carries op names, start times, the hardware and the graph's
    digest. They describe it, and have no effect on what it costs.
    """

    steps: tuple[Run | Send, ...] = field(repr=False)
    hardware: Hardware | None = field(default=None, compare=False)
    graph_digest: str | None = field(default_factory=lambda: None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))

    def save(self, path: PathLike) -> None:
        """Write the plan as JSON, which `load_plan` reads."""
        from regal_env.graph.io.plan_file import save_plan

        save_plan(self, path)

    def device_map(self) -> dict[str, int]:
        """Each op's device, by the op's name. One that is empty or repeats becomes `name#id`."""
        runs = [step for step in self.steps if isinstance(step, Run)]
        uses = Counter(run.name for run in runs)

        def key(run: Run) -> str:
            return run.name if run.name and uses[run.name] == 1 else f"{run.name or ''}#{run.op}"

        return {key(run): int(run.device) for run in runs}

    def save_device_map(self, path: PathLike) -> None:
        """Write `device_map()` as a JSON object."""
        text = json.dumps(self.device_map(), ensure_ascii=False, indent=1)
        write_whole(path, f"{text}\n".encode())
