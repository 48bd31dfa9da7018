"""The software versions that are stored with each run."""

import json
import platform
from contextlib import suppress
from functools import cache
from importlib import metadata

from regal_env.benchmark.config.agents import StudyAgent
from regal_env.core.agent import AGENTS

_LIBRARIES = (
    *("regal-env", "numpy", "numba", "scipy", "gymnasium", "pyopencl"),
    *("optuna", "ortools", "torch", "stable-baselines3", "sb3-contrib"),
)


@cache
def versions_for(agent: StudyAgent) -> str:
    """Return the versions of Python, the main libraries and the agent's package, as JSON."""
    versions = dict(_common_versions())
    if agent.is_installed and (package := AGENTS.installed()[agent.name].dist):
        versions[package.name] = package.version
    return json.dumps(versions)


@cache
def _common_versions() -> dict[str, str]:
    versions = {"host": platform.node(), "python": platform.python_version()}
    versions["platform"] = f"{platform.system()} {platform.machine()}"
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
