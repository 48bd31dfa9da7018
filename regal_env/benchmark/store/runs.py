"""One run of a study: the job that a worker is given, and the record that it returns."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regal_env.benchmark.config.agents import StudyAgent
from regal_env.benchmark.config.problems import StudyProblem
from regal_env.core.evaluator import Improvement
from regal_env.core.family import Family

OK, RAISED, TIMED_OUT, CRASHED = "ok", "raised", "timed out", "crashed"
WRITE_ERROR_PREFIX = "a run couldn't save its measurements: "
"""A successful run's message starts with this if its problem had a `write_error`."""
UNUSED_FEATURES = "unused_features"
"""The note in which `solve` lists the problem's features that the agent can't make use of."""
TRACE_DTYPE = np.dtype(
    [
        ("evaluation", "<i8"),
        ("score", "<f8"),
        ("cost", "<f8"),
        ("feasible", "?"),
        ("seconds", "<f4"),
    ]
)
"""The layout of one point of a stored best-so-far trace."""


class WorkerSession(NamedTuple):
    """The setup that a group of worker processes shares. A worker serves only one session.

    Attributes:
        folder: The working directory, which the study's paths are relative to.
        module_path: The coordinator's `sys.path`, as absolute paths.
        token: A random identifier, which distinguishes sessions that are otherwise equal.
    """

    folder: Path
    module_path: tuple[str, ...]
    token: str


class Job(NamedTuple):
    """Everything that a worker needs to make one run.

    Attributes:
        problem: The problem.
        position: The index of the instance among the problem's instances.
        instance: The instance's name.
        agent: The agent, with its options.
        budget: The number of evaluations, or None if there is only a time limit.
        seed: The random seed.
        copy: Which repetition of the run this is, in a weak-scaling study, and otherwise 0.
        timeout: The seconds after which the run is killed.
        warm_up: The budget of the unrecorded warm-up run, or 0 for none.
        max_seconds: The time limit of the search, or None.
        is_trial: Whether to stop at the first evaluation, just to test the agent's options.
        needs_baseline: Whether to compute the instance's `Baseline` too.
    """

    problem: StudyProblem
    position: int
    instance: str
    agent: StudyAgent
    budget: int | None
    seed: int
    copy: int
    timeout: float
    warm_up: int
    max_seconds: float | None = None
    is_trial: bool = False
    needs_baseline: bool = False


class Baseline(NamedTuple):
    """An instance's tight bound and its baseline agent's result, as columns of `baselines`."""

    digest: str
    tight_bound: float | None = None
    cost: float | None = None
    feasible: bool = False
    evaluations: int | None = None
    seconds: float | None = None
    message: str = ""


class RunRecord(NamedTuple):
    """The result of one run. A failed run leaves most fields unset.

    They are columns of the `runs` table, except for `baseline`, which is set if the job needed it.
    """

    status: str
    message: str = ""
    digest: str | None = None
    bound: float | None = None
    cost: float | None = None
    score: float | None = None
    feasible: bool = False
    evaluations: int | None = None
    seconds: float | None = None
    versions: str = "{}"
    details: str = "{}"
    notes: str = "{}"
    solution: bytes | None = None
    trace: bytes | None = None
    baseline: Baseline | None = None


def to_json(value: object) -> str:
    """Serialize any value, such as an agent's notes. What JSON can't represent becomes a string."""

    def to_builtin(other: object) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else str(other)

    return json.dumps(value, default=to_builtin, skipkeys=True)


def pack_trace(trace: Iterable[Improvement]) -> bytes:
    points = [(p.evaluation, p.score, p.cost, p.feasible, p.seconds) for p in trace]
    return zlib.compress(np.array(points, TRACE_DTYPE).tobytes())


def unpack_trace(packed: bytes) -> NDArray[Any]:
    return np.frombuffer(zlib.decompress(packed), TRACE_DTYPE)


def pack_solution(family: Family, solution: Any) -> bytes:
    """Encode a solution with its family's codec, as compressed JSON."""
    return zlib.compress(to_json(family.encode_solution(solution)).encode(), 1)


def unpack_solution(family: Family, packed: bytes) -> Any:
    return family.decode_solution(json.loads(zlib.decompress(packed)))
