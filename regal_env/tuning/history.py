"""The evaluations of a tuning run: their table, their counts by status, and what to warn about."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regal_env.core.problem import Outcome
from regal_env.tuning.measure.measurement import Status
from regal_env.tuning.space.config_functions import Config

_MESSAGE_LENGTH = 500


class FailedConfigurationsWarning(UserWarning):
    """The reference, a finalist or most of the configurations of a tuning run failed."""


@dataclass(frozen=True)
class HistoryRows:
    """The rows of `Result.history`, which are made only when they are iterated over."""

    outcomes: Sequence[Outcome[Config]]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for outcome in self.outcomes:
            found = {
                "status": outcome.details["status"],
                "time_ms": outcome.cost,
                "message": outcome.details["message"],
            }
            parameters = {
                f"parameter {name}" if name in found else name: value
                for name, value in outcome.solution.items()
            }
            yield parameters | found


def count_statuses(outcomes: Sequence[Outcome[Config]]) -> dict[str, int]:
    """Count the outcomes of each status that occurs, with `ok` first and always present."""
    return {Status.OK.value: 0, **Counter(outcome.details["status"] for outcome in outcomes)}


def failure_warnings(
    best: Outcome[Config], outcomes: Sequence[Outcome[Config]], reference: Config
) -> Iterator[str]:
    """Yield a message for each kind of failure that puts a run's winner in doubt."""
    if best.details.get("reference_status", Status.OK) != Status.OK:
        cause = _cause(best.details["reference_status"], best.details["reference_message"])
        yield (
            f"the reference configuration {reference} failed, so there is no speedup to report. "
            f"It ended as {cause}"
        )
    # A configuration that was stopped for being slow is no sign of a faulty kernel.
    failed = [o for o in outcomes if not o.feasible and o.details["status"] != Status.TOO_SLOW]
    if 2 * len(failed) > len(outcomes):
        counts = ", ".join(f"{n:,} {status}" for status, n in count_statuses(failed).items() if n)
        cause = _cause(failed[0].details["status"], failed[0].details["message"])
        yield (
            f"{len(failed):,} of {len(outcomes):,} configurations failed ({counts}). The first, "
            f"{failed[0].solution}, ended as {cause}"
        )
    finalists: Sequence[Mapping[str, Any]] = best.details.get("finalists", ())
    for each in finalists:
        if each["status"] != Status.OK and each["config"] != reference:
            yield (
                f"{each['config']} worked in the search, but ended as {each['status']} when it "
                "was timed again"
            )


def _cause(status: str, message: str) -> str:
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[:_MESSAGE_LENGTH]}..."
    return f"{status}: {message}" if message else status
