"""`regal-env train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from regal_env._io.policy import DESCRIPTION_FILE
from regal_env.cli import flags, graph_flags
from regal_env.cli import output_files as outputs
from regal_env.cli.printing import announcing_compilation, format_result, progress_bar, say
from regal_env.core.agent import find_agent
from regal_env.core.errors import InputError
from regal_env.core.registry import check_options
from regal_env.envs.factory import env_class, is_live


def command(
    env: Annotated[str, Argument(help="An environment's id, from `regal-env list`.")],
    out: Annotated[Path, Option(help="The folder to write the policy to.")],
    agent: Annotated[str, Option(help="An agent that learns.")] = "ppo",
    steps: Annotated[
        int | None, Option(help="Environment steps. [default: 100000, or 256 on a device]")
    ] = None,
    seed: flags.Seed = 0,
    graphs: Annotated[
        str | None, Option(help="A suite, a graph file or a folder. [default: synthetic-v1]")
    ] = None,
    objective: graph_flags.Objective = None,
    devices: graph_flags.Devices = None,
    memory_limit: graph_flags.MemoryLimit = None,
    bandwidth: graph_flags.Bandwidth = None,
    latency: graph_flags.Latency = None,
    transfers: graph_flags.Transfers = None,
    speeds: graph_flags.Speeds = None,
    pin: graph_flags.Pin = None,
    group: graph_flags.Group = None,
    size: flags.Size = None,
    device: flags.Device = None,
    replay: Annotated[
        list[str] | None, Option(metavar="RECORDING", help="A replay's recording. Repeatable.")
    ] = None,
    env_option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Any other argument of the environment. Repeatable."),
    ] = None,
    option: flags.AgentOptions = None,
    envs: Annotated[
        int | None, Option(help="Environments side by side. [default: the agent's]")
    ] = None,
    checkpoints: Annotated[
        int | None, Option(help="How often to validate and save. [default: 10]")
    ] = None,
    validation_episodes: Annotated[
        int | None, Option(help="Held-out graphs to play, or 0. [default: the agent's]")
    ] = None,
    start: Annotated[
        Path | None, Option(help="A policy to begin with: a folder, or such as regal/runtime.")
    ] = None,
    torch_device: Annotated[
        str | None, Option(help="Such as cpu or cuda:1. [default: a GPU if there is one]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from --out's checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a policy in --out.")] = False,
    as_json: flags.Json = False,
) -> str:
    """Train a policy, for `solve --policy` or `tune --policy` to play.

    In environments the memory limit is `auto` unless it is given, and in `solve` it is none.
    """
    found, cls = find_agent(agent), env_class(env)
    if found.train is None:
        raise InputError(f"the agent {agent!r} doesn't learn; `regal-env list` shows which do")
    if not found.supports(cls.family):
        raise InputError(f"the agent {agent!r} doesn't support {cls.family} problems")
    outputs.check_output(out / DESCRIPTION_FILE, None)
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    if (out / DESCRIPTION_FILE).exists() and not (overwrite or resume):
        raise InputError(
            f"{out} already holds a policy; add --overwrite to replace it, or --resume to go on"
        )
    env_options = flags.parse_options(env_option) | graph_flags.parse_ties(pin, group)
    env_options |= flags.given(
        graphs=graphs,
        objective=objective,
        devices=devices,
        memory_limit=memory_limit,
        bandwidth=bandwidth,
        latency=latency,
        transfers=transfers,
        speeds=speeds,
        size=flags.parse_size(size),
        device=device,
        recordings=replay,
    )
    if cls.family == "graph":
        check_options(env, cls, env_options)
    if steps is None:
        steps = 256 if is_live(env) else 100_000
    with announcing_compilation(), progress_bar(agent, steps) as progress:
        arguments = {"steps": steps, "seed": seed, "env_options": env_options, "progress": progress}
        arguments |= flags.given(
            envs=envs,
            checkpoints=checkpoints,
            validation_episodes=validation_episodes,
            start=start,
            torch_device=torch_device,
            resume=resume or None,
            overwrite=overwrite or None,
        )
        arguments |= flags.parse_agent_options(option, *arguments)
        check_options(agent, found.train, arguments, skip=2)
        try:
            record = found.train(env, out, **arguments)
        except KeyboardInterrupt:
            say(f"Stopped. With --resume, this command goes on from the last checkpoint in {out}.")
            raise
    return format_result(
        {"policy": str(out), "env": env, "agent": agent, **record}, as_json=as_json
    )
