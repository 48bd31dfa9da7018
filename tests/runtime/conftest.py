import warnings

import pytest

from regal_env import EstimateWarning, MemoryLimitWarning, ReplanningWarning

pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _no_unexpected_warnings():
    """The machine may be busy, but a test must expect any warning about a limit or replanning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EstimateWarning)
        warnings.simplefilter("error", MemoryLimitWarning)
        warnings.simplefilter("error", ReplanningWarning)
        yield
