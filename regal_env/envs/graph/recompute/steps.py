"""The compiled entry points of GraphRecompute, which step the environments of a `StepBatch`.

The batch's two handles for each environment hold this environment's own types of tuples.
"""

from typing import NamedTuple

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import cold, compiled
from regal_env._jit.handles import Handles
from regal_env.envs.graph.recompute.eviction import (
    EvictionEpisode,
    EvictionProblem,
    all_have_run,
    has_ended,
    start_episode,
    take_action,
)
from regal_env.envs.graph.recompute.observation import (
    EvictionBuffers,
    committed_score,
    write_constants,
    write_decision,
)
from regal_env.envs.graph.step_batch import StepArrays, StepBatch
from regal_env.graph.graph import Graph, Op
from regal_env.graph.problem import GraphProblem


class EvictionArrays(NamedTuple):
    """One environment's mutable arrays."""

    episode: EvictionEpisode
    buffers: EvictionBuffers


# A handle type is defined by an example value.
_example = EvictionProblem.from_problem(GraphProblem(Graph((Op(0),)), devices=1))
_PROBLEMS = Handles(_example)
_ARRAYS = Handles(EvictionArrays(EvictionEpisode.new(_example.tables), EvictionBuffers()))
_put_problem, _get_problem = _PROBLEMS.put, _PROBLEMS.get
_put_arrays, _get_arrays = _ARRAYS.put, _ARRAYS.get
assert _PROBLEMS.new(1).size <= StepBatch.new(1).static.size
assert _ARRAYS.new(1).size <= StepBatch.new(1).states.size


@cold
def _observe(problem: EvictionProblem, arrays: EvictionArrays) -> None:
    write_decision(problem, arrays.episode, arrays.buffers)


@compiled
def load_episode(
    batch: StepBatch, problem: EvictionProblem, arrays: EvictionArrays, actions: Ints
) -> bool:
    """Start an episode in a batch's first environment, take some actions, and observe.

    The caller must keep `problem` and `arrays` alive until it sets the environment's `ended` flag.

    Returns:
        Whether all of the actions were legal.
    """
    _put_problem(batch.static[0], problem)
    _put_arrays(batch.states[0], arrays)
    start_episode(problem, arrays.episode)
    for action in actions:
        if has_ended(arrays.episode) or action < 0:
            return False
        if take_action(problem, arrays.episode, action) != action:
            return False
    write_constants(problem, arrays.buffers)
    _observe(problem, arrays)
    return True


@compiled
def step_episodes(step_arrays: StepArrays, first: int, end: int) -> None:
    """Take one action in each of a batch's environments whose episode hasn't ended.

    Args:
        step_arrays: The batch, as a plain tuple.
        first: The index of the first environment to step.
        end: The index after the last one.
    """
    batch = StepBatch(*step_arrays)
    for env in range(first, end):
        if not batch.ended[env]:
            problem: EvictionProblem = _get_problem(batch.static[env])
            arrays: EvictionArrays = _get_arrays(batch.states[env])
            episode = arrays.episode
            before = committed_score(problem, episode)
            batch.actions[env] = take_action(problem, episode, batch.actions[env])
            batch.ended[env] = ended = all_have_run(episode)
            batch.rewards[env] = before if ended else before - committed_score(problem, episode)
            _observe(problem, arrays)
