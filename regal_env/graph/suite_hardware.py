"""The hardware that each bundled suite is meant for, and the warning when a graph gets another."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from regal_env.graph.graph import Graph

SUITE_HARDWARE: Mapping[str, Mapping[str, Any]] = {
    "synthetic-v1": {},
    "training-v1": {},
    "models-v1": {"bandwidth": "150GB/s", "latency": "5us", "memory_limit": "auto"},
    "models-v2": {"bandwidth": "150GB/s", "latency": "5us", "memory_limit": "auto"},
}


class SuiteHardwareWarning(UserWarning):
    """A warning that a graph runs without its suite's hardware, or with another suite's."""


def hardware_of_suite(graph: Graph) -> Mapping[str, Any] | None:
    """Return the hardware of the bundled suite that a graph was taken from.

    Args:
        graph: Any graph. A suite's graphs are recognised by the suite's name at the start of
            theirs.

    Returns:
        Keywords for `GraphProblem`, or None if the graph isn't from a bundled suite.
    """
    suite, slash, _ = graph.name.partition("/")
    return dict(SUITE_HARDWARE[suite]) if slash and suite in SUITE_HARDWARE else None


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
    for name, expected in intended:
        keys = [key for key in {**expected, **applied} if key not in given]
        if differing := [key for key in keys if expected.get(key) != applied.get(key)]:
            warnings.warn(
                f"{name or 'a graph'} runs with {_describe(applied, differing)} here, but with "
                f"{_describe(expected, differing)} when it is given alone and by name, so its "
                f"results aren't comparable. Set {' and '.join(differing)} to choose explicitly",
                SuiteHardwareWarning,
                stacklevel=3,
            )
            return


def _describe(hardware: Mapping[str, Any], keys: Iterable[str]) -> str:
    return ", ".join(f"{key}={hardware[key]!r}" if key in hardware else f"no {key}" for key in keys)
