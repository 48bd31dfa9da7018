"""Export of a plan in the Chrome Trace Event format, which Perfetto and chrome://tracing open.

Each device is a process, with a track for its steps and a counter for its memory. The graph's times
are written unchanged, and viewers read them as microseconds.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from regal_env._io.files import PathLike, write_or_gzip
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.steps import is_run, sent_tensor

Event = dict[str, Any]
_STEPS_TRACK = 1


def save_trace(profile: Profile, path: PathLike) -> None:
    """Write a simulated plan to a trace file."""
    events = [*_step_events(profile), *_memory_events(profile)]
    tracks = sorted({(event["pid"], event["tid"]) for event in events if "tid" in event})
    names = [
        *(
            {"ph": "M", "name": "process_name", "pid": _pid(d), "args": {"name": f"device {d}"}}
            for d in range(len(profile.peaks))
        ),
        *(
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
            for pid, tid in tracks
            for name in ["steps" if tid == _STEPS_TRACK else "arriving"]
        ),
    ]
    lines = ",\n".join(json.dumps(event, default=int) for event in names + events)
    write_or_gzip(path, f'{{"traceEvents": [\n{lines}\n]}}\n'.encode())


def _pid(device: int) -> int:
    """Return a device's process id. Ids start at 1, since Perfetto treats 0 as the idle task."""
    return int(device) + 1


def _step_events(profile: Profile) -> Iterator[Event]:
    graph, tables, tracks = profile.graph, profile.tables, _TrackAllocator()
    items, devices = profile.steps
    runs = is_run(tables, items)
    columns = profile.starts, profile.ends, runs, items, sent_tensor(tables, items), devices
    steps = zip(*(column.tolist() for column in columns), strict=True)
    for start, end, runs_op, item, tensor, device in sorted(steps, key=lambda step: step[:2]):
        # Viewers truncate to nanoseconds. If the start and the duration were rounded separately,
        # adjacent slices could appear to overlap.
        start, end = round(start, 3), round(end, 3)
        span = {"ph": "X", "ts": start, "dur": round(end - start, 3), "tid": _STEPS_TRACK}
        if runs_op:
            op = graph.ops[item]
            name, details = op.name or f"op {op.id}", {"op": op.id, "outputs": op.output_sizes}
            category = "recomputed" if profile.is_repeat[item] else "op"
            yield span | {"name": name, "cat": category, "pid": _pid(device), "args": details}
            continue
        op, source = graph.ops[tables.producer[tensor]], profile.placement[tables.producer[tensor]]
        name, size = f"{op.name or op.id}:{graph.tensors[tensor].port}", tables.sent_size[tensor]
        span |= {"cat": "send", "args": {"bytes": size, "from": source, "to": device}}
        arrival = span | {"name": f"receive {name}", "pid": _pid(device)}
        if tables.overlapped:
            yield arrival | {"tid": _STEPS_TRACK + 1 + tracks.allocate(device, start, end)}
        else:
            yield span | {"name": f"send {name}", "pid": _pid(source)}
            yield arrival


def _memory_events(profile: Profile) -> Iterator[Event]:
    for device in range(len(profile.peaks)):
        times, usage = profile.memory(device)
        counter = {"ph": "C", "name": "memory", "pid": _pid(device)}
        for time, size in zip(times.tolist(), usage.tolist(), strict=True):
            yield counter | {"ts": round(time, 3), "args": {"bytes": size}}


class _TrackAllocator:
    """An assignment of concurrent sends to separate tracks, as a track's slices can't overlap."""

    def __init__(self) -> None:
        self._busy: dict[int, list[tuple[float, int]]] = defaultdict(list)

    def allocate(self, device: int, start: float, end: float) -> int:
        """Reserve a track that is free at `start`. Calls must come in order of start time."""
        busy = self._busy[device]
        track = heapq.heappop(busy)[1] if busy and busy[0][0] <= start else len(busy)
        heapq.heappush(busy, (end, track))
        return track
