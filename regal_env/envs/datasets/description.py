"""The entry `regal_env` of a data set's metadata, which says how the data set was made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any

from regal_env._io.documents import read_document
from regal_env.core.errors import InputError

KEY = "regal_env"
FORMAT = "regal-env-dataset"
VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """The settings that determine a data set's episodes, which a resumed run must repeat."""

    env: str
    env_options: dict[str, Any]
    agent: str
    agent_options: dict[str, Any]
    policy_sha256: str | None
    budget: int | None
    max_seconds: float | None
    seed: int
    approximate: bool
    package_version: str


@dataclass
class Progress:
    """What a data set holds so far.

    Attributes:
        runs: The number of finished runs of the agent.
        skipped: How many of those have no episode.
        approximate_episodes: How many episodes have another score than the agent's plan.
        split: The split of the episodes' graphs, `"mixed"` for several, or None if they have none.
        has_test_graphs: Whether any of those graphs is from a test split.
    """

    runs: int = 0
    skipped: int = 0
    approximate_episodes: int = 0
    split: str | None = None
    has_test_graphs: bool = False

    def count_episode(self, facts: Mapping[str, Any]) -> None:
        """Count a run whose episode has this metadata."""
        split, is_first = facts.get("split"), self.runs == self.skipped
        self.approximate_episodes += facts.get("approximate", False)
        self.split = split if is_first or split == self.split else "mixed"
        self.has_test_graphs |= (split or "").startswith("test")
        self.runs += 1


def package_version() -> str:
    return metadata.version("regal-env")


def describe(recipe: Recipe, progress: Progress) -> dict[str, Any]:
    """Return the entries of a data set's metadata that Minari doesn't derive."""
    text = f"Episodes of the agent {recipe.agent} in {recipe.env}"
    if task := recipe.env_options.get("task"):
        text += f", on the task {task}"
    text += f", written by regal-env {recipe.package_version}."
    if progress.has_test_graphs:
        text += " TEST SPLIT: it has held-out graphs, so don't train or select a policy on it."
    return {
        "algorithm_name": recipe.agent,
        "description": text,
        "requirements": [f"regal-env>={recipe.package_version}"],
        KEY: {"format": FORMAT, "version": VERSION, **asdict(recipe), **asdict(progress)},
    }


def progress_to_resume(folder: Path, saved: dict[str, Any], recipe: Recipe) -> Progress:
    """Return the progress in a data set's metadata, if this recipe may add episodes to it."""
    if KEY not in saved:
        raise InputError(f"regal-env didn't write {folder}, so it can't resume it")
    earlier = read_document(folder, saved[KEY], Recipe, format_name=FORMAT, version=VERSION)
    for field in fields(Recipe):
        before, now = getattr(earlier, field.name), getattr(recipe, field.name)
        if before != now:
            raise InputError(
                f"{folder} was begun with {field.name} {before!r}, and can't resume with {now!r}"
            )
    progress = read_document(folder, saved[KEY], Progress, format_name=FORMAT, version=VERSION)
    if progress.runs - progress.skipped != saved["total_episodes"]:
        raise InputError(f"another program has added episodes to {folder}, so it can't resume")
    return progress
