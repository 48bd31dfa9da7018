"""The `regal-env report` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from regal_env.cli import flags
from regal_env.cli.output_files import check_output, try_to_write
from regal_env.cli.printing import OutputNotSaved, announcing_compilation, eprint, format_result
from regal_env.core.errors import InputError

Store = Annotated[Path, Argument(help="The SQLite file that `bench` wrote.")]


@dataclass(frozen=True)
class ReportFlags:
    """The flags of `bench` and `report` that shape a report."""

    reference: Annotated[
        str | None,
        Option(help="The label of the agent to compare with. [default: brkga, or else the first]"),
    ] = None
    title: Annotated[
        str | None, Option(help="The report's heading. [default: the study's DESCRIPTION]")
    ] = None
    at_evaluations: Annotated[
        str | None,
        Option(
            metavar="N,N...",
            help="Compare the runs after these numbers of evaluations. [default: the budgets, and "
            "powers of ten]",
        ),
    ] = None
    at_seconds: Annotated[
        str | None,
        Option(
            metavar="S,S...",
            help="Compare the runs at these times. [default: the time limits, and powers of ten]",
        ),
    ] = None
    compact: Annotated[
        bool, Option("--compact", help="Print only the tables of geometric-mean gaps.")
    ] = False

    def keywords(self) -> dict[str, Any]:
        """Check the flags, and return the arguments of `Report`."""
        from regal_env.benchmark.report.anytime import check_points

        points = {
            name: [flags.parse_value(each) for each in text.split(",")] if text else []
            for name, text in vars(self).items()
            if name.startswith("at_")
        }
        check_points(points["at_evaluations"], points["at_seconds"])
        return {"reference": self.reference, "title": self.title, **points}


@flags.flag_groups(layout=ReportFlags)
def command(
    *,
    store: Store,
    out: Annotated[
        Path | None, Option(help="The folder for the Markdown, CSV, LaTeX and HTML files.")
    ] = None,
    layout: ReportFlags,
    folder: Annotated[
        Path | None, Option(help="Where the study's files are now, if they have moved.")
    ] = None,
    as_json: flags.Json = False,
) -> str:
    """Print the tables for a store's runs, and optionally write a full report."""
    check_folder(out, store)
    return format_report(store, out, {}, layout=layout, folder=folder, as_json=as_json)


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
    layout: ReportFlags,
    folder: Path | None = None,
    as_json: bool,
) -> str:
    """Write a store's report to `out`, if that is given, and return the text to print.

    Raises:
        OutputNotSaved: If a file could not be written. The exception carries the text.
    """
    from regal_env.benchmark.report import Report

    report = Report(store, folder=folder, **layout.keywords())
    with announcing_compilation():  # The store may lack baselines, which are then computed.
        gaps = report.gaps
    files: list[Path] = []
    is_saved = try_to_write(out, lambda path: files.extend(report.write(path)))
    if files:
        eprint(f"Wrote {len(files)} files. Open {files[0]}")
    if as_json:
        tables = {"summary": report.summary, "scaling": report.scaling}
        tables |= {"gaps": gaps, "anytime": report.anytime}
        rows = {name: table.to_dict("records") for name, table in tables.items()}
        text = format_result({**extra_fields, **rows, "files": files}, as_json=True)
    else:
        text = report.markdown(compact=layout.compact).rstrip()
    if not is_saved:
        raise OutputNotSaved(text)
    return text
