"""The conformance checks for agents that tune kernels."""

import warnings
from typing import Any

from regal_env.core.family import AgentUnderTest
from regal_env.tuning.history import FailedConfigurationsWarning
from regal_env.tuning.measure.measurement import Status
from regal_env.tuning.replay.problem import ReplayProblem
from regal_env.tuning.replay.recording import Row, from_rows
from regal_env.tuning.space.parameter_space import ParameterSpace


def example_problem(tiles: int = 16, failing_tiles: int = 0) -> ReplayProblem:
    """Create a synthetic recording with a constraint, a text parameter and a constant one.

    `TILE` has `tiles` values, and configurations with the lowest `failing_tiles` of them fail.
    """
    values: dict[str, Any] = {
        "TILE": range(tiles),
        "UNROLL": (1, 2, 4),
        "ORDER": ("ij", "ji"),
        "PAD": (0,),
    }
    rows = []
    for config in ParameterSpace(values):
        tile, unroll = config["TILE"], config["UNROLL"]
        time = 1 + abs(tile - 5) / 3 + 1 / unroll + (config["ORDER"] == "ij") / 7
        if unroll <= tile + 1:
            failed = Row(config, Status.LAUNCH_FAILED)
            rows.append(failed if tile < failing_tiles else Row(config, Status.OK, time, (time,)))
    return ReplayProblem(from_rows("conformance", rows, values), kernel=False)


def _survives_failed_configurations(agent: AgentUnderTest) -> None:
    with warnings.catch_warnings(action="ignore", category=FailedConfigurationsWarning):
        agent.solve(example_problem(failing_tiles=13))


def _stops_when_nothing_is_left_to_try(agent: AgentUnderTest) -> None:
    agent.solve(example_problem(tiles=2), 50)


CHECKS = (_survives_failed_configurations, _stops_when_nothing_is_left_to_try)
