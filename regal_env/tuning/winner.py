"""Using a tuned configuration: as a JSON file, as source text, or as a function on arrays."""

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
from regal_env._io.files import PathLike, write_atomic
from regal_env.core.errors import DeviceError, InputError
from regal_env.tuning.arguments import Argument, InOut, Output, array_type, layout
from regal_env.tuning.backends.protocol import Device
from regal_env.tuning.kernel_registry import KernelLike, make_kernel
from regal_env.tuning.measure.measurement import ExecutionError
from regal_env.tuning.measure.runner import Runner
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.worker.messages import Call, Load

FORMAT = "regal-env-winner"
VERSION = 2

# Calls are serialised, because a worker's replies don't say which request they answer.
_CALL_LOCK = threading.Lock()


@dataclass(frozen=True)
class _WinnerFile:
    config: dict[str, bool | int | float | str]


def save_config(path: PathLike, config: Mapping[str, Any], **facts: Any) -> None:
    """Write a winner file. `facts` are extra JSON fields, which `load_config` doesn't read."""
    version = VERSION if "source" in facts else 1  # Older releases can read version 1.
    document = {"format": FORMAT, "version": version, "config": dict(config), **facts}
    write_atomic(path, f"{json.dumps(document, indent=1, allow_nan=False)}\n".encode())


def load_config(path: PathLike) -> Config:
    """Read the configuration from a winner file.

    Args:
        path: A file from `Winner.save` or `regal-env tune --out`.

    Returns:
        The value of each parameter.

    Raises:
        InputError: The file is missing, damaged or of another kind.
    """
    return read_json(path, _WinnerFile, format_name=FORMAT, version=VERSION).config


class Winner:
    """A kernel in one configuration, usually a tuned one, which can be exported or called.

    The first call starts a worker process. Use `close` or a `with` block to stop it.

    Args:
        kernel: A `Kernel`, or a function, installed name, `"module:name"` or `"file.py"` that gives
            one.
        config: A value for each parameter, or the path of a winner file.
        device: The device that calls run on, chosen as in `KernelProblem`.
        timeout: The seconds allowed for building and checking the kernel, and for each call.
        **options: Keyword arguments for the function that creates the kernel, such as `size`.

    Attributes:
        kernel: The kernel.
        config: The configuration.
        program: The configuration's source text, compiler options and launch sizes.

    Raises:
        InputError: The configuration isn't in the kernel's search space.

    Examples:
        ```python
        with KernelProblem("sgemm", size=256) as problem:
            result = solve(problem, "bayes", budget=30)
        with Winner("sgemm", result.solution, size=256) as winner:
            winner.save("winner.json")
            c = winner(a, b)
        ```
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

    def _metadata(self) -> dict[str, Any]:
        """Return what another program needs to build and launch the exported source."""
        if unknown := self.kernel.backend.unresolved_include(self.program.source):
            warnings.warn(
                f"the winner isn't self-contained: only the compiler can resolve `{unknown}`, "
                "so the headers have to be shipped with it",
                stacklevel=3,
            )
        return {
            "kernel": self.program.name,
            "size": self.kernel.size,
            "options": self.kernel.backend.export_options(self.program),
            **self.program.launch._asdict(),
            "arguments": [_describe(argument) for argument in self._arguments],
        }

    @property
    def source(self) -> str:
        """The source with its headers inlined, after a comment on how to build and launch it."""
        header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in self._metadata().items())
        return f"{textwrap.indent(header, self.kernel.backend.line_comment)}\n{self.program.source}"

    def save(self, path: PathLike, **facts: Any) -> None:
        """Write a winner file: the configuration, its source and how to launch it, as JSON.

        Args:
            path: The file to write.
            **facts: Extra JSON fields, such as the measured time.
        """
        save_config(
            path, self.config, **self._metadata(), **{"source": self.program.source} | facts
        )

    def save_source(self, path: PathLike) -> None:
        """Write `source` to a file, which can be built without this package.

        Args:
            path: The file to write.
        """
        write_atomic(path, self.source.encode())

    def __call__(self, *inputs: ArrayLike) -> Any:
        """Launch the kernel on new inputs. The first call builds it and checks its result.

        Args:
            *inputs: The kernel's arguments in order, leaving out each `Output` but not an `InOut`.
                They must have the shapes that the kernel was created for, and are never modified.

        Returns:
            The output array, or a tuple if the kernel has several outputs.

        Raises:
            InputError: An input is missing, or has the wrong shape or type.
            DeviceError: The kernel failed to build or run, or failed its check.
        """
        arguments = self._arguments
        wanted = [
            n for n, a in enumerate(arguments) if isinstance(a, InOut) or not isinstance(a, Output)
        ]
        if len(inputs) != len(wanted):
            raise InputError(f"{self.kernel.name} takes {len(wanted)} inputs, not {len(inputs)}")
        given = {
            n: _convert_input(arguments[n], each, n) for n, each in zip(wanted, inputs, strict=True)
        }
        try:
            with _CALL_LOCK:
                if not self._runner.is_loaded:
                    self._runner.prepare(self.program)
                outputs = self._runner.run_prepared(
                    Call(tuple(map(given.get, range(len(arguments)))))
                )
        except ExecutionError as error:
            raise DeviceError(f"{self.kernel.name} failed ({error})") from None
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @cached_property
    def _arguments(self) -> tuple[Argument, ...]:
        return self.kernel.make_arguments()

    @cached_property
    def _runner(self) -> Runner:
        device = self.kernel.backend.choose_device(self._device)
        return Runner(Load(self.kernel.backend.load, device, self._arguments), self._timeout)

    def close(self) -> None:
        """Stop the worker process. A later call starts a new one."""
        if "_runner" in vars(self):
            self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _describe(argument: Argument) -> str:
    """Describe an argument as `int32 512`, `in float32[64, 64]`, `out ...` or `inout ...`."""
    if isinstance(argument, np.generic):
        return f"{argument.dtype} {argument}"
    role = "out" if isinstance(argument, Output) else "in"
    return f"{'inout' if isinstance(argument, InOut) else role} {array_type(argument)}"


def _convert_input(argument: Argument, given: ArrayLike, position: int) -> Argument:
    """Convert an input to the type of the argument that it replaces, or raise `InputError`."""
    (dtype, shape), array = layout(argument), np.asarray(given)
    if array.shape != shape:
        raise InputError(f"argument {position} must have the shape {shape}, not {array.shape}")
    are_integers = array.dtype.kind in "iu" and dtype.kind in "iu"
    if not (are_integers or np.can_cast(array.dtype, dtype, "same_kind")):
        raise InputError(f"argument {position} must be {dtype}, not {array.dtype}")
    converted = array.astype(dtype, copy=False)
    if are_integers and not np.array_equal(converted, array):
        raise InputError(f"argument {position} has values that {dtype} can't hold")
    return converted[()] if isinstance(argument, np.generic) else converted
