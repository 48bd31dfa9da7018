"""Reports of a store's runs: tables and figures as Markdown, CSV, LaTeX and HTML."""

import base64
import re
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
import pandas as pd

from regal_env._io.files import PathLike, user_path, write_atomic
from regal_env.benchmark.config.problems import StudyProblem
from regal_env.benchmark.report import escaping, tables
from regal_env.benchmark.report.comparison import Comparison
from regal_env.benchmark.report.folder import check_report_folder
from regal_env.benchmark.report.scaling import scaling_table
from regal_env.benchmark.report.tables import ReportTable
from regal_env.benchmark.store.database import TITLE_PREFIX, open_store
from regal_env.benchmark.store.results import read_results
from regal_env.benchmark.store.runs import to_json
from regal_env.core.errors import InputError, pluralize, unknown_name

__all__ = ["Report"]

_TABLE_KEY = ["problem", "budget", "max_seconds"]
_UNFINISHED = "SELECT study, SUM(remaining) FROM progress WHERE remaining > 0 GROUP BY study"
# Only a problem without runs can share its label with another.
_PROBLEMS = "SELECT definition, label FROM problems WHERE id IN (SELECT problem FROM runs)"


@dataclass(frozen=True)
class _ReportSection:
    title: str
    table: ReportTable
    detail: ReportTable | None = None
    figure: str = ""
    caption: str = ""
    svg: str = ""
    in_latex: bool = True
    key: str = ""
    """The suffix of the section's LaTeX labels."""


