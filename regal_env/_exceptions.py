"""The exception classes, which every layer of the package raises."""


class RegalError(Exception):
    """A failure whose message is meant for the user. The command prints it and exits 2."""


class InputError(RegalError, ValueError):
    """A file, name or value is wrong."""


class DeviceError(RegalError, RuntimeError):
    """No OpenCL device can do the work."""


class MissingExtraError(RegalError, ImportError):
    """An optional dependency isn't installed."""
