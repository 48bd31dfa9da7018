import pytest

from regal_env import load_suite


@pytest.fixture(scope="module")
def graphs():
    return load_suite("synthetic-v1", "validation")[:4]
