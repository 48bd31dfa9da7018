"""The command's entry point."""

import errno
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from regal_env._io.files import user_path
from regal_env.cli import (
    bench,
    check_agent,
    convert,
    devices,
    evaluate,
    generate,
    import_model,
    listing,
    report,
    solve,
    store,
    train,
    tune,
    validate,
)
from regal_env.cli.printing import Failed, describe_error, say
from regal_env.core.errors import RegalError

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _printing(command: Callable[..., str]) -> Callable[..., None]:
    """Standard output gets what a command returns. What plug-ins print goes to standard error."""

    @wraps(command)
    def run(**flags: Any) -> None:
        try:
            with redirect_stdout(sys.stderr):
                result = command(**{name: _expanded(value) for name, value in flags.items()})
        except Failed as verdict:
            _print_result(str(verdict))
            raise typer.Exit(verdict.status) from None
        _print_result(result)

    return run


def _expanded(value: object) -> object:
    """Expand `~` in a flag's paths. A shell leaves it in `--out=~/plan.json`."""
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return user_path(value) if isinstance(value, Path) else value


def _print_result(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        if error.errno not in _OUT_OF_SPACE:
            raise
        say(text)
        # Python flushes again at exit, and a second failure would change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None


app = typer.Typer(
    help="Schedule computation graphs and tune OpenCL kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("solve")(_printing(solve.command))
app.command("evaluate")(_printing(evaluate.command))
app.command("tune")(_printing(tune.command))
app.command("train")(_printing(train.command))
app.command("bench")(_printing(bench.command))
app.command("report")(_printing(report.command))
app.command("validate")(_printing(validate.command))
app.command("check-agent")(_printing(check_agent.command))
app.command("generate")(_printing(generate.command))
app.command("import")(_printing(import_model.command))
app.command("convert")(_printing(convert.command))
app.command("list")(_printing(listing.command))
app.command("devices")(_printing(devices.command))

stores = typer.Typer(help="Query, export and merge stored measurements.", no_args_is_help=True)
for each in (store.best, store.transfer, store.pareto, store.export, store.merge):
    stores.command()(_printing(each))
app.add_typer(stores, name="store")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake exits 2, with a message and no traceback."""
    # So that `--agent module:callable` finds a file in the current folder. Last, to shadow nothing.
    sys.path.append(str(Path.cwd()))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            app(arguments, prog_name="regal-env")
        except RegalError as error:
            say(f"error: {error}")
            sys.exit(2)
        except MemoryError as error:
            say(f"error: this is too large for the machine's memory. {error}")
            sys.exit(2)
        except OSError as error:
            if error.filename is None and error.errno not in _OUT_OF_SPACE:
                raise
            say(f"error: {describe_error(error)}")
            sys.exit(2)
