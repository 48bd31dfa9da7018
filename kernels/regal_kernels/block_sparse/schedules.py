"""The block-sparse kernel's search space and launch sizes. block_sparse.cl has the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from regal_env import Launch, ParameterSpace
from regal_env.toolkit.tuning import Config, Rule

VALUES: dict[str, tuple[Any, ...]] = {
    "SCHEDULE": ("PTP", "PEP", "PRWB", "BOTH", "PROB"),
    "BLOCK_THREADS": (1, 2, 4, 8, 16, 32),
    "COLUMN_THREADS": (1, 2, 4, 8, 16, 32),
    "GROUP_N": (1, 2, 4, 8, 16, 32, 64),
    "GROUP_M": (1, 2, 4, 8),
    "WORK_N": (1, 2, 4),
    "WORK_M": (1, 2, 4, 8),
    "VECTOR": (1, 2, 4, 8, 16),
    "UNROLL": (0, 1, 2, 4),
    "STAGE_X": (0, 1),
}

_MAX_THREADS = 256
_MAX_SUMS = 128
"""The most float accumulators that a thread may have. More fit no device's registers."""
_MAX_UNROLLED = 32
"""The limit on a thread's outputs times UNROLL. Unrolling further only slows the build."""


def configuration(schedule: str, **others: int) -> Config:
    """Make a complete configuration from a schedule and some parameter values.

    Args:
        schedule: One of `VALUES["SCHEDULE"]`.
        **others: Values of other parameters. Those that are left out get their first value.

    Returns:
        A value for each parameter.
    """
    return {name: values[0] for name, values in VALUES.items()} | {"SCHEDULE": schedule, **others}


