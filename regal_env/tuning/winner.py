"""Using a tuned configuration: as a file, as OpenCL source, and as a function on NumPy arrays."""

import json
import textwrap
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from regal_env._io.documents import read_json
from regal_env._io.files import PathLike, write_whole
from regal_env.core.errors import DeviceError, InputError
from regal_env.tuning.arguments import Argument, InOut, Output, layout
from regal_env.tuning.backends.opencl.devices import choose_device
from regal_env.tuning.backends.opencl.includes import (
    build_environment,
    unexpanded_include,
    without_include_paths,
)
from regal_env.tuning.kernel_registry import KernelLike, make_kernel
from regal_env.tuning.measure.runner import Failed, Runner
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.worker.messages import Device

FORMAT = "regal-env-winner"
VERSION = 2

# A worker's replies say nothing of whose request they answer.
_ONE_CALL_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class _File:
    config: dict[str, bool | int | float | str]


def save_config(path: PathLike, config: Mapping[str, Any], **facts: Any) -> None:
    """Write a winner file. Of all that it holds, only the configuration is read again."""
    version = VERSION if "source" in facts else 1  # Earlier releases can then read a replay's.
    document = {"format": FORMAT, "version": version, "config": dict(config), **facts}
    write_whole(path, f"{json.dumps(document, indent=1, allow_nan=False)}\n".encode())


def load_config(path: PathLike) -> Config:
    """The configuration in a winner file."""
    return read_json(path, _File, format_name=FORMAT, version=VERSION).config


class Winner:
    """A kernel in one configuration.

    Args:
        config: the configuration, or a winner file.
        device, timeout: for calls, as in `KernelProblem`.
        options: the kernel's own keywords, such as `size`.
    """

    def __init__(
        self,
        kernel: KernelLike,
        config: Mapping[str, Any] | PathLike,
        *,
        device: Device | int | str | None = None,
        timeout: float = 120.0,
        **options: Any,
    ) -> None:
        self.kernel = make_kernel(kernel, **options)
        wanted = config if isinstance(config, Mapping) else load_config(config)
        self.config = self.kernel.space.repair(wanted)
        if self.config != wanted:
            raise InputError(f"{dict(wanted)} breaks the constraints of {self.kernel.name}")
        self.program = self.kernel.program(self.config)
        self._device, self._timeout = device, timeout

    def _facts(self) -> dict[str, Any]:
        options = (*self.program.options, *build_environment().values())
        if unknown := unexpanded_include(self.program.source):
            warnings.warn(
                f"the winner isn't self-contained: only the compiler can resolve `{unknown}`, "
                "so the headers have to be shipped with it",
                stacklevel=3,
            )
        return {
            "kernel": self.program.name,
            "size": self.kernel.size,
            "options": options if unknown else without_include_paths(options),
            **self.program.launch._asdict(),
            "arguments": [_describe(argument) for argument in self._arguments],
        }

    @property
    def source(self) -> str:
        """Self-contained OpenCL source. Its head comment says how to launch it."""
        facts = "".join(f"{key}: {json.dumps(value)}\n" for key, value in self._facts().items())
        return f"{textwrap.indent(facts, '// ')}\n{self.program.source}"

    def save(self, path: PathLike, **facts: Any) -> None:
        """Write the configuration, its source and its launch as JSON, with any further `facts`."""
        save_config(path, self.config, **self._facts(), **{"source": self.program.source} | facts)

    def save_source(self, path: PathLike) -> None:
        write_whole(path, self.source.encode())

    def __call__(self, *inputs: ArrayLike) -> Any:
        """Launch on the device, and return the output, or a tuple of several.

        `inputs` are the kernel's arguments less each `Output`, in the shapes that it was tuned for.
        They aren't changed. The first call builds the kernel and checks it against its reference.
        """
        arguments = self._arguments
        wanted = [
            n for n, a in enumerate(arguments) if isinstance(a, InOut) or not isinstance(a, Output)
        ]
        if len(inputs) != len(wanted):
            raise InputError(f"{self.kernel.name} takes {len(wanted)} inputs, not {len(inputs)}")
        given = {n: _like(arguments[n], each, n) for n, each in zip(wanted, inputs, strict=True)}
        try:
            with _ONE_CALL_AT_A_TIME:
                if not self._runner.is_loaded:
                    self._runner.prepare(self.program)
                outputs = self._runner.call([given.get(n) for n in range(len(arguments))])
        except Failed as failed:
            raise DeviceError(f"{self.kernel.name} failed ({failed})") from None
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @cached_property
    def _arguments(self) -> tuple[Argument, ...]:
        return self.kernel.make_arguments()

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._arguments, choose_device(self._device), self._timeout)

    def close(self) -> None:
        """End the worker. The next call starts another."""
        if "_runner" in vars(self):
            self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _describe(argument: Argument) -> str:
    """Describe an argument as `int32 512`, `in float32[64, 64]`, `out ...` or `inout ...`."""
    dtype, shape = layout(argument)
    if isinstance(argument, np.generic):
        return f"{dtype} {argument}"
    role = (
        "inout" if isinstance(argument, InOut) else "out" if isinstance(argument, Output) else "in"
    )
    return f"{role} {dtype}{list(shape)}"


def _like(argument: Argument, given: ArrayLike, position: int) -> Argument:
    (dtype, shape), array = layout(argument), np.asarray(given)
    if array.shape != shape:
        raise InputError(f"argument {position} must have the shape {shape}, not {array.shape}")
    whole_numbers = array.dtype.kind in "iu" and dtype.kind in "iu"
    if not (whole_numbers or np.can_cast(array.dtype, dtype, "same_kind")):
        raise InputError(f"argument {position} must be {dtype}, not {array.dtype}")
    converted = array.astype(dtype, copy=False)
    if whole_numbers and not np.array_equal(converted, array):
        raise InputError(f"argument {position} has values that {dtype} can't hold")
    return converted[()] if isinstance(argument, np.generic) else converted
