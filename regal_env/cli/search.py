"""Running an agent from the command line, as `solve` and `tune` both do."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from regal_env._io.policy import read_metadata
from regal_env.cli.flags import parse_agent_options
from regal_env.cli.printing import (
    CommandInterrupted,
    OutputNotSaved,
    eprint,
    format_result,
    search_progress,
)
from regal_env.core.agent import find_agent
from regal_env.core.errors import InputError
from regal_env.core.evaluator import check_max_seconds
from regal_env.core.problem import Problem, S
from regal_env.core.solve import Interrupted, Result, solve


@dataclass(frozen=True)
class SearchSettings:
    """The agent, limits, seed and options of a search, validated before any slow work starts."""

    agent: str
    budget: int | None
    max_seconds: float | None
    seed: int
    options: dict[str, Any]
    start: Any = None

    @classmethod
    def from_flags(
        cls,
        agent: str | None,
        budget: int | None,
        max_seconds: float | None,
        seed: int,
        pairs: list[str] | None,
        policy: Path | None,
    ) -> Self:
        options = parse_agent_options(pairs, "problem", "budget", "start")
        if check_max_seconds(max_seconds) and "max_seconds" in options:
            raise InputError("give either --max-seconds or -o max_seconds, not both")
        if policy:
            options["policy"] = policy
            agent = agent or read_metadata(policy).agent
        find_agent(agent or "brkga")
        return cls(agent or "brkga", budget, max_seconds, seed, options)

    def run(self, problem: Problem[S]) -> tuple[Result[S], bool]:
        """Run the search, and return its result and whether Ctrl-C interrupted it."""
        given: dict[str, Any] = {
            "budget": self.budget,
            "max_seconds": self.max_seconds,
            "seed": self.seed,
        }
        given |= {"start": self.start, **self.options}
        try:
            with search_progress(self.agent, self.budget, self.max_seconds) as progress:
                return solve(problem, self.agent, progress=progress, **given), False
        except Interrupted as interrupt:
            eprint("Stopped. This is the best so far.")
            return interrupt.result, True


def format_search(
    found: Mapping[str, Any], result: Result[Any], stopped: bool, as_json: bool, *, saved: bool
) -> str:
    """Format a search's findings and its run statistics for standard output.

    If an output file wasn't `saved`, or the search was `stopped`, the text is raised in an
    exception that sets the exit status.
    """
    run = {
        "agent": result.agent,
        "seed": result.seed,
        "evaluations": result.evaluations,
        "seconds": result.seconds,
        "notes": result.notes,
    }
    text = format_result(
        {**found, **run} | ({"interrupted": True} if stopped else {}), as_json=as_json
    )
    if not saved:
        raise OutputNotSaved(text)
    if stopped:
        raise CommandInterrupted(text)
    return text
