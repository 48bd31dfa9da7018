"""The `regal-env report` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from regal_env.cli import flags
from regal_env.cli.output_files import check_output, try_to_write
from regal_env.cli.printing import OutputNotSaved, eprint, format_result
from regal_env.core.errors import InputError

Store = Annotated[Path, Argument(help="The SQLite file that `bench` wrote.")]
Reference = Annotated[
    str | None,
    Option(help="The label of the agent to compare with. [default: brkga, or else the first]"),
]
Title = Annotated[
    str | None, Option(help="The report's heading. [default: the study's DESCRIPTION]")
]


def command(
    store: Store,
    out: Annotated[
        Path | None, Option(help="The folder for the Markdown, CSV, LaTeX and HTML files.")
    ] = None,
    reference: Reference = None,
    title: Title = None,
    as_json: flags.Json = False,
) -> str:
    """Print the tables for a store's runs, and optionally write a full report."""
    check_folder(out, store)
    return format_report(store, out, {}, reference=reference, title=title, as_json=as_json)


def check_folder(out: Path | None, store: Path) -> None:
    """Raise `InputError` if the folder isn't writable, or a report would replace another file."""
    from regal_env.benchmark.report.folder import check_report_folder, is_report_file

    if out is None:
        return
    # The store may not exist yet, so it is compared by its path.
    folder, file = out.resolve(), store.resolve()
    if folder.is_relative_to(file):
        raise InputError(f"{out}: this isn't a folder, as {store} is the store")
    if file.parent == folder and is_report_file(file.name):
        raise InputError(f"{store}: the report would replace the store. Choose another folder")
    check_output(out / "report.html", None)
    check_report_folder(out)


def format_report(
    store: Path,
    out: Path | None,
    extra_fields: dict[str, Any],
    *,
    reference: str | None,
    title: str | None,
    as_json: bool,
) -> str:
    """Write a store's report to `out`, if that is given, and return the text to print.

    Raises:
        OutputNotSaved: If a file could not be written. The exception carries the text.
    """
    from regal_env.benchmark.report import Report

    report = Report(store, reference=reference, title=title)
    files: list[Path] = []
    is_saved = try_to_write(out, lambda folder: files.extend(report.write(folder)))
    if files:
        eprint(f"Wrote {len(files)} files. Open {files[0]}")
    if as_json:
        tables = {"summary": report.summary, "scaling": report.scaling}
        rows = {name: table.to_dict("records") for name, table in tables.items()}
        text = format_result({**extra_fields, **rows, "files": files}, as_json=True)
    else:
        text = report.markdown().rstrip()
    if not is_saved:
        raise OutputNotSaved(text)
    return text
