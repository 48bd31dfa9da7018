"""The problem of tuning one kernel by timing it on a real device."""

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
from regal_env.tuning.backends.protocol import Device
from regal_env.tuning.base_problem import TuningProblem, speedup_details
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.kernel_registry import KernelLike, make_kernel
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.measure.measurer import Measurer
from regal_env.tuning.measure.retiming import RetimedConfig, retime_interleaved
from regal_env.tuning.measure.settings import MeasurementSettings
from regal_env.tuning.measure.statistics import SeveralStatesWarning, find_statistic, summarize
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.store import Store
from regal_env.tuning.store.writer import StoreWriter


class KernelProblem(TuningProblem):
    """The problem of finding a kernel's fastest configuration by timing it on a device.

    Each evaluation builds a configuration, checks its outputs and times it in a worker process, so
    a crash or a hang is only a failed evaluation. At the end of a run, the best configurations are
    re-timed, interleaved, to remove selection bias. Use `close` or a `with` block to stop the
    workers.

    Args:
        kernel: A `Kernel`, or a function, installed name, `"module:name"` or `"file.py"` that gives
            one.
        device: An index from `regal-env devices`, `"gpu"`, `"cpu"`, or part of a device's name. The
            default is a GPU if one works, and otherwise a CPU.
        repeats: The number of timing samples of each configuration.
        sample_ms: The minimum duration of a sample. A shorter kernel is launched repeatedly within
            each sample. The default is the kernel's `sample_ms`.
        statistic: How samples are reduced to a time: `"min"`, `"mean"`, `"median"` or `"expected"`
            (the most likely time).
        timeout: The seconds allowed for one configuration's build and launches together.
        cutoff: Timing stops early for a configuration that is this many times slower than the run's
            best so far. None disables this.
        workers: The number of worker processes that build a batch of configurations in parallel.
            The default is one for each core, up to four, as far as the device's memory allows.
        finalists: The number of best configurations that are re-timed at the end of a run.
        rounds: The number of times that each of those is re-timed.
        store: A `Store`, or the path of one, to which every measurement is written as it is taken.
        resume: Whether to reuse the store's measurements instead of taking them again.
        **options: Keyword arguments for the function that creates the kernel, such as `size`.

    Attributes:
        kernel: The kernel, for the current case.
        device: The device that was chosen.
        space: The kernel's search space, without the configurations that exceed the device's
            limits.
        reference: The kernel's reference configuration, or the nearest one that fits the device.
        options: The keyword arguments that the kernel was first created with.
        store: The `Store`, or None.

    Raises:
        InputError: The kernel can't be found, or an argument is invalid.
        DeviceError: No working device matches, or no configuration fits the device.

    Examples:
        ```python
        with KernelProblem("sgemm", size=256, device="cpu") as problem:
            result = solve(problem, "bayes", budget=30)
        print(result.solution, result.cost, result.details["speedup"])
        ```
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
        self.settings = MeasurementSettings(repeats, statistic, timeout, cutoff, workers, resume)
        self.finalists = whole_number("finalists", finalists)
        self.rounds = whole_number("rounds", rounds)
        self.options, self._sample_ms = options, sample_ms
        self._factory = None if isinstance(kernel, Kernel) else kernel
        first = self._with_sample_ms(make_kernel(kernel, **options))
        self.device = first.backend.choose_device(device)
        self._set_kernel(first)
        if store is not None and not isinstance(store, Store):
            store = Store(store, create=True)
        self.store = store
        writer = None if store is None else StoreWriter(store)
        self._measurer = Measurer(self.kernel, self.space, self.device, self.settings, writer)

    @property
    def write_error(self) -> RegalError | None:
        """The error of a file write that failed without raising, or None if there was none.

        It means that the store lacks some measurements, or that a full temporary folder ended the
        last run early.
        """
        return self._measurer.write_error

    def _with_sample_ms(self, kernel: Kernel) -> Kernel:
        return kernel if self._sample_ms is None else replace(kernel, sample_ms=self._sample_ms)

    def _set_kernel(self, kernel: Kernel) -> None:
        try:
            self.space = kernel.space.restricted(partial(_fits_device, kernel, self.device))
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
        """Whether `change_case` works: the kernel was given as a name or a function."""
        return self._factory is not None

    def change_case(self, **options: Any) -> None:
        """Re-create the kernel with other keyword arguments, such as another size, between runs.

        The workers are kept, so a program that they have already built isn't built again.

        Args:
            **options: Keyword arguments that override those that the problem was created with.

        Raises:
            InputError: The problem was given a finished `Kernel`, or the new kernel has different
                parameters, values or names in its `case`.
        """
        if self._factory is None:
            raise InputError("this Kernel is already made: give the function that makes its cases")
        kernel = self._with_sample_ms(make_kernel(self._factory, **self.options | options))
        same_values = list(kernel.space.values.items()) == list(self.space.values.items())
        if not (same_values and list(kernel.case) == list(self.case)):
            raise InputError(
                f"with {options}, {kernel.name} has other parameters, values or names in its case. "
                "Every case must have the same ones: use constraints to exclude unsuitable values"
            )
        self._set_kernel(kernel)
        self._measurer = self._measurer.for_kernel(self.kernel, self.space)

    def begin_run(self, rng: np.random.Generator) -> None:
        """Forget the previous run's best time, which `cutoff` is relative to.

        Args:
            rng: Unused, since measuring draws no random numbers.
        """
        self._measurer.begin_run()

    def preparing(self, solutions: Sequence[Config]) -> AbstractContextManager[None]:
        """Start measuring a batch in the background, so that its builds run in parallel.

        Args:
            solutions: The configurations that are about to be evaluated.

        Returns:
            A context manager, inside which they should be evaluated.
        """
        return self._measurer.prefetching([self.space.nearest(solution) for solution in solutions])

    def evaluate_number(self, number: int) -> Outcome[Config]:
        """Evaluate a configuration for the search, using the store and the cutoff.

        Args:
            number: The configuration's index in `space`.

        Returns:
            The outcome, whose cost is the time in milliseconds, or infinity after a failure.
        """
        return self._outcome(number, self._measurer.measure_candidate(number))

    def measure(self, config: Mapping[str, Any]) -> Measurement:
        """Build, check and time a configuration, without reusing the store or stopping early.

        Args:
            config: A value for each parameter. If it breaks the kernel's constraints or the
                device's limits, the nearest valid configuration is measured, with a warning.

        Returns:
            The measurement.
        """
        if rejection := self._rejection(config):
            warnings.warn(f"{rejection.message}, which is measured instead", stacklevel=2)
        return self._measurer.measure_fully(self.space.nearest(config))

    def check(self, config: Mapping[str, Any]) -> Measurement:
        """Build exactly this configuration and check its result, without timing it.

        Args:
            config: A value for each parameter. It is never repaired.

        Returns:
            A measurement without samples. Its status is `invalid` if the configuration breaks
            the kernel's constraints or the device's limits, and then nothing was run.
        """
        return self._rejection(config) or self._measurer.check(self.space.nearest(config))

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
        """Take a new measurement of the reference configuration.

        Returns:
            The outcome, whose cost is the time in milliseconds.

        Raises:
            DeviceError: The reference configuration failed.
        """
        outcome = self._outcome(self.space.nearest(self.reference), self.measure(self.reference))
        if not outcome.feasible:
            raise DeviceError(
                f"the reference configuration of {self.kernel.name} failed on {self.device} "
                f"({outcome.details['status']}): {outcome.details['message']}"
            )
        return outcome

    def confirm(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        """End a run by choosing its `winner`, and warn if the winner's time is unreliable.

        Args:
            ranked: The run's outcomes, best first.

        Returns:
            The winner's outcome, or the search's best if a full disk prevents re-timing.
        """
        try:
            outcome = self.winner(ranked)
        except CannotContinue as error:
            warnings.warn(
                f"the best configurations weren't timed again, so the time is optimistic: {error}",
                stacklevel=3,
            )
            best = ranked[0]
            return replace(best, details={**best.details, **speedup_details(best.cost, math.inf)})
        finally:
            self._measurer.flush()
        if outcome.feasible and (warning := outcome.details["statistics"]["warning"]):
            warnings.warn(f"for the winner, {warning}", SeveralStatesWarning, stacklevel=3)
        return outcome

    def winner(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        """Re-time the top `finalists` configurations, interleaved, to remove selection bias.

        If all of them fail when they are re-timed, the next best are tried. The winner's details
        include the speed-up over the reference, the statistics of its samples, and any ties.

        Args:
            ranked: The run's outcomes, best first.

        Returns:
            The outcome of the configuration with the lowest median time over the rounds.
        """
        working = list(dict.fromkeys(self.space.nearest(o.solution) for o in ranked if o.feasible))
        statistic, outcome = find_statistic(self.settings.statistic), ranked[0]
        number = self.space.nearest(self.reference)
        for start in range(0, len(working), self.finalists):
            top = {n: RetimedConfig(n) for n in working[start : start + self.finalists]}
            reference = top.get(number, RetimedConfig(number))
            baseline = None if number in top else reference
            retimed = retime_interleaved(
                self._measurer.measure_fully, statistic, [*top.values()], self.rounds, baseline
            )
            if not retimed[0].failure:
                return self._winner_outcome(retimed, reference)
            outcome = self._outcome(retimed[0].number, retimed[0].failure)
        details = {**outcome.details, **speedup_details(math.inf, math.inf)}
        return Outcome(outcome.solution, math.inf, math.inf, False, details)

    def _winner_outcome(
        self, retimed: Sequence[RetimedConfig], reference: RetimedConfig
    ) -> Outcome[Config]:
        first, compared = retimed[0], reference.failure or Measurement(Status.OK)
        return self._outcome(
            first.number,
            Measurement(Status.OK, tuple(first.samples)),
            first.time_ms,
            **speedup_details(first.time_ms, reference.time_ms),
            reference_status=compared.status.value,
            reference_message=compared.message,
            statistic=self.settings.statistic,
            statistics=asdict(summarize(first.samples)),
            ties=[self.space[each.number] for each in retimed[1:] if each.tied],
            finalists=[
                {
                    "config": self.space[each.number],
                    "time_ms": each.time_ms,
                    "status": each.failure.status.value if each.failure else Status.OK.value,
                    "tied": each.tied,
                }
                for each in retimed
            ],
            resumed=self._measurer.resumed,
        )

    def _outcome(
        self, number: int, measurement: Measurement, time_ms: float | None = None, **more: Any
    ) -> Outcome[Config]:
        time_ms = time_ms or self.settings.time_ms(measurement)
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
        """Stop the worker processes, and retry any writes to the store that failed."""
        self._measurer.close()


def _fits_device(kernel: Kernel, device: Device, config: Mapping[str, Any]) -> bool:
    _, local_size = kernel.launch(config) if kernel.launch else (1, None)
    group = np.ravel(1 if local_size is None else local_size).tolist()
    return (
        math.prod(group) <= device.max_group_size
        and all(items <= limit for items, limit in zip(group, device.max_group_shape, strict=False))
        and not (kernel.local_memory and kernel.local_memory(config) > device.local_memory)
    )
