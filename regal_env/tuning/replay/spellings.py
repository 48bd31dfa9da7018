"""How other tools spell units of time, rates and failures."""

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
"""The milliseconds in each unit."""

NO_TIME = 1e20
"""From here up, a time stands for a failure, as in Kernel Tuner's older files."""

RATE = (
    "[kmgt]?flops|[gt]ops|[kmgt]bps|(?:[kmgt]?flops?|[kmgt](?:i?b|ops?)) (?:per )?(?:s|sec|second)"
)
"""A pattern for the `name_words` of a rate, such as GFLOP/s or GB/s."""

KERNEL_TUNER_FAILURES = {
    "ErrorConfig": Status.FAILED,
    "InvalidConfig": Status.FAILED,
    "CompilationFailedConfig": Status.BUILD_FAILED,
    "RuntimeFailedConfig": Status.LAUNCH_FAILED,
}
"""What Kernel Tuner writes in place of a result."""

_FAILURES = {
    **{status.value: status for status in Status if status is not Status.OK},
    **dict.fromkeys(("fail", "error", "invalid", "inf", "infinity"), Status.FAILED),
    "timeout": Status.TIMED_OUT,
    **{word.casefold(): status for word, status in KERNEL_TUNER_FAILURES.items()},
}


def plain(words: str) -> str:
    """In one spelling of letter case, spaces, and signs such as micro."""
    return " ".join(unicodedata.normalize("NFKC", words).casefold().split())


def name_words(name: str) -> str:
    """A quantity's name as plain words between spaces: `GFLOP/s` gives `gflop s`."""
    return " ".join(re.findall(r"[^\W_]+", plain(name)))


def failure_named(word: str) -> Status | None:
    """The failure that a word in place of a time stands for."""
    return _FAILURES.get(word.strip().casefold().replace(" ", "_"))
