"""Footnote marks for agents that had an advantage, such as prior training, or a handicap."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from regal_env.benchmark.execution.audit import UNCHARGED
from regal_env.benchmark.store.runs import OK, UNUSED_FEATURES
from regal_env.core.errors import pluralize

_READS_COSTS, _PRIOR_KNOWLEDGE, _OVER_BUDGET, _UNUSED_FEATURES = "†", "‡", "§", "¶"


@dataclass(frozen=True)
class Marks:
    """The caveats about one agent's runs in a table.

    Attributes:
        agent: The agent's label.
        reads_costs: Whether the agent reads the cost model directly.
        prior_knowledge: Clauses, such as "was trained beforehand", that follow the agent's label.
        uncharged: The total number of evaluations that it made outside its budget.
        uncharged_runs: The number of runs in which it made any.
        runs: The number of its runs.
        is_untrained: Whether it is a learned agent that had no policy for the problem.
        unused_features: The problem's features, such as "recompute", that it can't make use of.
    """

    agent: str
    reads_costs: bool
    prior_knowledge: tuple[str, ...]
    uncharged: int
    uncharged_runs: int
    runs: int
    is_untrained: bool
    unused_features: tuple[str, ...]

    @classmethod
    def from_runs(cls, agent: str, runs: pd.DataFrame) -> Self:
        """Determine the marks from an agent's rows of the results."""
        # Runs with equal notes share one dict.
        notes = {id(each): each for each in runs["notes"]}.values()
        uncharged = runs[UNCHARGED].fillna(0)
        return cls(
            agent=agent,
            reads_costs=bool(runs["reads_costs"].any()),
            prior_knowledge=tuple(_prior_knowledge(list(notes))),
            uncharged=int(uncharged.sum()),
            uncharged_runs=int((uncharged > 0).sum()),
            runs=len(runs),
            is_untrained=any(each.get("untrained") for each in notes),
            unused_features=_unused_features(runs.loc[runs["status"] == OK, "notes"].tolist()),
        )

    @property
    def symbols(self) -> str:
        """The footnote symbols to append to the agent's label, each preceded by a space."""
        return (
            f" {_READS_COSTS}" * self.reads_costs
            + f" {_PRIOR_KNOWLEDGE}" * bool(self.prior_knowledge)
            + f" {_OVER_BUDGET}" * bool(self.uncharged)
            + f" {_UNUSED_FEATURES}" * bool(self.unused_features)
        )


def footnotes(marks: list[Marks]) -> Iterator[str]:
    """Yield a sentence that explains each mark in a table."""
    if readers := [each.agent for each in marks if each.reads_costs]:
        verb = "reads" if len(readers) == 1 else "read"
        yield f"{_READS_COSTS} {join_with_and(readers)} {verb} the cost model directly."
    for each in marks:
        if each.prior_knowledge:
            yield f"{_PRIOR_KNOWLEDGE} {each.agent} {', and '.join(each.prior_knowledge)}."
    for each in marks:
        if each.uncharged:
            yield (
                f"{_OVER_BUDGET} {each.agent} made {pluralize(each.uncharged, 'evaluation')} "
                f"outside its budget, in {each.uncharged_runs:,} of {pluralize(each.runs, 'run')}, "
                "so its results are not comparable with the others'."
            )
    for feature in sorted({feature for each in marks for feature in each.unused_features}):
        agents = join_with_and([each.agent for each in marks if feature in each.unused_features])
        yield f"{_UNUSED_FEATURES} {agents} can't {feature}, although the problem allows it."
    for each in marks:
        if each.is_untrained:
            yield f"{each.agent} has no trained policy for this problem, and ran without one."


def join_with_and(items: list[str]) -> str:
    """Join items as in `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def _unused_features(notes: list[dict[str, Any]]) -> tuple[str, ...]:
    """Return the features that all the runs list as unused."""
    stated = [each.get(UNUSED_FEATURES) for each in notes]
    unused = [set(map(str, each)) if isinstance(each, list) else set() for each in stated]
    return tuple(sorted(set.intersection(*unused))) if unused else ()


def _prior_knowledge(notes: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a clause for each kind of prior knowledge, with details only if the runs agree."""

    def stated(key: str) -> list[Any]:
        return [each[key] for each in notes if each.get(key) not in (None, False)]

    if details := set(map(_describe_training, stated("trained_beforehand"))):
        yield f"was trained beforehand {details.pop() if len(details) == 1 else ''}".rstrip()
    if stated("trained_on_this"):
        yield "was trained on the data that it is evaluated on"
    if sources := set(map(_describe_sources, stated("started_from"))):
        yield f"started from earlier results {sources.pop() if len(sources) == 1 else ''}".rstrip()


def _describe_training(note: object) -> str:
    """Summarise a training record, to follow "was trained beforehand". runs.csv has all of it."""
    if isinstance(note, str):
        return f"({text})" if (text := note.strip().rstrip(".")) else ""
    if not isinstance(note, Mapping):
        return ""
    parts = []
    if type(steps := note.get("steps")) is int:
        parts.append(f"for {pluralize(steps, 'step')}")
    if isinstance(env := note.get("env"), str):
        parts.append(f"in {env}")
    if isinstance(task := note.get("task"), str):
        parts.append(f"on the task {task}")
    if isinstance(recordings := note.get("recording_digests"), list) and recordings:
        parts.append(f"on {pluralize(len(recordings), 'recording')}")
    if note.get("start"):
        parts.append("(continuing from an earlier policy)")
    return " ".join(parts)


def _describe_sources(note: object) -> str:
    names = [each for each in (note if isinstance(note, list) else [note]) if isinstance(each, str)]
    return f"({join_with_and(names)})" if names else ""
