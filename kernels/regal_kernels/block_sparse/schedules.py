"""The space of schedules, and what a configuration means for a launch. See block_sparse.cl."""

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
"""Floats that a thread adds up in. More fit the registers of no device."""
_MAX_UNROLLED = 32
"""Outputs times UNROLL. More only make the build slow."""


def configuration(schedule: str, **others: int) -> Config:
    """A schedule, with every parameter that isn't given at its first value."""
    return {name: values[0] for name, values in VALUES.items()} | {"SCHEDULE": schedule, **others}


def power_of_two(number: int) -> int:
    """The least that is at least `number`."""
    return 1 << (number - 1).bit_length()


@dataclass(frozen=True)
class Shape:
    """The sizes of a case. Its methods are functions of a configuration."""

    m: int
    n: int
    k: int
    block_n: int
    block_k: int

    @property
    def space(self) -> ParameterSpace:
        tallest = VALUES["GROUP_M"][-1] * VALUES["WORK_M"][-1]
        return _space(min(power_of_two(self.m), tallest), self.block_n, self.block_k)

    @property
    def macros(self) -> dict[str, int]:
        return {"BLOCK_N": self.block_n, "BLOCK_K": self.block_k, "MAX_K": power_of_two(self.k)}

    @property
    def features(self) -> dict[str, Rule]:
        return {
            "threads of a team": _team,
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
        (along_n, along_m), width = self._grid(c), _team(c) * c["GROUP_N"]
        return Launch((along_n * width, along_m * c["GROUP_M"]), (width, c["GROUP_M"]))

    def local_memory(self, c: Mapping[str, Any]) -> Any:
        team = _team(c)
        staged = c["STAGE_X"] * c["GROUP_M"] * c["WORK_M"] * power_of_two(self.k)
        # A large team's sums are padded, as by PARTIALS in the source.
        partials = c["GROUP_N"] * c["GROUP_M"] * self.outputs(c) * (team + 4 * (team >= 16))
        return 4 * (staged + (team > 1) * partials)

    def divides(self, c: Mapping[str, Any]) -> Any:
        """Tiles and vectors divide a block, and no thread is idle for want of columns or rows."""
        return (
            (self.block_n % c["WORK_N"] == 0)
            & (self.block_k % c["VECTOR"] == 0)
            & (c["COLUMN_THREADS"] * c["VECTOR"] <= self.block_k)
            & (c["GROUP_M"] * c["WORK_M"] <= power_of_two(self.m))
        )

    def is_modest(self, c: Mapping[str, Any]) -> Any:
        outputs = self.outputs(c)
        return (outputs * c["VECTOR"] <= _MAX_SUMS) & (
            (c["UNROLL"] <= 1) | (outputs * c["UNROLL"] <= _MAX_UNROLLED)
        )

    def is_not_ptp_again(self, c: Mapping[str, Any]) -> Any:
        """PEP with a tile a block wide is PTP. Where blocks are one row high it keeps its name."""
        if self.block_n == 1:
            return c["SCHEDULE"] != "PTP"
        return (c["SCHEDULE"] != "PEP") | (c["WORK_N"] < self.block_n)

    def _grid(self, c: Mapping[str, Any]) -> tuple[Any, Any]:
        rows_n, rows_m = c["GROUP_N"] * self.tile_n(c), c["GROUP_M"] * c["WORK_M"]
        return -(-self.n // rows_n), -(-self.m // rows_m)


@lru_cache(maxsize=16)
def _space(m: int, block_n: int, block_k: int) -> ParameterSpace:
    """It is the same for every N and K."""
    shape = Shape(m, block_n, block_k, block_n, block_k)
    return ParameterSpace(
        VALUES,
        [shape.divides, shape.is_modest, shape.is_not_ptp_again, _shares_out, _group_is_small],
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


def _shares_out(c: Mapping[str, Any]) -> Any:
    """A schedule has several threads along exactly the dimensions that it splits.

    With one thread it would duplicate another schedule. The `active` rules also exclude threads
    along other dimensions, but doing so here spares later constraints most of their calls.
    """
    has_several = (c["BLOCK_THREADS"] > 1, c["COLUMN_THREADS"] > 1)
    return has_several == (_splits_blocks(c), _splits_columns(c))


def _group_is_small(c: Mapping[str, Any]) -> Any:
    return _threads(c) <= _MAX_THREADS


def _team(c: Mapping[str, Any]) -> Any:
    """Where either factor is inactive it is 1, its first value."""
    return c["BLOCK_THREADS"] * c["COLUMN_THREADS"]


def _threads(c: Mapping[str, Any]) -> Any:
    return _team(c) * c["GROUP_N"] * c["GROUP_M"]


def _columns_at_once(c: Mapping[str, Any]) -> Any:
    return c["COLUMN_THREADS"] * c["VECTOR"]
