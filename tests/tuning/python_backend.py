"""A minimal backend, defined outside the package, whose kernels are Python functions."""

import platform
import time

import numpy as np

from regal_env import InOut, Output, Status
from regal_env.toolkit.tuning import Backend, Device, ExecutionError, Executor


class PythonBackend(Backend):
    """The source defines a function that writes its outputs in place. Parameters are globals."""

    line_comment = "# "

    def choose_device(self, wanted):
        return Device(0, "host", "cpu", "Python", platform.python_version())

    def load(self, device, arguments):
        return PythonExecutor(arguments)

    def specialize(self, source, values):
        return "".join(f"{name} = {value!r}\n" for name, value in values.items()) + source


class PythonExecutor(Executor):
    def __init__(self, arguments):
        self.arguments = arguments
        self.values = [a.before().copy() if isinstance(a, Output) else a for a in arguments]

    def build(self, program):
        namespace = {}
        try:
            exec(program.source, namespace)
        except Exception as error:
            raise ExecutionError(Status.BUILD_FAILED, repr(error)) from None
        self.function = namespace[program.name]

    def run(self, limit_ms):
        return self.launch(reset=Output)

    def check(self):
        for argument, value in zip(self.arguments, self.values, strict=True):
            if isinstance(argument, Output) and (mismatch := argument.mismatch(value)):
                raise ExecutionError(Status.WRONG_RESULT, mismatch)

    def time(self, launches):
        return sum(self.launch(reset=InOut) for _ in range(launches))

    def call(self, inputs):
        values = [v if new is None else new for v, new in zip(self.values, inputs, strict=True)]
        self.function(*values)
        return [v for v, a in zip(values, self.arguments, strict=True) if isinstance(a, Output)]

    def launch(self, reset):
        for argument, value in zip(self.arguments, self.values, strict=True):
            if isinstance(argument, reset):
                np.copyto(value, argument.before())
        began = time.perf_counter()
        self.function(*self.values)
        return (time.perf_counter() - began) * 1000
