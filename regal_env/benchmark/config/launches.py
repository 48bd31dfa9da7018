"""The cases that start `mpirun`: its command line, and how the ranks divide the work."""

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

from regal_env.benchmark.config.study_file import Mistake
from regal_env.core.errors import InputError

SEED_SHIFT = 1_000_000
"""What `sample_shift` adds to the seeds for each further rank."""

_HOSTFILE_VARIABLE = "PBS_NODEFILE"
_HOSTFILE = f"${_HOSTFILE_VARIABLE}"


class Bench(BaseModel):
    """A case's `bench`."""

    timeout: Annotated[float, Field(gt=0)] = 3600.0
    warm_up: Annotated[int, Field(ge=0)] = 40
    mpi_params: dict[str, Any] | None = None
    distributor: Literal["mpi"] | None = None


class Data(BaseModel):
    """A case's `data`. Times are always float64, but scikit-learn_bench's sets say so."""

    distributed_split: Literal["rank_based", "sample_shift", "no", "None"] | None = "rank_based"
    dtype: Literal["float64"] = "float64"


@dataclass(frozen=True)
class Launch:
    """One start of `mpirun`.

    Attributes:
        split: `rank_based` if the ranks share the runs. With `no` or `sample_shift` there is a
            copy of each run for each rank.
    """

    flags: tuple[str, ...]
    ranks: int
    split: str

    @classmethod
    def parse(cls, bench: Bench, data: Data) -> Self | None:
        if bench.mpi_params is None and not bench.distributor:
            return None
        params = bench.mpi_params or {}
        ranks = params.get("n", params.get("np"))
        if isinstance(ranks, bool) or not isinstance(ranks, int) or ranks < 1:
            raise Mistake(f"the number of ranks must be 1 or more, not {ranks}", "mpi_params", "n")
        flags = tuple(word for name, value in params.items() for word in _flag(name, value))
        is_none = data.distributed_split in (None, "None")
        return cls(flags, ranks, "no" if is_none else str(data.distributed_split))

    @cached_property
    def id(self) -> str:
        return hashlib.sha256("\0".join((self.split, *self.flags)).encode()).hexdigest()[:12]

    @property
    def copies(self) -> int:
        return 1 if self.split == "rank_based" else self.ranks

    def seed(self, seed: int, copy: int) -> int:
        return seed + copy * SEED_SHIFT if self.split == "sample_shift" else seed

    def line(self, study: Path, store: Path) -> str:
        """The command as a shell would take it."""
        words = ("mpirun", *self.flags, *self._program(study, store))
        return " ".join(f'"{word}"' if word == _HOSTFILE else shlex.quote(word) for word in words)

    def command(self, study: Path, store: Path) -> list[str]:
        """The same, to run without a shell."""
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
    """As in scikit-learn_bench: a dash, the name, and the value's words."""
    if name == "-hostfile" and value == "":
        return ["--hostfile", _HOSTFILE]
    if isinstance(value, bool):
        return [f"-{name}"] * value
    if not isinstance(value, str | int | float):
        raise Mistake(f"this should be text or a number, not {value!r:.80}", "mpi_params", name)
    try:
        return [f"-{name}", *shlex.split(str(value))]
    except ValueError as error:
        raise Mistake(f"can't split this into words: {error}", "mpi_params", name) from None
