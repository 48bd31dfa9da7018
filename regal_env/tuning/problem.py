"""Tuning one kernel on one device, as a problem for agents."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from regal_env._io.files import PathLike
from regal_env.core.errors import DeviceError, InputError, RegalError, whole_number
from regal_env.core.problem import CannotContinue, Outcome
from regal_env.tuning.backends.opencl.devices import choose_device
from regal_env.tuning.base_problem import TuningProblem, comparison
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.kernel_registry import KernelLike, make_kernel
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.measure.measurer import Bench
from regal_env.tuning.measure.retiming import Finalist, hold_final
from regal_env.tuning.measure.settings import Method
from regal_env.tuning.measure.statistics import SeveralStatesWarning, find_statistic, summarize
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.store import Store
from regal_env.tuning.store.writer import StoreWriter
from regal_env.tuning.worker.messages import Device


class KernelProblem(TuningProblem):
    """Find a kernel's fastest configuration, by timing it.

    Args:
        kernel: a `Kernel`, or a function, name, `"module:name"` or `"file.py"` that gives one.
        device: an index from `regal-env devices`, `"gpu"`, `"cpu"`, or part of a name. By
            default a GPU if one works, else a CPU.
        repeats: samples of each configuration. A sample is one launch, unless `sample_ms` says.
        sample_ms: the least that a sample lasts, a shorter kernel being launched many times in a
            row. By default the kernel's own.
        statistic: which of them is its time: `"min"`, `"mean"`, `"median"` or `"expected"`.
        timeout: seconds allowed for one configuration's build and launches together.
        cutoff: a configuration this many times slower than the run's best is cut short. None
            cuts none.
        workers: how many configurations of a batch are built at once. By default one a core, up
            to four, as far as the device's memory allows.
        finalists: how many of a run's best are timed again, in turns.
        rounds: how often.
        store: an SQLite file that gets every measurement as it is made.
        resume: whether what the store holds is used, in place of measuring it again.
        options: the kernel's own keywords, such as `size`.

    Attributes:
        space: the kernel's space, less what the device's limits rule out.
        reference: the kernel's reference configuration, or the nearest that the device allows.
        options: the kernel's keywords, as they were first given.
    """

    kernel: Kernel
    device: Device

    def __init__(
        self,
        kernel: KernelLike,
        *,
        device: Device | int | str | None = None,
        repeats: int = 5,
        sample_ms: float | None = None,
        statistic: str = "min",
        timeout: float = 120.0,
        cutoff: float | None = 10.0,
        workers: int | None = None,
        finalists: int = 4,
        rounds: int = 10,
        store: Store | PathLike | None = None,
        resume: bool = True,
        **options: Any,
    ) -> None:
        self.method = Method(repeats, statistic, timeout, cutoff, workers, resume)
        self.finalists = whole_number("finalists", finalists)
        self.rounds = whole_number("rounds", rounds)
        self.options, self._sample_ms = options, sample_ms
        self._maker = None if isinstance(kernel, Kernel) else kernel
        first = self._timed_as_asked(make_kernel(kernel, **options))
        self.device = choose_device(device)
        self._take(first)
        if store is not None and not isinstance(store, Store):
            store = Store(store, create=True)
        self.store = store
        writer = None if store is None else StoreWriter(store)
        self._bench = Bench(self.kernel, self.space, self.device, self.method, writer)

    @property
    def write_error(self) -> RegalError | None:
        """The error, which names the file, if a write failed and the run went on; otherwise None.

        Either the store lacks measurements, or a full temporary folder ended the last run early.
        """
        return self._bench.write_error

    def _timed_as_asked(self, kernel: Kernel) -> Kernel:
        return kernel if self._sample_ms is None else replace(kernel, sample_ms=self._sample_ms)

    def _take(self, kernel: Kernel) -> None:
        try:
            self.space = kernel.space.restricted(partial(_fits, kernel, self.device))
        except InputError as error:
            if error.__cause__:
                raise
            raise DeviceError(
                f"no configuration of {kernel.name} fits the limits of {self.device}"
            ) from None
        self.kernel = kernel.with_fixed_headers()
        self.features, self.case = kernel.features, kernel.case
        self.reference = self.space.repair(kernel.reference)

    @property
    def can_change_case(self) -> bool:
        """Whether the kernel was given as a name or a function, which can make it again."""
        return self._maker is not None

    def change_case(self, **options: Any) -> None:
        """Between runs, make the kernel again with these keywords over the first ones.

        The workers are kept, so a source that is the same as before isn't built again.
        """
        if self._maker is None:
            raise InputError("this Kernel is already made: give the function that makes its cases")
        kernel = self._timed_as_asked(make_kernel(self._maker, **self.options | options))
        same_values = list(kernel.space.values.items()) == list(self.space.values.items())
        if not (same_values and list(kernel.case) == list(self.case)):
            raise InputError(
                f"with {options}, {kernel.name} has other parameters, values or names in its case. "
                "Cases share those: let constraints rule out the values that don't suit one"
            )
        self._take(kernel)
        self._bench = self._bench.handed_to(self.kernel, self.space)

    def begin_run(self, rng: np.random.Generator) -> None:
        self._bench.begin_run()

    def preparing(self, solutions: Sequence[Config]) -> AbstractContextManager[None]:
        return self._bench.ahead([self.space.nearest(solution) for solution in solutions])

    def evaluate_number(self, number: int) -> Outcome[Config]:
        return self._outcome(number, self._bench.candidate(number))

    def measure(self, config: Mapping[str, Any]) -> Measurement:
        """Build, check and time a configuration, afresh and without cutting it short.

        Args:
            config: A value for each parameter. If it breaks the kernel's constraints or the
                device's limits, the nearest valid configuration is measured, with a warning.

        Returns:
            The measurement.
        """
        if rejection := self._rejection(config):
            warnings.warn(f"{rejection.message}, which is measured instead", stacklevel=2)
        return self._bench.afresh(self.space.nearest(config))

    def check(self, config: Mapping[str, Any]) -> Measurement:
        """Build exactly this configuration and check its result, without timing it.

        Args:
            config: A value for each parameter. It is never repaired.

        Returns:
            A measurement without samples. Its status is `invalid` if the configuration breaks
            the kernel's constraints or the device's limits, and then nothing was run.
        """
        return self._rejection(config) or self._bench.check(self.space.nearest(config))

    def _rejection(self, config: Mapping[str, Any]) -> Measurement | None:
        # The kernel declares that the values of inactive parameters make no difference.
        (position,) = self.space.without_inactive(self.space.position_of(config)[None])
        effective = self.space.config_at(position.tolist())
        if effective in self.space:
            return None
        cause = f"breaks the constraints of {self.kernel.name}"
        if effective in self.kernel.space:
            cause = f"exceeds the limits of {self.device} on work-group size or local memory"
        return Measurement(
            Status.INVALID,
            message=f"{dict(config)} {cause}, and was not run. The nearest valid configuration "
            f"is {self.space.repair(config)}",
        )

    def evaluate_reference(self) -> Outcome[Config]:
        """A fresh timing of the reference configuration, which has to work."""
        outcome = self._outcome(self.space.nearest(self.reference), self.measure(self.reference))
        if not outcome.feasible:
            raise DeviceError(
                f"the reference configuration of {self.kernel.name} failed on {self.device} "
                f"({outcome.details['status']}): {outcome.details['message']}"
            )
        return outcome

    def confirm(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        try:
            outcome = self.winner(ranked)
        except CannotContinue as error:
            warnings.warn(
                f"the best configurations weren't timed again, so the time is optimistic: {error}",
                stacklevel=3,
            )
            best = ranked[0]
            return replace(best, details={**best.details, **comparison(best.cost, math.inf)})
        finally:
            self._bench.flush()
        if outcome.feasible and (warning := outcome.details["statistics"]["warning"]):
            warnings.warn(f"for the winner, {warning}", SeveralStatesWarning, stacklevel=3)
        return outcome

    def winner(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        """Hold a final, as the first times were the luckiest. If all fail in it, the next best."""
        working = list(dict.fromkeys(self.space.nearest(o.solution) for o in ranked if o.feasible))
        statistic, outcome = find_statistic(self.method.statistic), ranked[0]
        number = self.space.nearest(self.reference)
        for start in range(0, len(working), self.finalists):
            entrants = {n: Finalist(n) for n in working[start : start + self.finalists]}
            reference = entrants.get(number, Finalist(number))
            guest = None if number in entrants else reference
            final = hold_final(
                self._bench.afresh, statistic, [*entrants.values()], self.rounds, guest
            )
            if not final[0].failure:
                return self._final_outcome(final, reference)
            outcome = self._outcome(final[0].number, final[0].failure)
        details = {**outcome.details, **comparison(math.inf, math.inf)}
        return Outcome(outcome.solution, math.inf, math.inf, False, details)

    def _final_outcome(self, final: Sequence[Finalist], reference: Finalist) -> Outcome[Config]:
        first, compared = final[0], reference.failure or Measurement(Status.OK)
        return self._outcome(
            first.number,
            Measurement(Status.OK, tuple(first.samples)),
            first.time_ms,
            **comparison(first.time_ms, reference.time_ms),
            reference_status=compared.status.value,
            reference_message=compared.message,
            statistic=self.method.statistic,
            statistics=asdict(summarize(first.samples)),
            ties=[self.space[each.number] for each in final[1:] if each.tied],
            finalists=[
                {
                    "config": self.space[each.number],
                    "time_ms": each.time_ms,
                    "status": each.failure.status.value if each.failure else Status.OK.value,
                    "tied": each.tied,
                }
                for each in final
            ],
            resumed=self._bench.resumed,
        )

    def _outcome(
        self, number: int, measurement: Measurement, time_ms: float | None = None, **more: Any
    ) -> Outcome[Config]:
        time_ms = time_ms or self.method.time_ms(measurement)
        worked = measurement.status is Status.OK
        details = {
            "status": measurement.status.value,
            "message": measurement.message,
            "samples_ms": measurement.samples_ms,
            "gflops": self.kernel.flops / time_ms / 1e6 if self.kernel.flops and worked else None,
            "device": str(self.device),
        }
        return Outcome(self.space[number], time_ms, time_ms, worked, details | more)

    def close(self) -> None:
        self._bench.close()


def _fits(kernel: Kernel, device: Device, config: Mapping[str, Any]) -> bool:
    _, local_size = kernel.launch(config)
    group = np.ravel(1 if local_size is None else local_size).tolist()
    return (
        math.prod(group) <= device.max_group_size
        and all(items <= limit for items, limit in zip(group, device.max_group_shape, strict=False))
        and not (kernel.local_memory and kernel.local_memory(config) > device.local_memory)
    )
