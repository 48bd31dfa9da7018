"""The options of `compile_torch`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from regal_env.core.agent import SearchFunction, find_agent
from regal_env.core.errors import InputError, whole_number
from regal_env.graph.hardware import Limits
from regal_env.graph.importers.costs import Costs, check_costs
from regal_env.graph.io.plan_file import load_plan
from regal_env.graph.plan import Plan


@dataclass(frozen=True)
class CompileSettings:
    """The keyword arguments of `compile_torch`, which documents them."""

    backward: bool | Literal["all"]
    memory_limit: Limits
    devices: Any
    keep_outputs: bool
    plan: Plan | None
    agent: str | SearchFunction
    max_seconds: float | None
    budget: int | None
    seed: int
    agent_options: Mapping[str, Any]
    costs: Costs

    def __post_init__(self) -> None:
        if self.backward not in (True, False, "all"):
            raise InputError(f'backward is True, False or "all", not {self.backward!r}')
        if not isinstance(self.keep_outputs, bool):
            raise InputError(f"keep_outputs is True or False, not {self.keep_outputs!r}")
        seconds = self.max_seconds
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise InputError(f"max_seconds must be a number above 0, not {seconds!r}")
        if self.budget is not None:
            whole_number("budget", self.budget)
        for name in self.agent_options.keys() & {"agent", "budget", "max_seconds", "seed", "start"}:
            raise InputError(f"{name} isn't an agent's option; see the arguments of compile_torch")
        find_agent(self.agent)
        check_costs(self.costs)


def as_plan(plan: object) -> Plan | None:
    """Return the `plan` argument as a `Plan`, reading it from a file if it is a path."""
    if isinstance(plan, str | os.PathLike):
        return load_plan(plan)
    if not isinstance(plan, Plan | None):
        raise InputError(f"plan is a Plan or a file's path, not a {type(plan).__name__}")
    return plan
