"""The command's entry point."""

import sys
import warnings
from pathlib import Path

import typer

from regal_env.cli import devices, evaluate, generate, listing, solve, train, tune
from regal_env.cli.output import say
from regal_env.core.errors import RegalError

app = typer.Typer(
    help="Schedule computation graphs and tune OpenCL kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("solve")(solve.command)
app.command("evaluate")(evaluate.command)
app.command("tune")(tune.command)
app.command("train")(train.command)
app.command("generate")(generate.command)
app.command("list")(listing.command)
app.command("devices")(devices.command)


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
        except OSError as error:
            if error.filename is None:
                raise
            say(f"error: {error.filename2 or error.filename}: {error.strerror}")
            sys.exit(2)
