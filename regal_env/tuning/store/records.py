"""What a store holds. Exports hold the same, so reading one checks it against these types."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from regal_env.tuning.measure.measurement import Measurement, Sample, Status

Value = bool | int | float | str
"""A parameter's value."""

_LARGEST = 1e11


def digest(*facts: Any) -> str:
    text = json.dumps(facts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Case:
    """One kernel source at one problem size, on one device under one driver."""

    kernel: str
    source: str
    """The digest of the source and its headers."""
    size: str
    arguments: str
    """The digest of the parameters' names, the fixed macros, the scalars, and the arrays' types."""
    device: str
    driver: str
    compute_units: int
    features: dict[str, Any] = field(compare=False, repr=False)
    """What else is known of the device, the host and the kernel's case. It isn't in the key."""
    values: dict[str, list[Value]] = field(compare=False, repr=False)
    """The kernel's parameters, as they were when it was last tuned here. Nor is this."""
    reference: dict[str, Value] = field(compare=False, repr=False)

    @property
    def id(self) -> str:
        return digest(self.task, self.device, self.driver, self.compute_units)

    @property
    def task(self) -> str:
        """What the same work on other devices has in common."""
        return digest(self.kernel, self.source, self.size, self.arguments)

    @property
    def where(self) -> str:
        return f"{self.device} ({self.compute_units} units, {self.driver})"

    def __str__(self) -> str:
        return f"{self.kernel} at size {self.size} on {self.where}, case {self.id[:8]}"


@dataclass(frozen=True)
class Entry:
    """One measurement of one configuration."""

    id: str
    """Random, so that the same measurement is known again in any store."""
    config: dict[str, Value]
    at: float
    status: Status
    samples: tuple[Sample, ...]
    cut_short: bool
    local_memory: int | None
    program: str
    """The digest of the launch sizes, the compiler's options, any `sample_ms` and any headers."""
    check: str
    """The digest of the inputs, the expected outputs and their tolerances."""
    timeout: float
    cutoff: float | None
    message: str = ""
    """The compiler's log, or why it failed. It can hold paths, so it is never exported."""
    retry: bool = False
    """Made on purpose in spite of the store, so the configuration's earlier failures are void."""

    def __post_init__(self) -> None:
        if bool(self.samples) != (self.status is Status.OK):
            raise ValueError("a measurement has samples if its status is ok, and only then")
        numbers = (self.at, self.local_memory or 0, self.timeout, self.cutoff or 0)
        if not all(0 <= number < math.inf for number in numbers):
            raise ValueError(f"at, local_memory, timeout and cutoff can't be {numbers}")
        if not all(math.isfinite(v) for v in self.config.values() if isinstance(v, float)):
            raise ValueError(f"a configuration can't be {self.config}")
        for sample in self.samples:
            readings = (reading for reading in sample if reading is not None)
            if not (sample.time_ms > 0 and all(0 <= reading < _LARGEST for reading in readings)):
                raise ValueError(f"a sample can't be {list(sample)}")

    @property
    def measurement(self) -> Measurement:
        return Measurement(
            self.status, self.samples, self.message, self.cut_short, self.local_memory
        )


def still_valid(entries: Sequence[Entry], program: str, check: str) -> list[Entry]:
    """Of one configuration's entries, oldest first, those that speak of it as it now is."""
    valid: list[Entry] = []
    for entry in (each for each in entries if each.program == program):
        if entry.retry:
            valid = [each for each in valid if each.status is Status.OK]
        # A time outlives a change of the check, which a finalist will meet anyway.
        if entry.check == check or entry.status not in (Status.WRONG_RESULT, Status.CRASHED):
            valid.append(entry)
    return valid