def power_of_two(number: int) -> int:
    """Return the smallest power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()


@dataclass(frozen=True)
class Shape:
    """The matrix and block sizes of one problem. Its methods take a configuration, `c`."""

    m: int
    n: int
    k: int
    block_n: int
    block_k: int

    @property
    def space(self) -> ParameterSpace:
        max_rows = VALUES["GROUP_M"][-1] * VALUES["WORK_M"][-1]
        return _space(min(power_of_two(self.m), max_rows), self.block_n, self.block_k)

    @property
    def macros(self) -> dict[str, int]:
        return {"BLOCK_N": self.block_n, "BLOCK_K": self.block_k, "MAX_K": power_of_two(self.k)}

    @property
    def features(self) -> dict[str, Rule]:
        return {
            "threads of a team": _reduction_threads,
            "threads of a group": _threads,
            "outputs of a thread": self.outputs,
            "work-groups": self.groups,
            "threads in all": self.all_threads,
            "columns taken at once": _columns_at_once,
        }

    def tile_n(self, c: Mapping[str, Any]) -> Any:
        return c["WORK_N"] + (c["SCHEDULE"] == "PTP") * (self.block_n - c["WORK_N"])

    def outputs(self, c: Mapping[str, Any]) -> Any:
        return c["WORK_M"] * self.tile_n(c)

    def groups(self, c: Mapping[str, Any]) -> Any:
        along_n, along_m = self._grid(c)
        return along_n * along_m

    def all_threads(self, c: Mapping[str, Any]) -> Any:
        return self.groups(c) * _threads(c)

    def launch(self, c: Mapping[str, Any]) -> Launch:
        (along_n, along_m), width = self._grid(c), _reduction_threads(c) * c["GROUP_N"]
        return Launch((along_n * width, along_m * c["GROUP_M"]), (width, c["GROUP_M"]))

    def local_memory(self, c: Mapping[str, Any]) -> Any:
        team = _reduction_threads(c)
        staged = c["STAGE_X"] * c["GROUP_M"] * c["WORK_M"] * power_of_two(self.k)
        # Partial sums are padded if 16 or more threads share them: see PARTIALS in the source.
        partials = c["GROUP_N"] * c["GROUP_M"] * self.outputs(c) * (team + 4 * (team >= 16))
        return 4 * (staged + (team > 1) * partials)

    def divides(self, c: Mapping[str, Any]) -> Any:
        """Return whether tiles and vectors divide a block, and every thread has work to do."""
        return (
            (self.block_n % c["WORK_N"] == 0)
            & (self.block_k % c["VECTOR"] == 0)
            & (c["COLUMN_THREADS"] * c["VECTOR"] <= self.block_k)
            & (c["GROUP_M"] * c["WORK_M"] <= power_of_two(self.m))
        )

    def is_within_limits(self, c: Mapping[str, Any]) -> Any:
        """Return whether a thread's accumulators and unrolled code are small enough."""
        outputs = self.outputs(c)
        return (outputs * c["VECTOR"] <= _MAX_SUMS) & (
            (c["UNROLL"] <= 1) | (outputs * c["UNROLL"] <= _MAX_UNROLLED)
        )

    def is_not_duplicate(self, c: Mapping[str, Any]) -> Any:
        """Return False for one of the two schedule names that give the same code.

        PEP with a tile as wide as a block is the same as PTP, and is excluded. If blocks have only
        one row, PTP is excluded instead.
        """
        if self.block_n == 1:
            return c["SCHEDULE"] != "PTP"
        return (c["SCHEDULE"] != "PEP") | (c["WORK_N"] < self.block_n)

    def _grid(self, c: Mapping[str, Any]) -> tuple[Any, Any]:
        rows_n, rows_m = c["GROUP_N"] * self.tile_n(c), c["GROUP_M"] * c["WORK_M"]
        return -(-self.n // rows_n), -(-self.m // rows_m)


@lru_cache(maxsize=16)
def _space(m: int, block_n: int, block_k: int) -> ParameterSpace:
    """Return the search space for this M and block size. It doesn't depend on N or K."""
    shape = Shape(m, block_n, block_k, block_n, block_k)
    shape_constraints = shape.divides, shape.is_within_limits, shape.is_not_duplicate
    return ParameterSpace(
        VALUES,
        [*shape_constraints, _threads_match_schedule, _group_is_small],
        active={
            "BLOCK_THREADS": _splits_blocks,
            "COLUMN_THREADS": _splits_columns,
            "WORK_N": _chooses_tile,
        },
    )


def _splits_blocks(c: Mapping[str, Any]) -> Any:
    return (c["SCHEDULE"] == "PROB") | (c["SCHEDULE"] == "BOTH")


def _splits_columns(c: Mapping[str, Any]) -> Any:
    return (c["SCHEDULE"] == "PRWB") | (c["SCHEDULE"] == "BOTH")


def _chooses_tile(c: Mapping[str, Any]) -> Any:
    return c["SCHEDULE"] != "PTP"


def _threads_match_schedule(c: Mapping[str, Any]) -> Any:
    """Return whether there are several threads along exactly the dimensions the schedule splits.

    With one thread, a schedule would duplicate another. The `active` rules also exclude threads
    along other dimensions, but doing so here saves most of the calls to later constraints.
    """
    has_several = (c["BLOCK_THREADS"] > 1, c["COLUMN_THREADS"] > 1)
    return has_several == (_splits_blocks(c), _splits_columns(c))


def _group_is_small(c: Mapping[str, Any]) -> Any:
    return _threads(c) <= _MAX_THREADS


def _reduction_threads(c: Mapping[str, Any]) -> Any:
    """Return the number of threads that share one sum. An inactive factor has the value 1."""
    return c["BLOCK_THREADS"] * c["COLUMN_THREADS"]


def _threads(c: Mapping[str, Any]) -> Any:
    return _reduction_threads(c) * c["GROUP_N"] * c["GROUP_M"]


def _columns_at_once(c: Mapping[str, Any]) -> Any:
    return c["COLUMN_THREADS"] * c["VECTOR"]
