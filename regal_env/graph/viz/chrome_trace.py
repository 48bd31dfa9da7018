"""Export of a plan in the Chrome Trace Event format, which Perfetto and chrome://tracing open.

Each device is a process, with a track for its steps and a counter for its memory. Under queued
transfers, one more process has a track for each link. The graph's times are written unchanged, and
viewers read them as microseconds.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from regal_env._io.files import PathLike, write_or_gzip
from regal_env.graph.hardware import Hardware
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.steps import is_run, sent_tensor
from regal_env.graph.topology import link_name
from regal_env.graph.viz.labels import device_labels
from regal_env.graph.viz.sends import sends_by_link

Event = dict[str, Any]
_STEPS_TRACK = 1


def save_trace(profile: Profile, path: PathLike, hardware: Hardware) -> None:
    """Write a simulated plan to a trace file, with devices and links named after the hardware."""
    events = [*_step_events(profile), *_write_events(profile), *_memory_events(profile)]
    tracks = sorted({(event["pid"], event["tid"]) for event in events if "tid" in event})
    names = [
        *(
            {"ph": "M", "name": "process_name", "pid": _pid(device), "args": {"name": label}}
            for device, label in enumerate(device_labels(hardware))
        ),
        *(
            {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
            for pid, tid in tracks
            for name in ["steps" if tid == _STEPS_TRACK else "arriving"]
        ),
    ]
    events += _link_events(profile, hardware)
    lines = ",\n".join(json.dumps(event, default=int) for event in names + events)
    write_or_gzip(path, f'{{"traceEvents": [\n{lines}\n]}}\n'.encode())


def _pid(device: int) -> int:
    """Return a device's process id. Ids start at 1, since Perfetto treats 0 as the idle task."""
    return int(device) + 1


def _span(start: float, end: float) -> Event:
    # Viewers truncate to nanoseconds. If the start and the duration were rounded separately,
    # adjacent slices could appear to overlap.
    start, end = round(start, 3), round(end, 3)
    return {"ph": "X", "ts": start, "dur": round(end - start, 3), "tid": _STEPS_TRACK}


def _tensor_name(profile: Profile, tensor: int) -> str:
    op = profile.graph.ops[profile.tables.producer[tensor]]
    return f"{op.name or op.id}:{profile.graph.tensors[tensor].port}"


def _step_events(profile: Profile) -> Iterator[Event]:
    graph, tables, tracks = profile.graph, profile.tables, _TrackAllocator()
    items, devices = profile.steps
    runs = is_run(tables, items)
    columns = profile.starts, profile.ends, runs, items, sent_tensor(tables, items), devices
    steps = zip(*(column.tolist() for column in columns), strict=True)
    for start, end, runs_op, item, tensor, device in sorted(steps, key=lambda step: step[:2]):
        span = _span(start, end)
        if runs_op:
            op = graph.ops[item]
            name, details = op.name or f"op {op.id}", {"op": op.id, "outputs": op.output_sizes}
            category = "recomputed" if profile.is_repeat[item] else "op"
            yield span | {"name": name, "cat": category, "pid": _pid(device), "args": details}
            continue
        name, size = _tensor_name(profile, tensor), tables.sent_size[tensor]
        source = profile.placement[tables.producer[tensor]]
        span |= {"cat": "send", "args": {"bytes": size, "from": source, "to": device}}
        arrival = span | {"name": f"receive {name}", "pid": _pid(device)}
        if tables.overlapped:
            track = tracks.allocate(device, round(start, 3), round(end, 3))
            yield arrival | {"tid": _STEPS_TRACK + 1 + track}
        elif tables.staged:
            yield arrival | {"name": f"read {name}"}
        else:
            yield span | {"name": f"send {name}", "pid": _pid(source)}
            yield arrival


def _write_events(profile: Profile) -> Iterator[Event]:
    for tensor, source, start, end in profile.host_writes():
        name = f"write {_tensor_name(profile, tensor)}"
        details = {"bytes": profile.tables.sent_size[tensor], "from": source}
        yield _span(start, end) | {
            "name": name,
            "cat": "send",
            "pid": _pid(source),
            "args": details,
        }


def _link_events(profile: Profile, hardware: Hardware) -> Iterator[Event]:
    by_link, pid = sends_by_link(profile), _pid(hardware.devices)
    if by_link:
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "links"}}
    for tid, (link, sends) in enumerate(by_link.items(), 1):
        track, label = {"pid": pid, "tid": tid}, link_name(hardware, link)
        yield track | {"ph": "M", "name": "thread_name", "args": {"name": label}}
        for tensor, source, target, start, end in zip(*(c.tolist() for c in sends), strict=True):
            details = {"bytes": profile.tables.sent_size[tensor], "from": source, "to": target}
            name = _tensor_name(profile, tensor)
            yield _span(start, end) | track | {"name": name, "cat": "link", "args": details}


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
