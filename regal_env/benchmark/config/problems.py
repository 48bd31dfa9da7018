"""A study's problems. Each has instances: the graphs of a set, or one recording or kernel."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import BaseModel

from regal_env.benchmark.config.sections import (
    Label,
    Positive,
    canonical,
    expand_home,
    parse_section,
    with_settings,
)
from regal_env.benchmark.config.study_file import Mistake
from regal_env.core.errors import InputError, RegalError, did_you_mean
from regal_env.core.problem import Problem
from regal_env.core.registry import check_options

if TYPE_CHECKING:
    from regal_env.graph.suites import Suite

KINDS = ("graphs", "recording", "kernel")
"""The key that names a problem's source. A replay may name its kernel too."""

# Stating one of these, which no suite overrules, mustn't make another problem with its own table.
_GRAPH_DEFAULTS = (("objective", "runtime"), ("transfers", "blocking"))


class _Section(BaseModel, extra="allow"):
    label: Label | None = None
    count: Positive | None = None


class Instance(NamedTuple):
    """A problem that agents can be run on, with what the store keeps of it."""

    problem: Problem[Any]
    digest: str
    bound: float | None
    """A graph's lower bound, or a recording's optimum. A live kernel has none."""


@dataclass(frozen=True)
class StudyProblem:
    """A source of instances and its settings. Equal definitions are one problem in a store."""

    definition: str
    label: str = field(compare=False)

    @classmethod
    def parse(cls, value: object) -> tuple[Self, int | None]:
        """A case's `problem`, and how many of its instances the case wants."""
        section = parse_section(_Section, value)
        settings = dict(section.model_extra or {})
        kind = next((kind for kind in KINDS if kind in settings), None)
        if kind is None:
            near = "".join(did_you_mean(key, KINDS) for key in settings)
            raise Mistake(f"a problem names its graphs, its recording or its kernel.{near}")
        if kind == "graphs":
            settings = {k: v for k, v in settings.items() if (k, v) not in _GRAPH_DEFAULTS}
        definition, source = canonical(settings), settings.pop(kind)
        names = source if kind == "graphs" and isinstance(source, list) else [source]
        if not all(isinstance(name, str) and name for name in names):
            raise Mistake(f"this should be a name or a path, not {source!r:.80}", kind)
        title = ", ".join(names)
        if kind == "graphs":
            objective = str(settings.pop("objective", "runtime"))
            title = f"{objective.replace('_', ' ').capitalize()} on {title}"
        return cls(definition, section.label or with_settings(title, settings)), section.count

    @cached_property
    def kind(self) -> str:
        return next(kind for kind in KINDS if kind in json.loads(self.definition))

    @property
    def family(self) -> str:
        return "graph" if self.kind == "graphs" else "kernel"

    @property
    def is_live(self) -> bool:
        return self.kind == "kernel"

    @property
    def heading(self) -> str:
        """The user's label, or else the problem in words. A default label is too terse to print."""
        settings = json.loads(self.definition)
        if self.label != self.parse(settings)[0].label:
            return self.label
        source = settings.pop(self.kind)
        names = ", ".join(source) if isinstance(source, list) else source
        if self.kind == "graphs":
            name = f"{_in_words(settings.pop('objective', 'runtime')).capitalize()} on {names}"
        else:
            name = f"Tuning {names}" if self.is_live else f"Tuning on the recording {names}"
        listed = "; ".join(f"{_in_words(key)}: {_value(each)}" for key, each in settings.items())
        return f"{name} ({listed})" if listed else name

    @property
    def quantity(self) -> str:
        """What a cost is, with its unit."""
        if self.family == "kernel":
            return "kernel time, in milliseconds"
        if json.loads(self.definition).get("objective") == "peak_memory":
            return "peak memory, in bytes"
        return "runtime, in the graph's unit of time"


def _in_words(name: object) -> str:
    return str(name).replace("_", " ")


def _value(value: object) -> str:
    """A setting's value, without the punctuation of JSON."""
    match value:
        case bool():
            return "yes" if value else "no"
        case None:
            return "none"
        case list():
            return ", ".join(f"({_value(v)})" if isinstance(v, list) else _value(v) for v in value)
        case dict():
            return ", ".join(f"{key} = {_value(each)}" for key, each in value.items())
    return str(value)


class Source:
    """Opens a problem's instances. Paths are relative to the current folder."""

    def __init__(self, problem: StudyProblem) -> None:
        self._kind = problem.kind
        self._settings: dict[str, Any] = json.loads(problem.definition)
        self._name = self._settings.pop(self._kind)
        self._split = self._settings.pop("split", "train") if self._kind == "graphs" else ""
        if "kernel" in self._settings:  # A replay's, which may be a file.
            self._settings["kernel"] = expand_home(self._settings["kernel"])

    @cached_property
    def _suite(self) -> "Suite":
        from regal_env.graph.suites.sources import resolve_graphs

        return resolve_graphs(expand_home(self._name), self._split)

    @cached_property
    def names(self) -> Sequence[str]:
        return self._suite.names if self._kind == "graphs" else [self._name]

    def open(self, position: int) -> Instance:
        return self._open(position, self._settings)

    def check(self, count: int | None) -> dict[str, str]:
        """Refuse wrong settings and files. Gives the digests of the instances that can change."""
        try:
            names = self.names
        except InputError as error:
            raise Mistake(error, self._kind) from None
        if count and count > len(names):
            raise Mistake(f"this problem has only {len(names):,} instances", "count")
        for name, uses in Counter(names).items():
            if uses > 1:
                raise Mistake(f"{uses} of these graphs are called {name!r}", self._kind)
        first = self._open_or_blame()
        if self._kind != "graphs":
            return {names[0]: first.digest}
        from regal_env.graph.suites import SUITES

        if isinstance(self._suite, tuple(SUITES.values())):  # These check their own digests.
            return {}
        return {name: self._suite[at].digest for at, name in enumerate(names[:count])}

    def _open_or_blame(self) -> Instance:
        """The first instance. The setting without which it would open is the one to report."""
        settings, first = self._settings, None
        for omitted in (None, *settings):
            try:
                instance = self._open(0, {key: settings[key] for key in settings if key != omitted})
            except (RegalError, OSError, TypeError, ValueError, AttributeError) as error:
                first = first or error
                continue
            instance.problem.close()
            if omitted is None:
                return instance
            raise Mistake(first, omitted)
        raise Mistake(first)

    def _open(self, position: int, settings: dict[str, Any]) -> Instance:
        if self._kind == "graphs":
            from regal_env.graph.problem import GraphProblem

            check_options("problem", GraphProblem, settings, skip=1)
            problem = self._suite.problem(position, **settings)
            return Instance(problem, problem.graph.digest, problem.lower_bound)
        if self._kind == "kernel":
            from regal_env.tuning.problem import KernelProblem

            live = KernelProblem(expand_home(self._name), **settings)
            return Instance(live, live.kernel.digest, None)
        from regal_env.tuning.replay.problem import ReplayProblem

        check_options("problem", ReplayProblem, settings, skip=1)
        replay = ReplayProblem(expand_home(self._name), **settings)
        return Instance(replay, replay.recording.digest, replay.optimum_ms)
