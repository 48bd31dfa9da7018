"""The flags that several commands take, and their parsing."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from regal_env.core.errors import InputError

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(help="The same seed gives the same choices.")]
Budget = Annotated[int, Option(help="Evaluations that the agent may spend.")]
AgentName = Annotated[
    str | None,
    Option(
        help="A name from `regal-env list`, or module:callable. [default: brkga, or the policy's]"
    ),
]
AgentOptions = Annotated[
    list[str] | None,
    Option("--option", "-o", metavar="NAME=VALUE", help="An option of the agent's. Repeatable."),
]
Policy = Annotated[Path | None, Option(help="A folder written by `train`, to play.")]

Size = Annotated[str | None, Option(help="The kernel's problem size: 512, or MxNxK.")]
Device = Annotated[
    str | None,
    Option(help="An index from `regal-env devices`, gpu, cpu, or part of a name. [default: a GPU]"),
]
Parameters = Annotated[str | None, Option(help="A table's parameter columns, separated by commas.")]
RecordedObjective = Annotated[
    str | None, Option(help="`time` takes the times of a file that was tuned for something else.")
]
Case = Annotated[str | None, Option(help="Of a store's cases, the one whose id starts with this.")]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None}


def parse_options(pairs: list[str] | None) -> dict[str, Any]:
    """NAME=VALUE pairs."""
    options = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"an option is written NAME=VALUE, not {pair!r}")
        options[name.strip().replace("-", "_")] = parse_value(text)
    return options


def parse_value(text: str) -> Any:
    """JSON where it can be, and otherwise text."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return {"True": True, "False": False, "None": None}.get(text, text)


def parse_agent_options(pairs: list[str] | None, *reserved: str) -> dict[str, Any]:
    """An agent's options, which may not be arguments that the command sets itself."""
    options = parse_options(pairs)
    for name in options.keys() & {"agent", "seed", "progress", *reserved}:
        raise InputError(f"{name} isn't an agent's option; see --help for the flags")
    return options


def parse_size(text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in re.split("[x×]", text.lower())]
    if not all(part.isdecimal() for part in parts):
        raise InputError(f"--size is a whole number or several, as in 64x128x32, not {text!r}")
    return int(parts[0]) if len(parts) == 1 else [int(part) for part in parts]
