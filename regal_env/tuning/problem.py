"""Tuning one kernel on one device, as a problem for agents."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regal_env.core.errors import DeviceError, InputError, whole_number
from regal_env.core.problem import Floats, Outcome, Parameter, Problem
from regal_env.tuning.devices import choose_device
from regal_env.tuning.kernel import Kernel, make_kernel
from regal_env.tuning.messages import Device, Status
from regal_env.tuning.runner import Runner
from regal_env.tuning.space import Config, ParameterSpace


class KernelProblem(Problem[Config]):
    """Find a kernel's fastest configuration. Cost and score are milliseconds; a failure's are inf.

    Args:
        kernel: a `Kernel`, or the name of one (or `"module:callable"`) to make with `options`.
        device: an index from `regal-env devices`, `"gpu"`, `"cpu"`, or part of a name. By
            default a GPU if one works, else a CPU.
        repeats: timed launches after the warm-up. The fastest is the configuration's time.
        timeout: seconds allowed for one configuration's build and launches together.
        options: the kernel's own keywords, such as `size`.

    Attributes:
        space: the kernel's space, less what the device's limits rule out.
        reference: the kernel's reference configuration, or the nearest that the device allows.
    """

    family = "kernel"
    kernel: Kernel
    device: Device
    space: ParameterSpace
    reference: Config
    _runner: Runner

    def __init__(
        self,
        kernel: Kernel | str,
        *,
        device: Device | int | str | None = None,
        repeats: int = 5,
        timeout: float = 120.0,
        **options: Any,
    ) -> None:
        if isinstance(kernel, Kernel) and options:
            raise InputError(f"a Kernel is already made, and takes no {', '.join(options)}")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        repeats = whole_number("repeats", repeats)
        self.kernel = kernel if isinstance(kernel, Kernel) else make_kernel(str(kernel), **options)
        self.device = device if isinstance(device, Device) else choose_device(device)
        try:
            self.space = self.kernel.space.restricted(partial(_fits, self.kernel, self.device))
        except InputError:
            raise DeviceError(
                f"no configuration of {self.kernel.name} fits the limits of {self.device}"
            ) from None
        self.reference = self.space.repair(self.kernel.reference)
        self._runner = Runner(self.kernel, self.device, repeats=repeats, timeout=timeout)

    @property
    def num_keys(self) -> int:
        return len(self.space.shape)

    @property
    def num_solutions(self) -> int:
        return len(self.space)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return tuple(Parameter(name, values) for name, values in self.space.values.items())

    def decode(self, keys: ArrayLike) -> Config:
        """A key for each parameter: [0, 1] is cut into equal parts, one for each value."""
        (row,) = self.check_keys(np.asarray(keys)[None])
        shape = np.array(self.space.shape)
        position = np.minimum((row * shape).astype(np.int64), shape - 1)
        return self.space.repair(self.space.config_at(position))

    def sample_keys(self, rng: np.random.Generator, count: int) -> Floats:
        """Keys of valid configurations, each as likely as any other."""
        positions = self.space.positions(rng.integers(len(self.space), size=count))
        return (positions + 0.5) / self.space.shape

    def from_parameters(self, values: Mapping[str, Any]) -> Config:
        return self.space.repair(values)

    def is_valid(self, solution: Config) -> bool:
        return solution in self.space

    def identity(self, solution: Config) -> Hashable:
        return tuple(self.space.repair(solution).values())

    def evaluate(self, solution: Config) -> Outcome[Config]:
        """Time a configuration, or the nearest valid one, which is then the outcome's."""
        config = self.space.repair(solution)
        measurement = self._runner.measure(config)
        time_ms, worked = measurement.time_ms, measurement.status is Status.OK
        details = {
            "status": measurement.status.value,
            "message": measurement.message,
            "samples_ms": measurement.samples_ms,
            "gflops": self.kernel.flops / time_ms / 1e6 if self.kernel.flops and worked else None,
            "device": str(self.device),
        }
        return Outcome(config, time_ms, time_ms, worked, details)

    def evaluate_reference(self) -> Outcome[Config]:
        """A fresh timing of the reference configuration, which has to work."""
        outcome = self.evaluate(self.reference)
        if not outcome.feasible:
            raise DeviceError(
                f"the reference configuration of {self.kernel.name} failed on {self.device} "
                f"({outcome.details['status']}): {outcome.details['message']}"
            )
        return outcome

    def confirm(self, ranked: Sequence[Outcome[Config]]) -> Outcome[Config]:
        """Time the winner again, as its first time was the luckiest. If it now fails, the next."""
        reported = ranked[0]
        for outcome in ranked:
            if outcome.feasible:
                reported = self.evaluate(outcome.solution)
                if reported.feasible:
                    break
        return reported

    def explain_infeasible(self, best: Outcome[Config]) -> str:
        return (
            f"no configuration worked on {self.device}. One ended as {best.details['status']}: "
            f"{best.details['message']}"
        )

    def close(self) -> None:
        self._runner.close()


def _fits(kernel: Kernel, device: Device, config: Mapping[str, Any]) -> Any:
    group = kernel.launch(config).local_size
    fits = reduce(np.multiply, group) <= device.max_group_size
    for items, limit in zip(group, device.max_group_shape, strict=False):
        fits = fits & (items <= limit)
    if kernel.local_memory:
        fits = fits & (kernel.local_memory(config) <= device.local_memory)
    return fits
