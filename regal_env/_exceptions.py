"""The exception classes, which every layer of the package raises."""


class RegalError(Exception):
    """The base class of the errors whose message is written for the user.

    The `regal-env` command prints the message without a traceback, and exits with status 2.

    Examples:
        >>> import regal_env
        >>> try:
        ...     regal_env.load_suite("no-such-suite")
        ... except regal_env.RegalError as error:
        ...     print(type(error).__name__)
        InputError
    """


class InputError(RegalError, ValueError):
    """A file, name or value that the user gave is wrong. This is also a `ValueError`.

    Examples:
        >>> import regal_env
        >>> try:
        ...     regal_env.find_agent("brgka")
        ... except regal_env.InputError as error:
        ...     print(str(error).partition(" Choose")[0])
        unknown agent 'brgka'. Did you mean 'brkga'?
    """


class DeviceError(RegalError, RuntimeError):
    """No OpenCL device is available that can run the kernel. This is also a `RuntimeError`."""


class MissingExtraError(RegalError, ImportError):
    """An optional dependency isn't installed. This is also an `ImportError`."""
