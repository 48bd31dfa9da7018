"""Fake measurements, and fake records to fill a store with."""

import uuid

from regal_env import Measurement, Sample, Status
from regal_env.tuning.measure.runner import Runner
from regal_env.tuning.store.records import Case, Entry


def case(device="GPU", size="64"):
    return Case(
        "k", "source", size, "arguments", device, "1.0", 8, {}, {"A": [1, 2, 3, 4]}, {"A": 1}
    )


def fake_measurements(monkeypatch, time_of=lambda program: 1.0):
    """Replace measuring by `time_of(program)`, and return a list that collects the programs."""
    programs = []

    def measure(runner, program, repeats, slow_ms, record):
        programs.append(program)
        found = time_of(program)
        if not isinstance(found, Measurement):
            found = Measurement(Status.OK, (Sample(found, 0.0),) * repeats)
        return record(found)

    monkeypatch.setattr(Runner, "measure", measure)
    return programs


def entry(a, *times, status=Status.OK, memory=0, at=0.0, check="check"):
    samples = tuple(Sample(time, at, 1500.0, 0.5, 1) for time in times)
    return Entry(
        uuid.uuid4().hex, {"A": a}, at, status, samples, False, memory, "p", check, 120, 10
    )
