"""Made-up contents for a store of measurements."""

import uuid

from regal_env import Sample, Status
from regal_env.tuning.store.records import Case, Entry


def case(device="GPU", size="64"):
    return Case(
        "k", "source", size, "arguments", device, "1.0", 8, {}, {"A": [1, 2, 3, 4]}, {"A": 1}
    )


def entry(a, *times, status=Status.OK, memory=0, at=0.0, check="check"):
    samples = tuple(Sample(time, at, 1500.0, 0.5, 1) for time in times)
    return Entry(
        uuid.uuid4().hex, {"A": a}, at, status, samples, False, memory, "p", check, 120, 10
    )
