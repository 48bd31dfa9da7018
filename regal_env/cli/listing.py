"""`regal-env list`."""

import inspect
from collections.abc import Callable
from typing import Any

from regal_env.cli import flags
from regal_env.cli.printing import format_result, say
from regal_env.core.agent import agent_names, find_agent
from regal_env.core.errors import InputError
from regal_env.core.registry import keyword_options
from regal_env.envs.factory import env_class, env_ids
from regal_env.tuning.kernel_registry import find_kernel, kernel_names

_MARKS = {"learns": "can be trained", "reads_costs": "reads the cost model"}


def command(as_json: flags.Json = False) -> str:
    """List the environments, agents, suites, kernels, recordings and standard studies."""
    from regal_env.benchmark.config.study_file import standard_studies
    from regal_env.graph.suites import SUITES
    from regal_env.tuning.replay.sources import recording_names

    sections = {
        "environments": _entries(env_ids(), _environment),
        "agents": _entries(agent_names(), _agent),
        "suites": _entries(list(SUITES), _suite),
        "kernels": _entries(kernel_names(), _kernel),
        "recordings": _entries(recording_names(), _recording),
        "studies": [{"name": name, "summary": text} for name, text in standard_studies().items()],
    }
    if as_json:
        return format_result(sections, as_json=True)
    lines = []
    for title, entries in sections.items():
        lines.append(title.capitalize())
        width = max((len(entry["name"]) for entry in entries), default=0)
        for entry in entries:
            lines.append(f"  {entry['name']:<{width}}  {entry['summary']}")
            facts = [
                f"{key}: {', '.join(entry[key])}"
                for key in ("families", "options", "splits", "graphs")
                if entry.get(key)
            ] + [text for key, text in _MARKS.items() if entry.get(key)]
            if facts:
                lines.append(f"  {'':<{width}}  ({'; '.join(facts)})")
    return "\n".join(lines)


def _entries(names: list[str], describe: Callable[[str], dict[str, Any]]) -> list[dict[str, Any]]:
    entries = []
    for name in names:
        try:
            entries.append({"name": name, **describe(name)})
        except InputError as error:  # One broken plug-in shouldn't hide the rest.
            say(f"warning: {error}")
    return entries


def _summary(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _environment(env_id: str) -> dict[str, Any]:
    return {"summary": _summary(env_class(env_id))}


def _agent(name: str) -> dict[str, Any]:
    agent = find_agent(name)
    return {
        "summary": _summary(agent.search),
        "families": [family for family in ("graph", "kernel") if agent.supports(family)],
        "options": list(keyword_options(agent.search, skip=2)),
        "learns": agent.train is not None,
        "reads_costs": agent.reads_costs,
    }


def _suite(name: str) -> dict[str, Any]:
    from regal_env.graph.suites import load_suite

    suite = load_suite(name)
    parts = {"splits": list(suite.splits)} if suite.splits else {"graphs": list(suite.names)}
    return {"summary": _summary(type(suite)), **parts}


def _kernel(name: str) -> dict[str, Any]:
    found = find_kernel(name)
    if not callable(found):
        return {"summary": found.name, "options": []}
    return {"summary": _summary(found), "options": list(keyword_options(found))}


def _recording(name: str) -> dict[str, Any]:
    from regal_env.tuning.replay.sources import find_recording

    return {"summary": _summary(find_recording(name))}
