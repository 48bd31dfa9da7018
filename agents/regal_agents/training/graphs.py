"""Setup that the graph agents share: validation graphs, environment variants and policies."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from regal_agents.training.config import SHIPPED_POLICIES, TrainConfig, refuse_test_split
from regal_agents.training.data_record import note_training
from regal_agents.training.learner import keyword_defaults
from regal_agents.training.policies import N, load_network
from regal_env import Evaluator, GraphProblem, InputError, load_suite, load_task
from regal_env.graph.builders import THROUGHPUT
from regal_env.toolkit import check_options
from regal_env.toolkit.envs import env_class, resolve_graphs
from regal_env.toolkit.files import PathLike


def default_graphs(env_id: str) -> Any:
    """Return the graphs that a graph environment uses without `graphs` or `task`."""
    return keyword_defaults(env_class(env_id)).get("graphs", "synthetic-v1")


def validation_setup(config: TrainConfig, default_count: int) -> tuple[dict[str, Any], int]:
    """Return the environment options for the validation split, and the number of graphs to use.

    The number is 0 unless the run trains on the training split of a graph set that has splits. A
    task is validated on all of its validation graphs, unless the run asks for fewer.
    """
    options = dict(config.env_options)
    if isinstance(graphs := options.get("graphs"), str):
        # No other split can be selected from "SUITE/train", so use the suite's name instead.
        with suppress(InputError):
            if load_suite(name := graphs.rstrip("/").removesuffix("/train")).splits:
                options["graphs"] = name
    available = 0
    if options.get("split", "train") == "train" and config.validation_episodes != 0:
        if options.get("task") is not None:
            options.pop("graphs", None)  # They select from the training split.
            available = default_count = len(load_task(options["task"]).suite("validation"))
        else:
            graphs = options.get("graphs", default_graphs(config.env_id))
            with suppress(InputError):
                available = len(resolve_graphs(graphs, "validation"))
    if available:
        count = min(config.validation_episodes or default_count, available)
        return options | {"split": "validation"}, count
    if config.validation_episodes:
        raise InputError("validation_episodes needs the training split of graphs that have splits")
    return options, 0


def variant_options(config: TrainConfig, variants: Any) -> list[dict[str, Any]]:
    """Return the environment options for each variant, which overrides some of the run's options.

    If there are no variants, the list holds only the run's own options.
    """
    if isinstance(variants, str | Mapping) or not all(isinstance(v, Mapping) for v in variants):
        example = '[{}, {"bandwidth": 1}]'
        raise InputError(f"env_variants (or turns) is a list such as {example}, not {variants!r}")
    for each in variants:
        check_options(f"{config.env_id} variant", env_class(config.env_id), each)
    merged = [{**config.env_options, **each} for each in variants or [{}]]
    for each in merged:
        refuse_test_split(each)
    return merged


def require_env(agent: str, config: TrainConfig, *ids: str) -> None:
    """Raise `InputError` unless the run uses one of these environments, with full observations."""
    if config.env_id not in ids:
        raise InputError(f"{agent} learns on {' or '.join(ids)}, not on {config.env_id}")
    if config.env_options.get("observation", "full") != "full":
        raise InputError(f'{agent} reads the edges, so it needs observation="full"')
    if config.env_options.get("objective") in ("throughput", THROUGHPUT):
        raise InputError(
            f"{agent} has no input features for the objective 'throughput'. Train ppo instead"
        )


def load_graph_policy(
    evaluator: Evaluator[Any], agent: str, path: PathLike | None, build: Callable[..., N], *ids: str
) -> tuple[str, N]:
    """Load a graph agent's policy, and record in the evaluator's notes how it was trained.

    Args:
        evaluator: The evaluator of the graph problem to solve.
        agent: The agent's registered name.
        path: The policy's folder. None selects the pretrained policy for the problem's objective
            and memory limit.
        build: The network's class.
        *ids: The environments that the agent supports.

    Returns:
        The id of the environment that the policy was trained on, and its network.
    """
    problem = evaluator.problem
    assert isinstance(problem, GraphProblem)
    if path is None:
        has_limit = problem.objective == "runtime" and problem.memory_limit is not None
        task = "memory-limit" if has_limit else problem.objective.replace("_", "-")
        path = SHIPPED_POLICIES / agent / task
    metadata, network = load_network(path, agent, build)
    if metadata.env not in ids:
        raise InputError(f"{path}: {agent} doesn't support {metadata.env}")
    note_training(evaluator, metadata)
    return metadata.env, network
