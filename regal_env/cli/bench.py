"""The `regal-env bench` command."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from regal_env.cli import flags, report
from regal_env.cli.output_files import check_output
from regal_env.cli.printing import (
    OutputNotSaved,
    announcing_compilation,
    eprint,
    format_result,
    progress_bar,
)
from regal_env.core.errors import InputError, pluralize, unknown_name

if TYPE_CHECKING:
    from regal_env.benchmark.config.study import Study


@flags.flag_groups(layout=report.ReportFlags)
def command(
    *,
    study: Annotated[
        str, Argument(help="A JSON or TOML file, or a standard study from `regal-env list`.")
    ],
    store: Annotated[
        Path | None, Option(help="The SQLite file for the results. Stored runs are skipped.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="The number of worker processes. [default: one per core]")
    ] = None,
    mpi: Annotated[
        bool, Option("--mpi", help="Use the ranks of the MPI job that this command is started in.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the study and list its cases, without running it.")
    ] = False,
    retry: Annotated[bool, Option("--retry", help="Repeat the runs that failed.")] = False,
    redo: Annotated[
        list[str] | None,
        Option(metavar="AGENT", help="Repeat the runs of the agent with this label. Repeatable."),
    ] = None,
    out: Annotated[Path | None, Option(help="Write the report to this folder too.")] = None,
    layout: report.ReportFlags,
    launch: Annotated[str | None, Option(hidden=True)] = None,
    as_json: flags.Json = False,
) -> str:
    """Run or resume a benchmark study, and print the tables of its results."""
    from regal_env.benchmark.config.study import load_study
    from regal_env.benchmark.execution.coordinator import LaunchError, run_on_ranks, run_study
    from regal_env.benchmark.store.run_store import StoreWriteError

    if dry_run:
        return _list_cases(load_study(study), store or Path("STORE"), as_json=as_json)
    if store is None:
        raise InputError("give --store FILE to hold the results, or --dry-run")
    if mpi and workers is not None:
        raise InputError("with --mpi each rank is a worker, so leave out --workers")
    layout.keywords()  # A wrong flag must be refused before the runs.
    render = partial(report.format_report, store, layout=layout, as_json=as_json)

    def check(loaded: "Study") -> None:
        """Check the outputs. Under MPI only rank 0 does this, as the others never write them."""
        check_output(store, None, loaded.file)  # Opening it refuses a file of another kind.
        report.check_folder(out, store)
        _check_reference(layout.reference, loaded, store)

    try:
        with announcing_compilation(), _progress(Path(study).stem) as progress:
            options: dict[str, Any] = {"retry": retry, "redo": redo or (), "progress": progress}
            if mpi:
                summary = run_on_ranks(study, store, launch_id=launch, check=check, **options)
            else:
                loaded = load_study(study)
                check(loaded)
                summary = run_study(loaded, store, workers=workers, **options)
    except KeyboardInterrupt:
        eprint(
            f"Stopped. The finished runs are in {store}, and the same command resumes the study."
        )
        raise
    except (StoreWriteError, LaunchError) as error:
        if launch:
            raise
        try:
            tables = render(None, {"error": str(error)})
        except InputError:  # No run was stored.
            raise error from None
        eprint(f"error: {error}")
        raise OutputNotSaved(tables) from None
    if summary is None or launch:  # Rank 0, or the process that started mpirun, prints the result.
        raise Exit
    eprint(f"Made {pluralize(summary.made, 'run')}. {store} now has the study's {summary.runs:,}.")
    if summary.failed:
        eprint(f"warning: {summary.failed:,} of the study's runs failed. --retry repeats them")
    return render(out, asdict(summary))


def _check_reference(reference: str | None, study: "Study", store: Path) -> None:
    """Reject an unknown reference agent early, unless an existing store might contain it."""
    labels = [agent.label for agent in study.agents]
    if reference not in (None, *labels) and not store.exists():
        raise unknown_name("reference agent", reference, labels)


@contextmanager
def _progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback that creates its bar on the first call, when the total is known."""
    with ExitStack() as stack:
        bars: list[Callable[[int], None]] = []

        def update(done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar(label, total)))
            bars[0](done)

        yield update


def _list_cases(study: "Study", store: Path, *, as_json: bool) -> str:
    cases, lines, commands = [], [], []
    for launch, group in study.by_launch().items():
        command = launch.shell_command(study.file, store) if launch and study.file else None
        if command:
            commands.append(command)
            lines.append(command)
        for case in group:
            found = {"problem": case.problem.label, "agent": case.agent.label}
            limits = {"budget": case.budget} | flags.given(max_seconds=case.max_seconds)
            numbers = limits | {"seed": case.seed, "runs": case.runs}
            if as_json:
                cases.append({**found, **numbers, "instances": case.instances, "command": command})
            else:
                stated = flags.given(**numbers)
                cells = [*found.values(), *(f"{key} {value}" for key, value in stated.items())]
                lines.append("  " * bool(command) + " | ".join(cells))
    if as_json:
        listing = {"cases": cases, "runs": study.runs, "commands": commands}
        return format_result(listing, as_json=True)
    return "\n".join(
        [*lines, f"{pluralize(len(study.cases), 'case')}, {pluralize(study.runs, 'run')}"]
    )
