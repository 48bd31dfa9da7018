"""Episodes of GraphRecompute in which a candidate scorer takes every action, in compiled code."""

import numpy as np

from regal_agents.learned.eviction_policy.features import (
    FEATURES,
    DecisionState,
    write_context,
    write_features,
)
from regal_agents.learned.eviction_policy.forecast import Forecast, update_forecast
from regal_agents.learned.eviction_policy.graph_profile import profile_graph
from regal_agents.learned.scorer.forward import (
    ScorerBuffers,
    best_candidate,
    new_buffers,
    score_candidates,
)
from regal_agents.learned.scorer.weights import ScorerWeights
from regal_env import GraphProblem
from regal_env.graph.builders import Steps
from regal_env.toolkit import Ints
from regal_env.toolkit.eviction import (
    ACTIONS,
    RUNS,
    EvictionEpisode,
    EvictionProblem,
    all_have_run,
    start_episode,
    take_action,
)
from regal_env.toolkit.jit import compiled

# Searching the long chains of gradients would take most of the time, and evicting one rarely pays.
_MAX_CHAIN = 40


class Rollout:
    """The arrays for playing one problem's episodes, one after another.

    Args:
        problem: A problem with one device.
        like: A scorer that has the shapes of all those that will be played, and reads `FEATURES`.

    Attributes:
        state: The problem, and the current episode.
        buffers: The scorer's standardised inputs and its scores at the latest decision.
    """

    def __init__(self, problem: GraphProblem, like: ScorerWeights) -> None:
        described = EvictionProblem.from_problem(problem)._replace(max_chain=_MAX_CHAIN)
        tables = problem.tables
        ops, tensors = len(tables.cost), len(tables.size)
        episode, forecast = EvictionEpisode.new(tables), Forecast.new(ops, tensors)
        evictions = np.zeros(tensors, dtype=np.int64)
        self.state = DecisionState(
            described, profile_graph(described), episode, forecast, evictions
        )
        self.buffers = new_buffers(like, tensors)
        self._candidates = np.zeros(tensors, dtype=np.int64)
        self._has_started = False

    def restart(self, capacity: int | None = None) -> None:
        """Abandon the episode. A `capacity` replaces the problem's from now on."""
        if capacity is not None:
            self.state = self.state._replace(problem=self.state.problem._replace(capacity=capacity))
        self._has_started = False

    def play(self, weights: ScorerWeights, decisions: int = 2**62) -> bool:
        """Take up to this many actions, and return whether the episode has ended."""
        if weights.first.shape != (len(FEATURES), self.buffers.hidden.shape[1]):
            raise ValueError("this scorer has other shapes than the one that the arrays are for")
        starts, self._has_started = not self._has_started, True
        return _play(self.state, weights, self.buffers, self._candidates, starts, decisions)

    @property
    def actions(self) -> Ints:
        """The tensors that have been evicted, in order."""
        episode = self.state.episode
        return episode.actions[: episode.counts[ACTIONS]].copy()

    @property
    def steps(self) -> Steps:
        """The ops that have run, in order."""
        episode = self.state.episode
        runs = episode.runs[: episode.counts[RUNS]].copy()
        return Steps(runs, np.zeros_like(runs))

    @property
    def extra_compute(self) -> float:
        """The time of the past and pending recomputations, relative to that of the first runs."""
        return float(self.state.episode.extra_time[0] / self.state.problem.time_unit)

    @property
    def overshoot(self) -> float:
        """The peak's excess so far, relative to the capacity. With 0 the plan is feasible."""
        capacity = self.state.problem.capacity
        return max(int(self.state.episode.machine.most_held[0]) - capacity, 0) / max(capacity, 1)


@compiled
def _play(
    state: DecisionState,
    weights: ScorerWeights,
    buffers: ScorerBuffers,
    candidates: Ints,
    starts: bool,
    decisions: int,
) -> bool:
    problem, profile, episode, forecast, evictions = state
    if starts:
        start_episode(problem, episode)
        for tensor in range(len(evictions)):
            evictions[tensor] = 0
    for _ in range(decisions):
        if all_have_run(episode):
            break
        update_forecast(problem, profile, episode, forecast)
        count = 0
        for tensor in range(len(evictions)):
            if episode.evictable[tensor]:
                write_features(state, tensor, buffers.rows[count])
                candidates[count] = tensor
                count += 1
        write_context(state, count, buffers.context)
        score_candidates(weights, buffers, count)
        victim = candidates[best_candidate(buffers.scores, count)]
        evictions[victim] += 1
        take_action(problem, episode, victim)
    return all_have_run(episode)
