"""`regal-env collect`."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Annotated

from typer import Argument, Option

from regal_env.cli import flags
from regal_env.cli.env_flags import EnvFlags, env_flags
from regal_env.cli.printing import announcing_compilation, eprint, format_result, progress_bar
from regal_env.core.errors import InputError

_RECOMPUTE = "regal/GraphRecompute-v0"
_SET_BY_FLAGS = (
    *("dataset_id", "env_id", "task", "split", "env_options", "budget", "max_seconds"),
    *("episodes", "approximate", "resume", "overwrite", "problem", "start"),
)


@flags.flag_groups(environment=env_flags)
def command(
    *,
    dataset_id: Annotated[
        str, Argument(help="The id for minari.load_dataset, such as slow-links/heft-v0.")
    ],
    env: Annotated[
        str | None,
        Option(
            help="An environment's id. [default: regal/GraphDispatch-v0, or the one for "
            "recomputation, throughput, --replay or --kernel]"
        ),
    ] = None,
    agent: Annotated[
        str | None,
        Option(
            help="A name from `regal-env list`, or module:callable. [default: the policy's, "
            "greedy-eviction for recomputation, or else auto]"
        ),
    ] = None,
    policy: flags.Policy = None,
    option: flags.AgentOptions = None,
    budget: Annotated[
        int | None,
        Option(
            help="Evaluations for each run. [default: 16 for a kernel; for a graph 5000, or no "
            "limit with --max-seconds]"
        ),
    ] = None,
    max_seconds: flags.MaxSeconds = None,
    seed: flags.Seed = 0,
    episodes: Annotated[
        int | None, Option(help="The number of runs. [default: one for each graph or recording]")
    ] = None,
    environment: EnvFlags,
    recompute: Annotated[
        bool, Option("--recompute", help=f"Record evictions, in {_RECOMPUTE}.")
    ] = False,
    kernel: Annotated[
        str | None, Option(help="A kernel to time on a device, or the kernel of --replay.")
    ] = None,
    approximate: Annotated[
        bool, Option("--approximate", help="Keep episodes that are worse than the agent's plan.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Continue the data set.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the data set.")] = False,
    as_json: flags.Json = False,
) -> str:
    """Write an agent's episodes as a Minari data set, for imitation and offline RL.

    The data set goes under the folder MINARI_DATASETS_PATH, by default ~/.minari/datasets. As in
    every environment, the memory limit is `auto` unless it is given, or 50% for recomputation.
    """
    from regal_env.envs.datasets.collection import collect_dataset

    if recompute and env not in (None, _RECOMPUTE):
        raise InputError(f"{env} can't express a plan that recomputes; only {_RECOMPUTE} can")
    options = flags.parse_agent_options(option, *_SET_BY_FLAGS)
    options |= flags.given(policy=policy)
    with announcing_compilation(), ExitStack() as stack:

        @cache
        def open_bar(total: int) -> Callable[[int], None]:
            return stack.enter_context(progress_bar("episodes", total))

        try:
            summary = collect_dataset(
                dataset_id,
                agent,
                env_id=_RECOMPUTE if recompute else env,
                task=environment.task,
                split=environment.split,
                env_options=environment.options | flags.given(kernel=kernel),
                budget=budget,
                max_seconds=max_seconds,
                seed=seed,
                episodes=episodes,
                approximate=approximate,
                resume=resume,
                overwrite=overwrite,
                progress=lambda done, total: open_bar(total)(done),
                **options,
            )
        except KeyboardInterrupt:
            eprint("Stopped. The finished episodes are saved, and --resume adds the others.")
            raise
    return format_result(summary, as_json=as_json)
