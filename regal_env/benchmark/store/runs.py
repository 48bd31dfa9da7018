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

OK, RAISED, TIMED_OUT, CRASHED = "ok", "raised", "timed out", "crashed"
POINT = np.dtype(
    [
        ("evaluation", "<i8"),
        ("score", "<f8"),
        ("cost", "<f8"),
        ("feasible", "?"),
        ("seconds", "<f4"),
    ]
)
"""A point of a stored trace."""


class Origin(NamedTuple):
    """Where a study's files and modules are. A worker serves one origin, and then is replaced."""

    folder: Path
    module_path: tuple[str, ...]
    token: str


class Job(NamedTuple):
    problem: StudyProblem
    position: int
    instance: str
    agent: StudyAgent
    budget: int
    seed: int
    copy: int
    timeout: float
    warm_up: int
    is_trial: bool = False
    """Only to see whether the agent accepts its options: it is stopped at its first evaluation."""


class Record(NamedTuple):
    """How a run ended. The fields are the store's columns, and a failure has few of them."""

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


def to_json(value: object) -> str:
    """Agents' notes may hold anything."""

    def plain(other: object) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else str(other)

    return json.dumps(value, default=plain, skipkeys=True)


def pack_trace(trace: Iterable[Improvement]) -> bytes:
    points = [(p.evaluation, p.score, p.cost, p.feasible, p.seconds) for p in trace]
    return zlib.compress(np.array(points, POINT).tobytes())


def unpack_trace(packed: bytes) -> NDArray[Any]:
    return np.frombuffer(zlib.decompress(packed), POINT)


def pack_solution(solution: Any) -> bytes:
    """A configuration, or a plan's steps: [op, device] and [producer, port, receiver]."""
    if not isinstance(solution, dict):
        solution = [
            (step.op, step.device) if hasattr(step, "op") else (*step.tensor, step.to)
            for step in solution.steps
        ]
    return zlib.compress(to_json(solution).encode(), 1)


def unpack_solution(packed: bytes) -> Any:
    from regal_env.graph.graph import Tensor
    from regal_env.graph.plan import Plan, Run, Send

    stored = json.loads(zlib.decompress(packed))
    if isinstance(stored, dict):
        return stored
    return Plan(tuple(Run(*s) if len(s) == 2 else Send(Tensor(*s[:2]), s[2]) for s in stored))
