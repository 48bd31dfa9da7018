"""A live problem's part of a store: what it writes there, and what it may use again."""

import math
import os
import platform
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from regal_env.tuning.arguments import Argument, Output, layout
from regal_env.tuning.kernel import Kernel, Program
from regal_env.tuning.measurement import Measurement, Status
from regal_env.tuning.messages import Device
from regal_env.tuning.method import Method
from regal_env.tuning.rules import Config
from regal_env.tuning.store.database import Database
from regal_env.tuning.store.records import Case, Entry, digest


class Ledger:
    """The entries of one case, for a run that measures by `method`."""

    def __init__(
        self,
        store: Database,
        kernel: Kernel,
        arguments: Sequence[Argument],
        device: Device,
        method: Method,
    ) -> None:
        self._store = store
        self._case = _case(kernel, arguments, device)
        self._check = _check_digest(arguments)
        self._method = method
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
            program=_program_digest(program),
            check=self._check,
            timeout=self._method.timeout,
            cutoff=self._method.cutoff,
            message=measurement.message,
        )
        self._store.add([(self._case, [entry])])

    def find(self, config: Config, program: Program) -> Measurement | None:
        """A stored measurement that this run could have made.

        It is the oldest, so that a rerun sees the same times and takes the same path. But one
        wrong result outweighs any number of right ones.
        """
        wanted = _program_digest(program)
        entries = self._store.entries(self._case, config)
        usable = [entry for entry in entries if entry.program == wanted and self._holds(entry)]
        usable.sort(key=lambda entry: entry.status is not Status.WRONG_RESULT)
        return usable[0].measurement if usable else None

    def _holds(self, entry: Entry) -> bool:
        if entry.cut_short:
            return (self._method.cutoff or math.inf) <= (entry.cutoff or 0)
        match entry.status:
            case Status.OK:  # If the check has changed since, a finalist will meet the new one.
                return len(entry.samples) >= self._method.repeats
            case Status.TIMED_OUT:
                return self._method.timeout <= entry.timeout
            case Status.WRONG_RESULT:
                return entry.check == self._check
        return True


def _case(kernel: Kernel, arguments: Sequence[Argument], device: Device) -> Case:
    described = [
        f"{each.dtype}({each})" if isinstance(each, np.generic) else _array_type(each)
        for each in arguments
    ]
    shapes = ("x".join(map(str, layout(each)[1])) for each in arguments)
    features = {key: value for key, value in asdict(device).items() if key != "index"}
    host = {"system": platform.system(), "machine": platform.machine(), "cores": os.cpu_count()}
    return Case(
        kernel=kernel.name,
        # However a checkout ends its lines, it is the same kernel.
        source=digest(kernel.source.splitlines()),
        size=str(kernel.size or ",".join(dict.fromkeys(filter(None, shapes)))),
        arguments=digest(sorted(kernel.space.values), dict(kernel.macros), described),
        device=device.name,
        driver=f"{device.platform} {device.driver}",
        compute_units=device.compute_units,
        features={**features, "host": host},
        values={name: list(values) for name, values in kernel.space.values.items()},
        reference=kernel.space.repair(kernel.reference),
    )


def _array_type(argument: Argument) -> str:
    dtype, shape = layout(argument)
    return f"{dtype}{list(shape)}"


def _program_digest(program: Program) -> str:
    return digest(program.launch, program.options)


def _check_digest(arguments: Sequence[Argument]) -> str:
    """Of sums to six digits, as the last bits of a reference vary with the library that made it."""

    def rough(array: object) -> str:
        flat = np.nan_to_num(np.abs(np.ravel(np.asarray(array))), posinf=0).astype(np.float64)
        return f"{flat.sum():.5e} {(flat * np.linspace(0, 1, len(flat))).sum():.5e}"

    outputs = [argument for argument in arguments if isinstance(argument, Output)]
    facts = [
        (rough(o.expected), int((o.expected.real > 0).sum()), rough(o.tolerance)) for o in outputs
    ]
    return digest(facts, [output.relative for output in outputs])
