"""A live problem's part of a store: what it writes there, and what it may use again."""

import math
import os
import platform
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from numpy.typing import ArrayLike

from regal_env.tuning.arguments import Argument, Output, layout
from regal_env.tuning.backends.opencl.includes import (
    build_environment,
    has_includes,
    unexpanded_include,
)
from regal_env.tuning.kernel import Kernel, Program
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.measure.settings import Method
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.store.database import config_key
from regal_env.tuning.store.records import Case, Entry, digest, still_valid
from regal_env.tuning.store.writer import StoreWriter
from regal_env.tuning.worker.messages import Device

_STORED = " (from the store; --fresh, or resume=False, tries again)"
# These tell one card or process from another, and mustn't reach an export.
_PRIVATE_FIELDS = ("index", "uuid", "pci_address")


class Ledger:
    """The entries of one case, for a run that measures by `method`."""

    def __init__(
        self,
        store: StoreWriter,
        kernel: Kernel,
        arguments: Sequence[Argument],
        device: Device,
        method: Method,
    ) -> None:
        self._store = store
        self._case = _apart_from_retyped(_case(kernel, arguments, device), store.cases())
        self._check = _check_digest(arguments)
        self._method = method
        self._has_includes = has_includes(kernel.source)
        self._run_id = uuid.uuid4().hex
        self._measured: set[str] = set()
        store.describe(self._case)

    def add(self, config: Config, program: Program, measurement: Measurement) -> None:
        entry = Entry(
            id=uuid.uuid4().hex,
            config=config,
            at=time.time(),
            status=measurement.status,
            samples=measurement.samples,
            cut_short=measurement.cut_short,
            local_memory=measurement.local_memory,
            program=self._program_digest(program),
            check=self._check,
            timeout=self._method.timeout,
            cutoff=self._method.cutoff,
            message=measurement.message,
            retry=self._is_retry(config),
        )
        self._store.add(self._case, entry)

    def _is_retry(self, config: Config) -> bool:
        is_first = config_key(config) not in self._measured
        self._measured.add(config_key(config))
        return is_first and not self._method.resume

    def _program_digest(self, program: Program) -> str:
        # Each further fact is added only where it applies, so that older stores still resume.
        facts: list[object] = [program.launch, program.options]
        if program.sample_ms:  # Launches in a row take another time than one alone.
            facts.append(program.sample_ms)
        if self._has_includes:  # The case covers only the headers of the reference.
            facts.append(program.source.partition("#line 1\n")[2])
            if unexpanded_include(program.source):  # No other run is known to have this header.
                facts.append(self._run_id)
        return digest(*facts)

    def find(self, config: Config, program: Program) -> Measurement | None:
        """A stored measurement that this run could have made.

        It is the oldest, so that a rerun sees the same times and takes the same path. But one
        wrong result outweighs any number of right ones.
        """
        entries = self._store.entries(self._case, config)
        valid = still_valid(entries, self._program_digest(program), self._check)
        usable = [entry for entry in valid if self._holds(entry)]
        usable.sort(key=lambda entry: entry.status is not Status.WRONG_RESULT)
        if not usable:
            return None
        found = usable[0].measurement
        return found if found.samples else replace(found, message=found.message + _STORED)

    def _holds(self, entry: Entry) -> bool:
        if entry.cut_short:
            return (self._method.cutoff or math.inf) <= (entry.cutoff or 0)
        match entry.status:
            case Status.OK:
                return len(entry.samples) >= self._method.repeats
            case Status.TIMED_OUT:
                return self._method.timeout <= entry.timeout
        return True


def _case(kernel: Kernel, arguments: Sequence[Argument], device: Device) -> Case:
    described = [
        f"{each.dtype}({each})" if isinstance(each, np.generic) else _array_type(each)
        for each in arguments
    ]
    shapes = ("x".join(map(str, layout(each)[1])) for each in arguments)
    features = {key: value for key, value in asdict(device).items() if key not in _PRIVATE_FIELDS}
    host = {"system": platform.system(), "machine": platform.machine(), "cores": os.cpu_count()}
    settings = [environment] if (environment := build_environment()) else []
    # Earlier releases stored this device's times without the correction.
    corrected = "" if device.timer_scale in (None, 1) else f", timer × {device.timer_scale:.4g}"
    return Case(
        kernel=kernel.name,
        source=kernel.digest,
        size=str(kernel.size or ",".join(dict.fromkeys(filter(None, shapes)))),
        arguments=digest(sorted(kernel.space.values), dict(kernel.macros), described, *settings),
        device=device.name,
        driver=f"{device.platform} {device.driver}{corrected}",
        compute_units=device.compute_units,
        features={**features, "host": host, **({"case": kernel.case} if kernel.case else {})},
        values={name: list(values) for name, values in kernel.space.values.items()},
        reference=kernel.space.repair(kernel.reference),
    )


def _apart_from_retyped(case: Case, stored: Sequence[Case]) -> Case:
    """Start another case if a value was 2 and is now 2.0, or the reverse.

    A store takes the two for the same configuration, but they are different programs: consider 1/X.
    """
    before = next((each.values for each in stored if each.id == case.id), {})
    retyped = [
        (name, value)
        for name, values in case.values.items()
        for value in values
        for old in before.get(name, ())
        if old == value and isinstance(old, float) != isinstance(value, float)
    ]
    if not retyped:
        return case
    return _apart_from_retyped(replace(case, arguments=digest(case.arguments, retyped)), stored)


def _array_type(argument: Argument) -> str:
    dtype, shape = layout(argument)
    return f"{dtype}{list(shape)}"


def _check_digest(arguments: Sequence[Argument]) -> str:
    facts: list[str] = []
    for each in arguments:
        if isinstance(each, Output):
            facts += map(_outline, (each.expected, each.tolerance, each.relative, each.before()))
        else:
            facts.append(_outline(each))
    return digest(facts)


def _outline(array: ArrayLike) -> str:
    """Sums to six digits, as the last bits of a reference vary with the library that made it."""
    flat = np.ravel(array)
    flat = flat.view(np.uint8) if flat.dtype.kind == "V" else flat
    sizes = np.nan_to_num(np.abs(flat).astype(np.float64), posinf=0)
    weighted = (sizes * np.linspace(0, 1, len(sizes))).sum()
    return f"{sizes.sum():.5e} {weighted:.5e} {sizes[flat.real > 0].sum():.5e}"
