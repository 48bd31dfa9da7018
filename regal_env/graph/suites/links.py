"""Warning when a graph runs on other hardware than it would if it were named alone."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any


class SuiteHardwareWarning(UserWarning):
    """A graph doesn't get the links of its own suite, or gets those of another suite."""


def warn_of_other_hardware(
    intended: Iterable[tuple[str, Mapping[str, Any]]],
    applied: Mapping[str, Any],
    given: Collection[str],
) -> None:
    """Warn once if any graph gets a setting that neither its suite nor the user chose.

    Args:
        intended: Each graph's name, and the `GraphProblem` keywords that it is meant for.
        applied: The keywords that all of them get by default.
        given: The keywords that the user set, which need no warning.
    """
    for name, own in intended:
        keys = [key for key in {**own, **applied} if key not in given]
        if differing := [key for key in keys if own.get(key) != applied.get(key)]:
            warnings.warn(
                f"{name or 'a graph'} runs with {_describe(applied, differing)} here, but with "
                f"{_describe(own, differing)} when it is given alone and by name, so its results "
                f"aren't comparable. Set {' and '.join(differing)} to choose explicitly",
                SuiteHardwareWarning,
                stacklevel=3,
            )
            return


def _describe(hardware: Mapping[str, Any], keys: Iterable[str]) -> str:
    return ", ".join(f"{key}={hardware[key]!r}" if key in hardware else f"no {key}" for key in keys)
