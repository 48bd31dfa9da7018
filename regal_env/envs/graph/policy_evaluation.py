"""Running a policy once on each graph of a split, and tabulating the results."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from regal_env.core.errors import InputError, whole_number
from regal_env.envs.factory import env_class
from regal_env.envs.graph.evaluation_pass import FINISHED
from regal_env.envs.graph.problem_source import ProblemSource
from regal_env.graph.problem import GraphProblem
from regal_env.graph.suites import SUITES_WITH_SPLITS

if TYPE_CHECKING:
    import pandas as pd

Policy = Callable[[Any], Any]
Batch = VectorEnv[Any, Any, Any]

_NUMBERS = ("cost", "score", "runtime", "peak_memory", "lower_bound")
_TRUNCATED = {"feasible": False, **dict.fromkeys(_NUMBERS, math.nan)}


def evaluate_policy(
    policy: Policy,
    env: str | Batch = "regal/GraphDispatch-v0",
    *,
    num_envs: int = 16,
    seed: int = 0,
    **options: Any,
) -> "pd.DataFrame":
    """Run a policy for exactly one episode on each graph of a split.

    Args:
        policy: A function from a batch of observations to a batch of actions.
        env: The id of a graph environment, or a vector environment that was created with
            `evaluate=True`, which may have wrappers.
        num_envs: The size of the batch to create for an id. It doesn't affect which problems run.
        seed: The seed of the reset. Only GraphProposal's results depend on it.
        **options: The arguments of the environment to create, such as `task`, `graphs` and
            `split`. For a task or a bundled suite with splits, `split` defaults to `"validation"`.

    Returns:
        A table with a row for each graph, indexed by `graph_index`. Its columns are `graph`,
            `feasible`, `cost`, `score`, `runtime`, `peak_memory`, `lower_bound`, `steps`,
            `episode_return`, `best_known` and `ratio_to_best_known`. The last two are NaN unless a
            task has a best known cost for the graph. The ratio of an infeasible plan is infinite.
            A truncated episode counts as infeasible, and its cost is NaN.

    Raises:
        InputError: If the environment isn't a graph environment in evaluation mode.

    Examples:
        >>> from regal_env import generate_graph
        >>> def earliest_finish(observations):
        ...     return observations["preview"][:, :, 0].argmin(axis=1)
        >>> graphs = [generate_graph(seed, name=f"g{seed}") for seed in range(3)]
        >>> table = evaluate_policy(earliest_finish, "regal/GraphPlacement-v0", graphs=graphs)
        >>> table["graph"].tolist(), bool((table["cost"] >= table["lower_bound"]).all())
        (['g0', 'g1', 'g2'], True)
    """
    if not callable(policy):
        raise InputError(f"a policy is a function from observations to actions, not {policy!r:.80}")
    if isinstance(env, str):
        with closing(_make_batch(env, whole_number("num_envs", num_envs), options)) as envs:
            return _evaluate(policy, envs, seed)
    if not isinstance(env, VectorEnv):
        raise InputError(f"env is an id or a Gymnasium vector environment, not {env!r:.80}")
    if options:
        raise InputError(f"{', '.join(options)} can't be applied to an existing environment")
    return _evaluate(policy, env, seed)


def _make_batch(env_id: str, num_envs: int, options: Mapping[str, Any]) -> Batch:
    if (family := env_class(env_id).family) != GraphProblem.family:
        raise InputError(f"{env_id} is for {family} problems, and has no graphs to evaluate on")
    settings: dict[str, Any] = {"info": "numeric", **options, "evaluate": True}
    graphs = settings.get("graphs")
    is_named = isinstance(graphs, str) and graphs in SUITES_WITH_SPLITS
    if graphs is None or is_named or settings.get("task") is not None:
        settings.setdefault("split", "validation")
    if gym.spec(env_id).vector_entry_point:
        return gym.make_vec(env_id, num_envs, **settings)
    shares: list[Any] = [settings | {"evaluate": (env, num_envs)} for env in range(num_envs)]
    return SyncVectorEnv([partial(gym.make, env_id, **share) for share in shares])


def _source_of(envs: Batch) -> ProblemSource:
    batch: Any = envs.unwrapped
    source = getattr(batch, "problem_source", None)
    if source is None and hasattr(batch, "call"):  # It is one of Gymnasium's own.
        is_graph_env = all(batch.call("has_wrapper_attr", "problem_source"))
        source = batch.get_attr("problem_source")[0] if is_graph_env else None
    if not (isinstance(source, ProblemSource) and source.evaluate):
        raise InputError("the environment must be a graph environment with evaluate=True")
    return source


def _evaluate(policy: Policy, envs: Batch, seed: int) -> "pd.DataFrame":
    import pandas as pd

    source, results = _source_of(envs), _run_episodes(policy, envs, seed)
    names = source.require_suite().names
    if sorted(index for index, _ in results) != list(range(len(names))):
        raise InputError(
            "the batch didn't run each graph exactly once: its environments must have the same "
            "graphs, and environment i of n must have evaluate=(i, n) unless the batch is native"
        )
    rows = [{"graph": names[index], **row} for index, row in sorted(results)]
    table = pd.DataFrame(rows).rename_axis("graph_index")
    best = np.array([source.best_known(index) for index in range(len(names))], dtype=float)
    table["best_known"] = best
    table["ratio_to_best_known"] = np.where(table["feasible"], table["cost"], math.inf) / best
    return table


def _run_episodes(policy: Policy, envs: Batch, seed: int) -> list[tuple[int, dict[str, Any]]]:
    """Return the graph's index and the results of each episode, under any autoreset mode."""
    mode = envs.metadata["autoreset_mode"]
    observations, info = envs.reset(seed=seed)
    finished = np.array(info[FINISHED])
    steps, returns = np.zeros(envs.num_envs, dtype=np.int64), np.zeros(envs.num_envs)
    ended, results = np.zeros(envs.num_envs, dtype=np.bool_), []
    while not finished.all():
        observations, rewards, terminated, truncated, info = envs.step(policy(observations))
        steps += ~ended if mode is AutoresetMode.NEXT_STEP else 1
        returns += rewards
        ended = terminated | truncated
        # A `TimeLimit` wrapper also truncates an idle environment, which then starts again.
        for env in (ended & ~finished).nonzero()[0]:
            last = info["final_info"] if mode is AutoresetMode.SAME_STEP else info
            row = _results_of(last, env) if terminated[env] else _TRUNCATED
            totals = {"steps": int(steps[env]), "episode_return": float(returns[env])}
            results.append((int(last["graph_index"][env]), row | totals))
        steps[ended], returns[ended] = 0, 0.0
        finished |= info[FINISHED]
        if mode is AutoresetMode.DISABLED and ended.any():
            observations, info = envs.reset(options={"reset_mask": ended.copy()})
            finished |= info[FINISHED]
    return results


def _results_of(info: Mapping[str, Any], env: int) -> dict[str, Any]:
    numbers = {key: np.asarray(info[key][env]).item() for key in _NUMBERS}
    return {"feasible": bool(info["feasible"][env]), **numbers}
