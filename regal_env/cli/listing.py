"""The `regal-env list` command."""

from collections.abc import Callable, Sequence
from typing import Any

from regal_env.cli import flags
from regal_env.cli.printing import eprint, format_result
from regal_env.core.agent import AGENTS, find_agent
from regal_env.core.errors import InputError
from regal_env.core.family import FAMILIES, find_family
from regal_env.core.registry import keyword_options, summary_line
from regal_env.envs.factory import env_class, env_ids

_FLAG_DESCRIPTIONS = {"learns": "can be trained", "reads_costs": "reads the cost model"}


def command(as_json: flags.Json = False) -> str:
    """List the families, environments, agents, suites, tasks, kernels, recordings and studies."""
    from regal_env.benchmark.config.study_file import standard_studies

    sections = {
        "families": _entries(FAMILIES.names(), _family),
        "environments": _entries(
            env_ids(), lambda name: {"summary": summary_line(env_class(name))}
        ),
        "agents": _entries(AGENTS.names(), _agent),
    }
    for family in sections["families"]:
        for title, catalog in find_family(family["name"]).catalogs().items():
            sections.setdefault(title, []).extend(_entries(*catalog))
    sections["studies"] = [{"name": k, "summary": v} for k, v in standard_studies().items()]
    if as_json:
        return format_result(sections, as_json=True)
    lines = []
    for title, entries in sections.items():
        lines.append(title.capitalize())
        width = max((len(entry["name"]) for entry in entries), default=0)
        for entry in entries:
            lines.append(f"  {entry['name']:<{width}}  {entry['summary']}")
            facts = [
                f"{key}: {', '.join(values)}"
                for key, values in entry.items()
                if isinstance(values, list) and values
            ] + [text for key, text in _FLAG_DESCRIPTIONS.items() if entry.get(key)]
            if facts:
                lines.append(f"  {'':<{width}}  ({'; '.join(facts)})")
    return "\n".join(lines)


def _entries(
    names: Sequence[str], describe: Callable[[str], dict[str, Any]]
) -> list[dict[str, Any]]:
    entries = []
    for name in names:
        try:
            entries.append({"name": name, **describe(name)})
        except InputError as error:  # One broken plug-in shouldn't hide the rest.
            eprint(f"warning: {error}")
    return entries


def _family(name: str) -> dict[str, Any]:
    family = find_family(name)
    return {"summary": summary_line(family), "keys": [loader.key for loader in family.loaders]}


def _agent(name: str) -> dict[str, Any]:
    agent = find_agent(name)
    return {
        "summary": summary_line(agent.search),
        "families": list(filter(agent.supports, FAMILIES.names(rescan=False))),
        "options": list(keyword_options(agent.search, skip=2)),
        "learns": agent.train is not None,
        "reads_costs": agent.reads_costs,
    }
