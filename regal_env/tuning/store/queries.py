"""What a case's measurements add up to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from operator import le

from regal_env.tuning.measure.measurement import Measurement, Sample, Status, verdict
from regal_env.tuning.measure.statistics import Summary, find_statistic, spread, summarize
from regal_env.tuning.space.config_functions import Config
from regal_env.tuning.store.database import config_key
from regal_env.tuning.store.records import Case, Entry, still_valid


@dataclass(frozen=True)
class Standing:
    """How a configuration has fared in one case, over all its measurements."""

    case: Case
    config: Config
    status: Status
    time_ms: float
    """Inf for a failure."""
    spread: float | None
    local_memory: int | None
    samples: tuple[Sample, ...] = field(repr=False)

    @property
    def statistics(self) -> Summary:
        return summarize(self.samples)


@dataclass(frozen=True)
class Transfer:
    """One device's best configuration, on another."""

    best: Standing
    on: Case
    there: Standing | None
    """None if it hasn't been measured there."""
    slowdown: float | None
    """Its time there, over that device's own best."""


def pooled(entries: Iterable[Entry]) -> Iterator[tuple[Config, Measurement]]:
    """Each configuration, with the samples of all its measurements.

    Its latest launch sizes, build options and check are taken to be the right ones.
    """
    by_config = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.at):
        by_config[config_key(entry.config)].append(entry)
    for history in by_config.values():
        own = still_valid(history, history[-1].program, history[-1].check)
        status = verdict([entry.status for entry in own])
        samples = tuple(s for entry in own for s in entry.samples) if status is Status.OK else ()
        memory = next((e.local_memory for e in own if e.local_memory is not None), None)
        yield own[0].config, Measurement(status, samples, local_memory=memory)


def rank(case: Case, entries: Iterable[Entry], statistic: str) -> list[Standing]:
    """A case's configurations, fastest first."""
    time_of, standings = find_statistic(statistic), []
    for config, found in pooled(entries):
        times = found.samples_ms
        time_ms = float(time_of(times)) if times else math.inf
        ordered = {name: config[name] for name in case.values}
        standings.append(
            Standing(
                case,
                ordered,
                found.status,
                time_ms,
                spread(times),
                found.local_memory,
                found.samples,
            )
        )
    return sorted(standings, key=lambda standing: standing.time_ms)


def transfers(rankings: Sequence[Sequence[Standing]]) -> list[Transfer]:
    found = []
    for (best, *_), others in permutations(rankings, 2):
        if best.case.task == others[0].case.task:
            there = next((each for each in others if each.config == best.config), None)
            slowdown = there.time_ms / others[0].time_ms if there and there.samples else None
            found.append(Transfer(best, others[0].case, there, slowdown))
    return found


def pareto_front(ranking: Sequence[Standing]) -> list[Standing]:
    """Fastest first. A spread or a memory that isn't known counts as the worst."""

    def costs(standing: Standing) -> tuple[float, ...]:
        facts = (standing.time_ms, standing.spread, standing.local_memory)
        return tuple(math.inf if fact is None else fact for fact in facts)

    def beats(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
        return one != other and all(map(le, one, other))

    front: list[Standing] = []
    # In this order none can beat an earlier one.
    for standing in sorted((each for each in ranking if each.samples), key=costs):
        if not any(beats(costs(kept), costs(standing)) for kept in front):
            front.append(standing)
    return front
