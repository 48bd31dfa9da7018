"""What sets one of SGEMM's spaces apart from another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from regal_env import Launch
from regal_env.toolkit.tuning import Rule


@dataclass(frozen=True, kw_only=True)
class Variant:
    """A source and its parameters. All variants have the same arguments and size macros."""

    file: str
    values: Mapping[str, tuple[int, ...]]
    constraints: tuple[Rule, ...]
    reference: Mapping[str, int]
    launch: Callable[[int, int, Mapping[str, Any]], Launch]
    """Of M, N and a configuration."""
    local_memory: Rule
    features: Mapping[str, Rule]
