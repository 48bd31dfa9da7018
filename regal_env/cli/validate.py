"""`regal-env validate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from regal_env.cli import flags, report
from regal_env.cli.printing import Failed, announcing_compilation, format_result


def command(
    store: report.Store,
    folder: Annotated[
        Path | None, Option(help="Where the study's files are now. [default: where they were]")
    ] = None,
    as_json: flags.Json = False,
) -> str:
    """Cost each stored plan and replayed configuration again. Exits 1 if any differs."""
    from regal_env.benchmark.store.validation import validate_runs

    with announcing_compilation():
        found = validate_runs(store, folder=folder)
    wrong = found.wrong if as_json else "\n".join(found.wrong)
    text = format_result(asdict(found) | {"wrong": wrong}, as_json=as_json)
    if found.wrong:
        raise Failed(text)
    return text
