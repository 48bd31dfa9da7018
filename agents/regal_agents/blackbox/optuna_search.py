"""The `optuna` agent, which runs an Optuna sampler over a problem's named parameters."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from regal_env import Evaluator, MissingExtraError, Parameter
from regal_env.toolkit import unknown_name

if TYPE_CHECKING:
    import optuna

# Each name maps to a class in `optuna.samplers` and the extra packages that it requires.
_SAMPLERS = {
    "tpe": ("TPESampler", ()),
    "random": ("RandomSampler", ()),
    "nsga2": ("NSGAIISampler", ()),
    "cmaes": ("CmaEsSampler", ("cmaes",)),
    "qmc": ("QMCSampler", ()),
    "gp": ("GPSampler", ("torch",)),
}


def optuna_search(
    evaluator: Evaluator[Any],
    rng: np.random.Generator,
    *,
    sampler: "str | optuna.samplers.BaseSampler" = "tpe",
) -> None:
    """Optuna, with the sampler tpe, random, nsga2, cmaes, qmc or gp, or one of your own.

    Args:
        evaluator: Evaluates solutions and enforces the budget.
        rng: The source of randomness.
        sampler: One of those names, or an Optuna sampler object, which keeps its own seed.
    """
    import optuna

    if not isinstance(sampler, optuna.samplers.BaseSampler):
        sampler = _make_sampler(str(sampler), seed=int(rng.integers(2**31)))
    parameters = evaluator.problem.parameters
    distributions = {parameter.name: _distribution(parameter) for parameter in parameters}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=sampler)
        if evaluator.start:
            values = evaluator.problem.to_parameters(evaluator.start.solution)
            params = {
                p.name: p.values.index(values[p.name]) if p.values else values[p.name]
                for p in parameters
            }
            score = evaluator.start.score
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=distributions, value=score)
            )
        while evaluator.remaining:
            trial = study.ask(distributions)
            params = trial.params
            values = {
                p.name: p.values[params[p.name]] if p.values else params[p.name] for p in parameters
            }
            study.tell(trial, evaluator.evaluate_parameters(values))
    finally:
        optuna.logging.set_verbosity(verbosity)


def _make_sampler(name: str, seed: int) -> "optuna.samplers.BaseSampler":
    import optuna

    if name.lower() not in _SAMPLERS:
        raise unknown_name("sampler", name, _SAMPLERS)
    class_name, packages = _SAMPLERS[name.lower()]
    missing = " ".join(package for package in packages if not find_spec(package))
    if missing:
        raise MissingExtraError(
            f"Optuna's {name} sampler needs another package: pip install {missing}"
        )
    sampler: optuna.samplers.BaseSampler = getattr(optuna.samplers, class_name)(seed=seed)
    return sampler


def _distribution(parameter: Parameter) -> "optuna.distributions.BaseDistribution":
    """Return the distribution of a value's index: integer if ordered, and otherwise categorical."""
    from optuna import distributions

    if parameter.values is None:
        return distributions.FloatDistribution(0.0, 1.0)
    if parameter.ordered:
        return distributions.IntDistribution(0, len(parameter.values) - 1)
    return distributions.CategoricalDistribution(range(len(parameter.values)))
