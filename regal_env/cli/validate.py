"""The `regal-env validate` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from regal_env.cli import flags, report
from regal_env.cli.printing import CommandFailed, announcing_compilation, format_result


def command(
    store: report.Store,
    folder: Annotated[
        Path | None, Option(help="The folder with the study's files, if they have moved.")
    ] = None,
    as_json: flags.Json = False,
) -> str:
    """Evaluate a store's solutions again, and exit with status 1 if any stored cost is wrong."""
    from regal_env.benchmark.store.validation import validate_runs

    with announcing_compilation():
        found = validate_runs(store, folder=folder)
    wrong = found.wrong if as_json else "\n".join(found.wrong)
    text = format_result(asdict(found) | {"wrong": wrong}, as_json=as_json)
    if found.wrong:
        raise CommandFailed(text)
    return text
