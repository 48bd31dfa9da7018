"""`regal-env convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from regal_env._io.files import check_json_name
from regal_env.cli import flags, output_files
from regal_env.cli.printing import format_result


def command(
    recording: Annotated[str, Argument(help="Anything that `tune --replay` reads.")],
    out: Annotated[Path, Argument(help="A .json or .json.gz file to write.")],
    size: Annotated[str | None, Option(help="Select a store's case by problem size.")] = None,
    device: Annotated[str | None, Option(help="Select a store's case by device.")] = None,
    case: flags.Case = None,
    parameters: flags.Parameters = None,
    objective: flags.RecordedObjective = None,
    as_json: flags.Json = False,
) -> str:
    """Write a recording, or a store's measurements, in the T4 format that other tuners read."""
    from regal_env.tuning.replay.sources import load_recording
    from regal_env.tuning.replay.t4 import save_t4

    check_json_name(out)
    output_files.check_output(out, output_files.RECORDING, recording)
    found = load_recording(
        recording, size=size, device=device, case=case, parameters=parameters, objective=objective
    )
    save_t4(found, out)
    facts = {"configurations": len(found), "failed": found.failures, "best_ms": found.best.time_ms}
    return format_result({"file": str(out), **facts}, as_json=as_json)
