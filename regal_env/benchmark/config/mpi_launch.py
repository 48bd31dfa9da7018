"""Studies that start `mpirun` themselves: its command line, and how ranks divide the runs."""

import hashlib
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from regal_env.benchmark.config.study_file import StudyValueError
from regal_env.core.errors import InputError

SEED_SHIFT = 1_000_000
"""With the `sample_shift` split, the copy of a run for rank `r` adds `r * SEED_SHIFT` to its seed.
"""

_HOSTFILE_VARIABLE = "PBS_NODEFILE"
_HOSTFILE = f"${_HOSTFILE_VARIABLE}"


class BenchSection(BaseModel):
    """A study file's `bench` section: the timeout and warm-up of a run, and `mpirun`'s flags."""

    timeout: Annotated[float, Field(gt=0)] | None = None
    warm_up: Annotated[int, Field(ge=0)] = 40
    mpi_params: dict[str, Any] | None = None
    distributor: Literal["mpi"] | None = None


class DataSection(BaseModel):
    """A study file's `data` section, which says how MPI ranks divide the runs.

    `dtype` is accepted only because scikit-learn_bench sets it.
    """

    distributed_split: Literal["rank_based", "sample_shift", "no", "None"] | None = "rank_based"
    dtype: Literal["float64"] = "float64"


@dataclass(frozen=True)
class MpiLaunch:
    """One invocation of `mpirun` that a study requests.

    Attributes:
        flags: The command-line arguments for `mpirun`.
        ranks: The number of MPI ranks.
        split: `rank_based` if the ranks divide the runs among them (strong scaling). With `no` or
            `sample_shift`, each run is repeated once for each rank (weak scaling).
    """

    flags: tuple[str, ...]
    ranks: int
    split: str

    @classmethod
    def parse(cls, bench: BenchSection, data: DataSection) -> Self | None:
        """Read the `mpirun` settings from the `bench` and `data` sections of a study file.

        Return None if they don't ask for MPI.
        """
        if bench.mpi_params is None and not bench.distributor:
            return None
        params = bench.mpi_params or {}
        ranks = params.get("n", params.get("np"))
        if isinstance(ranks, bool) or not isinstance(ranks, int) or ranks < 1:
            raise StudyValueError(
                f"the number of ranks must be 1 or more, not {ranks}", "mpi_params", "n"
            )
        flags = tuple(word for name, value in params.items() for word in _flag(name, value))
        is_none = data.distributed_split in (None, "None")
        return cls(flags, ranks, "no" if is_none else str(data.distributed_split))

    @cached_property
    def id(self) -> str:
        """The id in a store: a hash of `mpirun`'s flags and of how the ranks divide the runs."""
        return hashlib.sha256("\0".join((self.split, *self.flags)).encode()).hexdigest()[:12]

    @property
    def copies(self) -> int:
        """How many times each run is made: once per rank for weak scaling, and otherwise once."""
        return 1 if self.split == "rank_based" else self.ranks

    def seed(self, seed: int, copy: int) -> int:
        """Return the seed of a run's nth repetition. Only `"sample_shift"` varies it."""
        return seed + copy * SEED_SHIFT if self.split == "sample_shift" else seed

    def shell_command(self, study: Path, store: Path) -> str:
        """Return the `mpirun` command, quoted for a shell."""
        words = ("mpirun", *self.flags, *self._program(study, store))
        return " ".join(f'"{word}"' if word == _HOSTFILE else shlex.quote(word) for word in words)

    def command(self, study: Path, store: Path) -> list[str]:
        """Return the `mpirun` command as a list of arguments, to run without a shell."""
        # The `mpich` wheel puts mpirun beside the interpreter, which may not be on the PATH.
        folders = os.pathsep.join((str(Path(sys.executable).parent), *os.get_exec_path()))
        if not (mpirun := shutil.which("mpirun", path=folders)):
            raise InputError(
                "mpirun isn't installed: load your cluster's MPI, or pip install mpich"
            )
        hostfile = os.environ.get(_HOSTFILE_VARIABLE, "")
        if _HOSTFILE in self.flags and not hostfile:
            raise InputError(f'an empty "-hostfile" stands for {_HOSTFILE}, which isn\'t set')
        flags = [hostfile if word == _HOSTFILE else word for word in self.flags]
        return [mpirun, *flags, *self._program(study, store)]

    def _program(self, study: Path, store: Path) -> list[str]:
        bench = ["bench", str(study.absolute()), "--store", str(store.absolute())]
        return [sys.executable, "-m", "regal_env", *bench, "--mpi", "--launch", self.id]


def _flag(name: str, value: object) -> list[str]:
    """Convert an `mpi_params` entry to `-name` and its value's words, like scikit-learn_bench."""
    if name == "-hostfile" and value == "":
        return ["--hostfile", _HOSTFILE]
    if isinstance(value, bool):
        return [f"-{name}"] * value
    if not isinstance(value, str | int | float):
        raise StudyValueError(
            f"this should be text or a number, not {value!r:.80}", "mpi_params", name
        )
    try:
        return [f"-{name}", *shlex.split(str(value))]
    except ValueError as error:
        raise StudyValueError(f"can't split this into words: {error}", "mpi_params", name) from None