class Report:
    """A statistical comparison of the agents in a store, with a table for each problem and budget.

    Each table gives the agents' mean gap to the bound, and their paired improvement over a
    reference agent, with 95% bootstrap confidence intervals. Each time limit has its own tables.

    Args:
        store: The SQLite file that `run_study` or `regal-env bench` wrote.
        reference: The label of the agent that the others are compared with. By default, and in any
            table that lacks this agent, it is `brkga` or else the first agent.
        title: The report's title. The default is the first line of the study's `DESCRIPTION`, or
            else a title that gives the numbers of agents and problems.

    Attributes:
        title: The report's title.
        results: A DataFrame with a row for each run, as `load_results` returns.
        summary: A DataFrame with a row for each problem, budget, time limit and agent.
        scaling: A DataFrame with a row for each finished `mpirun` launch of a scaling study.

    Raises:
        InputError: If the store can't be read or has no runs, or `reference` is unknown.

    Examples:
        >>> import regal_env
        >>> template = {"problem": {"recording": "sgemm-cpu-v1"}, "agent": "random", "budget": 10}
        >>> _ = regal_env.run_study({"TEMPLATES": {"main": template}}, "example.db", workers=1)
        >>> Report("example.db").markdown().splitlines()[0]
        '## Tuning on the recording sgemm-cpu-v1, 10 evaluations'
    """

    def __init__(
        self, store: PathLike, *, reference: str | None = None, title: str | None = None
    ) -> None:
        self._store = user_path(store).absolute()
        with open_store(store) as db:
            db.execute("BEGIN")  # Read one snapshot, as a study may be writing to the store.
            self.results = read_results(db)
            self.scaling = scaling_table(db, self.results)
            unfinished = db.execute(_UNFINISHED).fetchall()
            problems = {row[1]: StudyProblem.from_store(*row) for row in db.execute(_PROBLEMS)}
            stored_title = _stored_title(db)
        if not len(self.results):
            raise InputError(f"{store} holds no runs yet")
        self._agents: list[str] = list(self.results["agent"].unique())
        if reference is not None and reference not in self._agents:
            raise unknown_name("reference agent", reference, self._agents)
        self._warnings = [
            f"Unfinished: {name} has {pluralize(remaining, 'run')} left."
            for name, remaining in unfinished
        ]
        self._comparisons = [
            Comparison(group, reference, problems[label])
            for (label, *_), group in self.results.groupby(_TABLE_KEY, sort=False, dropna=False)
        ]
        self.summary = pd.concat([each.summary for each in self._comparisons], ignore_index=True)
        agents, subject = pluralize(len(self._agents), "agent"), pluralize(len(problems), "problem")
        self.title = title or stored_title or f"Evaluation of {agents} on {subject}"

    def markdown(self) -> str:
        """Format the main tables as Markdown, without figures or per-instance tables.

        Returns:
            The text that `regal-env report` prints.
        """
        sections = [replace(each, detail=None) for each in self._sections()]
        return self._render("report.md", sections, is_document=False)

    def write(self, folder: PathLike) -> list[Path]:
        """Write the report as HTML, Markdown, LaTeX and CSV files, with SVG and PDF figures.

        Args:
            folder: The folder for the files. An earlier report's files in it are replaced.

        Returns:
            The paths of the files, with the HTML page first.

        Raises:
            InputError: If a file that isn't part of a report would be replaced. Nothing is written.
        """
        from regal_env.benchmark.report import figures

        folder = user_path(folder)
        check_report_folder(folder)
        with open_store(self._store) as db:
            curves = [each.curves(db) for each in self._comparisons]
        profiles = [each.profiles() for each in self._comparisons]
        rendered_figures = [
            figures.draw_comparison(each, curve, profile, self._agents)
            for each, curve, profile in zip(self._comparisons, curves, profiles, strict=True)
        ]
        rendered_figures += [
            figures.draw_scaling(group) for _, group in self.scaling.groupby("series")
        ]
        software = _ReportSection("Versions", tables.versions_table(self.results), in_latex=False)
        sections = [*self._sections(), software]
        images: dict[str, bytes] = {}
        for index, formats in enumerate(rendered_figures):
            name, svg = f"figure-{index + 1}", base64.b64encode(formats["svg"]).decode()
            key = _latex_key(sections[index].title, [each.key for each in sections])
            sections[index] = replace(sections[index], figure=name, svg=svg, key=key)
            images |= {f"{name}.{suffix}": image for suffix, image in formats.items()}
        sheets = {
            "summary": self.summary,
            "runs": self.results.assign(
                notes=self.results["notes"].map(to_json),
                versions=self.results["versions"].map(lambda each: each.get("regal-env")),
            ).rename(columns={"versions": "version"}),
            "curves": pd.concat(curves),
            "profiles": pd.concat(profiles),
            "scaling": self.scaling,
        }
        pages = ("report.html", "report.md", "report.tex")
        files = {name: self._render(name, sections, is_document=True).encode() for name in pages}
        files |= {f"{name}.csv": _csv(sheet) for name, sheet in sheets.items()} | images
        for name, content in files.items():
            write_atomic(Path(folder, name), content)
        return [Path(folder, name) for name in files]

    def _sections(self) -> Iterator[_ReportSection]:
        """Yield the report's sections, starting with those that have a figure."""
        for each in self._comparisons:
            yield _ReportSection(
                tables.title(each),
                tables.summary_table(each),
                tables.instance_table(each),
                caption=f"The left and middle panels show {each.bound_name} divided by the "
                "best cost so far, averaged over runs, against evaluations and against wall time. "
                "A run counts as zero until it has a feasible solution. The right panel shows "
                "performance profiles: the share of runs whose cost is within a given factor of "
                "the best agent's. Higher is better in all three."
                + " Marks are as in the table."
                * any(m.symbols for m in each.marks.values()),
            )
        for title, table in tables.scaling_tables(self.scaling):
            caption = "The panels show speed-up and efficiency against the number of MPI ranks."
            yield _ReportSection(title, table, caption=caption)
        if failures := tables.failure_table(self.results):
            yield _ReportSection("Failed runs", failures, in_latex=False)

    def _render(self, page: str, sections: Sequence[_ReportSection], *, is_document: bool) -> str:
        """Render a page's template, escaping every value for the page's format."""
        escape = {"md": escaping.markdown, "tex": escaping.latex}
        suffix = page.partition(".")[2]
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=suffix == "html",
            finalize=escape.get(suffix),
            undefined=jinja2.StrictUndefined,
            # Jinja's default delimiters are braces, which would clash with LaTeX.
            variable_start_string="<<",
            variable_end_string=">>",
            block_start_string="<%",
            block_end_string="%>",
            trim_blocks=True,
        )
        return environment.get_template(f"{page}.jinja").render(
            title=self.title, warnings=self._warnings, sections=sections, is_document=is_document
        )


def _stored_title(db: sqlite3.Connection) -> str:
    """Return the title that all of the store's studies share, or "" if they differ."""
    titles: dict[str, str] = {}
    for study, launch in db.execute("SELECT study, launch FROM progress"):
        titles.setdefault(study, "")
        if launch.startswith(TITLE_PREFIX):
            titles[study] = launch.removeprefix(TITLE_PREFIX)
    distinct = set(titles.values())
    return distinct.pop() if len(distinct) == 1 else ""


def _latex_key(title: str, taken: Sequence[str]) -> str:
    """Derive a unique LaTeX label from a title, so that it is stable when tables are added."""
    key = "-".join(re.findall("[a-z0-9]+", title.lower().replace(",", "")))
    while key in taken:
        key += "-2"
    return key


def _csv(sheet: pd.DataFrame) -> bytes:
    text_columns = sheet.select_dtypes(exclude=["number", "bool", "datetimetz"])
    safe = {str(name): text_columns[name].map(escaping.spreadsheet) for name in text_columns}
    return sheet.assign(**safe).to_csv(index=False).encode()
