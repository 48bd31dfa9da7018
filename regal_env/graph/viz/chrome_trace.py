"""A plan in the Trace Event format, which Perfetto and chrome://tracing open.

Each device is a process, with a track of steps and a counter of memory. The graph's times are
written as they are, and the format reads them as microseconds.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from regal_env._io.files import PathLike, write_packed
from regal_env.graph.plan import Plan, Run
from regal_env.graph.sim.profile import Profile

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem

Event = dict[str, Any]
_STEPS_TRACK = 1


def save_trace(problem: "GraphProblem", plan: Plan, path: PathLike) -> None:
    profile = problem.profile(plan)
    events = [*_step_events(problem, plan, profile), *_memory_events(problem, profile)]
    tracks = sorted({(event["pid"], event["tid"]) for event in events if "tid" in event})
    names = [
        *(
            {"ph": "M", "name": "process_name", "pid": _pid(d), "args": {"name": f"device {d}"}}
            for d in range(problem.hardware.devices)
        ),
        *(
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
            for pid, tid in tracks
            for name in ["steps" if tid == _STEPS_TRACK else "arriving"]
        ),
    ]
    lines = ",\n".join(json.dumps(event, default=int) for event in names + events)
    write_packed(path, f'{{"traceEvents": [\n{lines}\n]}}\n'.encode())


def _pid(device: int) -> int:
    """Perfetto takes process 0 for the idle task."""
    return int(device) + 1


def _step_events(problem: "GraphProblem", plan: Plan, profile: Profile) -> Iterator[Event]:
    graph, tables, lanes = problem.graph, problem.tables, _Lanes()
    timed = zip(profile.starts.tolist(), profile.ends.tolist(), plan.steps, strict=True)
    for start, end, step in sorted(timed, key=lambda entry: entry[:2]):
        # Viewers keep whole nanoseconds. Rounded apart, neighbours could seem to overlap.
        start, end = round(start, 3), round(end, 3)
        span = {"ph": "X", "ts": start, "dur": round(end - start, 3), "tid": _STEPS_TRACK}
        if isinstance(step, Run):
            op = graph.op(step.op)
            name, facts = op.name or f"op {op.id}", {"op": op.id, "outputs": op.output_sizes}
            yield span | {"name": name, "cat": "op", "pid": _pid(step.device), "args": facts}
            continue
        producer = graph.op(step.tensor.producer)
        home = profile.placement[graph.index_of[producer.id]]
        size = tables.sent_size[graph.tensor_index_of[step.tensor]]
        tensor = f"{producer.name or producer.id}:{step.tensor.port}"
        span |= {"cat": "send", "args": {"bytes": size, "from": home, "to": step.to}}
        arrival = span | {"name": f"receive {tensor}", "pid": _pid(step.to)}
        if tables.overlapped:
            yield arrival | {"tid": _STEPS_TRACK + 1 + lanes.take(step.to, start, end)}
        else:
            yield span | {"name": f"send {tensor}", "pid": _pid(home)}
            yield arrival


def _memory_events(problem: "GraphProblem", profile: Profile) -> Iterator[Event]:
    for device in range(problem.hardware.devices):
        times, levels = profile.memory(device)
        counter = {"ph": "C", "name": "memory", "pid": _pid(device)}
        for time, level in zip(times.tolist(), levels.tolist(), strict=True):
            yield counter | {"ts": round(time, 3), "args": {"bytes": level}}


class _Lanes:
    """Slices of one track may not overlap, so overlapped sends get as many tracks as they need."""

    def __init__(self) -> None:
        self._busy: dict[int, list[tuple[float, int]]] = defaultdict(list)

    def take(self, device: int, start: float, end: float) -> int:
        """A lane that is free from `start`. Calls come in the order of their starts."""
        busy = self._busy[device]
        lane = heapq.heappop(busy)[1] if busy and busy[0][0] <= start else len(busy)
        heapq.heappush(busy, (end, lane))
        return lane
