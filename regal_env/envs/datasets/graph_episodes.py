"""The episode that builds an agent's best plan for one of a graph environment's problems."""

import math
from collections.abc import Callable
from typing import Any

from regal_env.core.errors import InputError
from regal_env.core.solve import Result
from regal_env.envs.datasets.episodes import (
    RECOMPUTE_ID,
    Episode,
    InexpressibleError,
    Reset,
    record_episode,
)
from regal_env.envs.graph.problem_source import ProblemSource
from regal_env.graph.graph import Graph
from regal_env.graph.plan import Plan
from regal_env.graph.suites import SUITES_WITH_SPLITS
from regal_env.graph.suites.folder import FolderSuite
from regal_env.graph.suites.synthetic import SPLIT_SIZES

_TOLERANCE = 1e-9
_WHY_WORSE = {
    "regal/GraphPlacement-v0": "GraphPlacement keeps a plan's devices but not its order",
    RECOMPUTE_ID: "GraphRecompute decides when tensors are evicted and recomputed",
}


class GraphEpisodes:
    """Runs an agent on a graph environment's problems, and replays its plans.

    Args:
        env: The environment, whose `info` is numeric.
        approximate: Whether to keep an episode whose score is worse than that of the agent's plan.
    """

    def __init__(self, env: Any, approximate: bool) -> None:
        if not hasattr(env, "plan_to_actions"):
            raise InputError(
                f"the actions of {env.spec.id} don't build a plan, so they can't express an "
                "agent's solution. Use regal/GraphDispatch-v0"
            )
        self._env, self._approximate = env, approximate
        self._source: ProblemSource = env.problem_source
        self.num_problems = len(self._source.require_suite())

    def record(
        self, index: int, seed: int, search: Callable[[Any], Result[Plan]]
    ) -> tuple[Episode, dict[str, Any]]:
        """Return the episode for the graph with this index, and the facts that describe it.

        Raises:
            InexpressibleError: The environment can't build the agent's plan.
        """
        env, reset = self._env, Reset(seed, {"graph": index})
        env.reset(seed=seed, options=reset.options)
        problem = env.problem
        result, name = search(problem), problem.graph.name or f"graph {index}"
        try:
            actions = self._actions_for(result.solution)
        except InputError as error:
            raise InexpressibleError(f"{name}: {error}") from None
        episode = record_episode(env, reset, actions)
        assert episode.terminated
        assert not any(episode.infos["action_replaced"])
        score = episode.infos["score"][-1]
        differs = not math.isclose(score, result.score, rel_tol=_TOLERANCE)
        if differs and score > result.score and not self._approximate:
            raise InexpressibleError(
                f"{name}: {_WHY_WORSE.get(env.spec.id, 'the replay differs')}, which gives a score "
                f"of {score:.6g} where the agent's is {result.score:.6g}. To keep such episodes, "
                "add --approximate, or approximate=True in Python"
            )
        return episode, {
            "graph": problem.graph.name,
            "graph_digest": problem.graph.digest,
            "split": _split_of(problem.graph, self._source),
            "hardware": problem.hardware.to_dict(),
            "cost": episode.infos["cost"][-1],
            "score": score,
            "feasible": episode.infos["feasible"][-1],
            "agent_score": result.score,
            "approximate": differs,
            "evaluations": result.evaluations,
        }

    def _actions_for(self, plan: Plan) -> list[int]:
        if self._env.spec.id == RECOMPUTE_ID:
            from regal_env.envs.datasets.evictions import evictions_for

            return evictions_for(self._env, plan)
        actions: list[int] = self._env.plan_to_actions(plan)
        return actions


def _split_of(graph: Graph, source: ProblemSource) -> str | None:
    """Return the split of a bundled suite or of a folder that a graph is from, if any."""
    suite, _, rest = graph.name.partition("/")
    if suite in SUITES_WITH_SPLITS:
        return rest.partition("/")[0]
    if isinstance(source.suite, FolderSuite):
        name = source.suite.folder.name
        return "validation" if name == "valid" else name if name in SPLIT_SIZES else None
    return None
