"""The `regal-env check-agent` command."""

from typing import Annotated

from typer import Argument

from regal_env.cli import flags
from regal_env.cli.printing import CommandFailed, announcing_compilation, format_result


def command(
    agent: Annotated[str, Argument(help="A name from `regal-env list`, or module:callable.")],
    budget: flags.Budget = 40,
    option: flags.AgentOptions = None,
    as_json: flags.Json = False,
) -> str:
    """Run the conformance checks on an agent, and exit with status 1 if it fails any."""
    from regal_env.benchmark.conformance import run_checks, skipped_checks

    options = flags.parse_agent_options(option, "problem", "budget", "start")
    with announcing_compilation():
        failures = run_checks(agent, budget=budget, **options)
    passed = [name for name, failure in failures.items() if failure is None]
    failed = {name: failure for name, failure in failures.items() if failure is not None}
    skipped = skipped_checks(agent)
    if as_json:
        text = format_result({"passed": passed, "failed": failed, "skipped": skipped}, as_json=True)
    else:
        lines = {name: "ok" if failure is None else failure for name, failure in failures.items()}
        lines |= {name: f"skipped: {reason}" for name, reason in skipped.items()}
        text = format_result(lines, as_json=False)
    if failed:
        raise CommandFailed(text)
    return text
