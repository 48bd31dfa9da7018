"""The bundled sets of graphs. A suite never changes: a changed set gets a new version."""

from regal_env.core.errors import InputError, unknown_name
from regal_env.graph.suites import model_families, models, synthetic, training
from regal_env.graph.suites.suite import Suite

__all__ = ["SUITES", "Suite", "load_suite"]

SUITES = {
    synthetic.NAME: synthetic.SyntheticSuite,
    models.NAME: models.ModelSuite,
    training.NAME: training.TrainingSuite,
    model_families.NAME: model_families.ModelFamilySuite,
}
SUITES_WITH_SPLITS = (synthetic.NAME, training.NAME, model_families.NAME)


def load_suite(name: str, split: str = "train") -> Suite:
    """Open a bundled suite of graphs. Each graph is built or read only when it is accessed.

    Args:
        name: `"models-v2"` for hundreds of real neural networks, `"models-v1"` for 14 others,
            `"synthetic-v1"` for random graphs, or `"training-v1"` for the training steps of random
            networks.
        split: `"train"`, `"validation"`, `"test"` or, for `"synthetic-v1"`, `"test-unfiltered"`.
            `"models-v1"` has no splits.

    Returns:
        The suite, which is a sequence of graphs.

    Raises:
        InputError: If the name or the split is unknown.

    Examples:
        >>> suite = load_suite("synthetic-v1", split="test")
        >>> len(suite), suite[0].name
        (1000, 'synthetic-v1/test/0')
    """
    if name not in SUITES:
        raise unknown_name("suite", name, SUITES)
    if name == synthetic.NAME:
        return synthetic.SyntheticSuite(split)
    if name == training.NAME:
        return training.TrainingSuite(split)
    if name == model_families.NAME:
        return model_families.ModelFamilySuite(split)
    if split != "train":
        raise InputError(f"{name} has no splits, so leave out split={split!r}")
    return models.ModelSuite()
