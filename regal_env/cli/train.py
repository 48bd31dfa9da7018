"""`regal-env train`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from regal_env._io.policy import METADATA_FILE
from regal_env.cli import flags, output_files
from regal_env.cli.env_flags import EnvFlags, env_flags
from regal_env.cli.printing import announcing_compilation, eprint, format_result, progress_bar
from regal_env.core.errors import InputError, pluralize
from regal_env.envs.training import default_steps, train


@flags.flag_groups(environment=env_flags)
def command(
    *,
    env: Annotated[
        str | None,
        Argument(
            help="An environment's id, from `regal-env list`. [default: with --task, "
            "regal/GraphDispatch-v0, or regal/GraphRecompute-v0 for recomputation]"
        ),
    ] = None,
    out: Annotated[Path, Option(help="The folder to write the policy to.")],
    agent: Annotated[str, Option(help="An agent that can be trained.")] = "ppo",
    steps: Annotated[
        int | None, Option(help="Environment steps. [default: 100000, or 256 on a device]")
    ] = None,
    seed: flags.Seed = 0,
    environment: EnvFlags,
    option: flags.AgentOptions = None,
    envs: Annotated[
        int | None, Option(help="Parallel environments. [default: the agent's]")
    ] = None,
    checkpoints: Annotated[
        int | None, Option(help="The number of times to validate and save. [default: 10]")
    ] = None,
    validation_episodes: Annotated[
        int | None, Option(help="Validation episodes per checkpoint, or 0. [default: the agent's]")
    ] = None,
    start: Annotated[
        Path | None, Option(help="Initial weights: a policy folder, or a name like regal/runtime.")
    ] = None,
    torch_device: Annotated[
        str | None, Option(help="Such as cpu or cuda:1. [default: a GPU if there is one]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue --out's training.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a policy in --out.")] = False,
    as_json: flags.Json = False,
) -> str:
    """Train a policy, for use with `solve --policy` or `tune --policy`.

    In environments the memory limit is `auto` unless it is given, and in `solve` it is none.
    GraphRecompute's default is 50%.
    """
    env = env or _env_of_task(environment.task)
    output_files.check_output(out / METADATA_FILE, None, environment.hardware_file)
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    if (out / METADATA_FILE).exists() and not (overwrite or resume):
        raise InputError(
            f"{out} already holds a policy; add --overwrite to replace it, or --resume to continue"
        )
    steps = default_steps(env) if steps is None else steps
    arguments = flags.given(
        steps=steps,
        seed=seed,
        env_options=environment.options,
        task=environment.task,
        split=environment.split,
        envs=envs,
        checkpoints=checkpoints,
        validation_episodes=validation_episodes,
        start=start,
        torch_device=torch_device,
        resume=resume or None,
        overwrite=overwrite or None,
    )
    arguments |= flags.parse_agent_options(option, "env_id", "out", *arguments)
    with announcing_compilation(), progress_bar(agent, steps) as progress:
        try:
            record = train(env, out, agent=agent, progress=progress, **arguments)
        except KeyboardInterrupt:
            eprint(f"Stopped. With --resume, this command continues from the checkpoint in {out}.")
            raise
    found = {"policy": str(out), "env": env, "agent": agent, **record}
    if not as_json:
        found |= {key: _count_graphs(found[key]) for key in found if "graph_digests" in key}
    return format_result(found, as_json=as_json)


def _env_of_task(task: str | None) -> str:
    if task is None:
        raise InputError("give the id of an environment from `regal-env list`, or a --task")
    from regal_env.graph.tasks import load_task

    return f"regal/Graph{'Recompute' if load_task(task).recompute else 'Dispatch'}-v0"


def _count_graphs(entries: list[str]) -> str:
    """Summarize a record's list of graphs, whose entries are digests or the names of splits."""
    names = [entry for entry in entries if not re.fullmatch("[0-9a-f]+", entry)]
    count = len(entries) - len(names)
    return ", ".join([pluralize(count, "graph"), *names] if count else names)
