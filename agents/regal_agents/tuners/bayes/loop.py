"""The search itself: a few starts, and then always the most promising configuration."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from regal_agents.tuners.bayes.encoding import Encoding
from regal_agents.tuners.bayes.experience import Experience
from regal_agents.tuners.bayes.surrogate import Surrogate
from regal_agents.tuners.neighbours import neighbours
from regal_env import Evaluator, ParameterSpace, Recording, TuningProblem
from regal_env.toolkit import Floats, Ints

_SPAN_SAMPLE = 5000
_RANDOM_CANDIDATES = 600
_BEST_TO_EXTEND = 5
_CLIMBERS = 5
_CLIMB_STEPS = 4

Encode = Callable[[Ints], Floats]


class Model(Protocol):
    def learn(self, x: Floats, times_ms: Floats) -> None: ...

    def promise(self, x: Floats) -> Floats: ...


def optimise(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    starts: int,
    use_features: bool,
    recordings: Sequence[Recording],
) -> None:
    problem = evaluator.problem
    assert isinstance(problem, TuningProblem)
    space = problem.space
    experience = [Experience(recording, space) for recording in recordings]
    sample = rng.choice(len(space), min(len(space), _SPAN_SAMPLE), replace=False)
    encode = Encoding(space, problem.features if use_features else {}, experience, sample)

    # Other devices' bests take the place of random starts, but for two.
    bests = [each.best for each in experience]
    first = list(dict.fromkeys([*bests, *sample[: 2 if bests else starts].tolist()]))
    follow(evaluator, rng, encode, Surrogate(encode.width), first, favourites=np.empty(0, np.int64))


def follow(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    encode: Encode,
    surrogate: Model,
    first: Sequence[int],
    favourites: Ints,
) -> None:
    """Try `first`, and then follow a model. It always gets to judge `favourites`."""
    problem = evaluator.problem
    assert isinstance(problem, TuningProblem)
    space, tried = problem.space, list(first)
    times = evaluator.evaluate_keys(problem.keys_of(tried)).tolist()
    x = encode(np.array(tried))
    # BLAS's threads are no help at this size, and they spin on the CPU while a kernel is timed.
    with threadpool_limits(1):
        while evaluator.remaining:
            candidates = _untried_sample(rng, len(space), tried)
            number = int(candidates[0])
            if np.isfinite(times).any():
                surrogate.learn(x, np.array(times))
                leaders = np.array(tried)[np.argsort(times, kind="stable")[:_BEST_TO_EXTEND]]
                candidates = np.concatenate((candidates, favourites, neighbours(space, leaders)))
                number = _most_promising(space, encode, surrogate, candidates, tried)
            times.append(evaluator.evaluate(space[number]))
            tried.append(number)
            x = np.concatenate((x, encode(np.array([number]))))


def _untried_sample(rng: np.random.Generator, count: int, tried: Sequence[int]) -> Ints:
    drawn = rng.choice(count, min(count, _RANDOM_CANDIDATES + len(tried)), replace=False)
    return drawn[~np.isin(drawn, tried)][:_RANDOM_CANDIDATES]


def _most_promising(
    space: ParameterSpace, encode: Encode, surrogate: Model, new: Ints, tried: Sequence[int]
) -> int:
    """Of the candidates, and of what is reached by climbing from the best of them."""
    seen, promise = np.empty(0, dtype=np.int64), np.empty(0)
    for _ in range(_CLIMB_STEPS + 1):
        new = np.setdiff1d(new, np.concatenate((seen, tried)))
        if not len(new):
            break
        seen = np.concatenate((seen, new))
        promise = np.concatenate((promise, surrogate.promise(encode(new))))
        new = neighbours(space, seen[np.argsort(-promise)[:_CLIMBERS]])
    return int(seen[promise.argmax()])
