"""The names that other tools use for units of time, rates and failures."""

import re
import unicodedata

from regal_env.tuning.measure.measurement import Status

MILLISECONDS = {
    word: milliseconds
    for milliseconds, words in {
        1e3: "s sec second seconds",
        1.0: "ms msec millisecond milliseconds miliseconds",
        1e-3: "us \N{GREEK SMALL LETTER MU}s usec microsecond microseconds",
        1e-6: "ns nanosecond nanoseconds",
    }.items()
    for word in words.split()
}
"""The length of each unit of time in milliseconds, by its name."""

NO_TIME = 1e20
"""A time at least this large marks a failure, as it does in Kernel Tuner's older files."""

RATE = (
    "[kmgt]?flops|[gt]ops|[kmgt]bps|(?:[kmgt]?flops?|[kmgt](?:i?b|ops?)) (?:per )?(?:s|sec|second)"
)
"""A pattern that matches the name of a rate, such as GFLOP/s or GB/s, after `name_words`."""

KERNEL_TUNER_FAILURES = {
    "ErrorConfig": Status.FAILED,
    "InvalidConfig": Status.FAILED,
    "CompilationFailedConfig": Status.BUILD_FAILED,
    "RuntimeFailedConfig": Status.LAUNCH_FAILED,
}
"""The status for each marker that Kernel Tuner writes in place of a failed result."""

_FAILURES = {
    **{status.value: status for status in Status if status is not Status.OK},
    **dict.fromkeys(("fail", "error", "invalid", "inf", "infinity"), Status.FAILED),
    "timeout": Status.TIMED_OUT,
    **{word.casefold(): status for word, status in KERNEL_TUNER_FAILURES.items()},
}


# Two letters of context keep units such as GiB, mW and GFlops in one piece.
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")


def normalize_name(words: str) -> str:
    """Normalise a name's letter case, whitespace and Unicode variants, such as the micro sign."""
    return " ".join(unicodedata.normalize("NFKC", words).casefold().split())


def name_words(name: str) -> str:
    """Split a name into lower-case words joined by spaces: `GFLOP/s` gives `gflop s`."""
    return " ".join(re.findall(r"[^\W_]+", normalize_name(_CAMEL_CASE_BOUNDARY.sub(" ", name))))


def failure_named(word: str) -> Status | None:
    """Return the failure status that a word such as `timeout` denotes, or None."""
    return _FAILURES.get(word.strip().casefold().replace(" ", "_"))
