"""A check that a file's declared objective is equivalent to minimising the time."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from regal_env.core.errors import InputError
from regal_env.tuning.measure.measurement import Status
from regal_env.tuning.replay.recording import Row
from regal_env.tuning.replay.spellings import RATE, name_words

_TIME = "(?:(?:kernel|run|exec|execution) ?)?time(?: ms)?"


def other_objectives(name: str, stated: Iterable[Any]) -> list[str]:
    """Return the distinct objectives, other than `time`, that a file declares.

    Args:
        name: The file's name, for messages.
        stated: The file's objective fields, each a name, a list of names or None.

    Returns:
        The objectives' names.
    """
    names = [each for item in stated for each in (item if isinstance(item, list) else [item])]
    for each in names:
        if not isinstance(each, str | None):
            raise InputError(f"{name}: an objective must be a name, not {each!r:.200}")
    return [each for each in dict.fromkeys(names) if each and name_words(each) != "time"]


def rows_meeting_objectives(
    name: str,
    objectives: Sequence[str],
    rows: Iterable[Row],
    measurements: Iterable[Mapping[str, Any]],
) -> list[Row]:
    """Read the rows, and check that each objective ranks them in the same order as their times.

    A file doesn't say whether its objective is to be minimised or maximised. So only another name
    for the time, or a rate such as GFLOP/s, can be shown to agree with the times.

    Args:
        name: The file's name, for messages.
        objectives: The file's objectives other than `time`.
        rows: The results. They are read only if all objectives are times or rates.
        measurements: For each row, the measured values by name.

    Returns:
        The rows.
    """
    for objective in objectives:
        if not re.fullmatch(f"{_TIME}|{RATE}|throughput", name_words(objective)):
            raise _refusal(name, objective, "and a replay minimises time")
    rows = list(rows)
    if not objectives:
        return rows
    worked = [pair for pair in zip(rows, measurements, strict=True) if pair[0].status is Status.OK]
    times = np.array([row.time_ms for row, _ in worked])
    for objective in objectives:
        is_time = re.fullmatch(_TIME, name_words(objective))
        values = [
            measured.get(objective, row.time_ms if is_time else None) for row, measured in worked
        ]
        if not {*map(type, values)} <= {int, float}:
            raise _refusal(name, objective, "for which some results have no number")
        costs = np.array(values, dtype=np.float64) * (1 if is_time else -1)
        if not (np.diff(costs[np.lexsort((costs, times))]) >= 0).all():
            raise _refusal(name, objective, "which doesn't rank the results as their times do")
    return rows


def _refusal(name: str, objective: str, cause: str) -> InputError:
    return InputError(
        f"{name}: its objective is {objective!r}, {cause}. To replay the times that it also "
        'records, pass objective="time" (--objective time)'
    )
