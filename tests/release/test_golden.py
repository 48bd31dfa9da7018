"""Seeded episodes and searches give what they gave in the release."""

import pytest

from tests import cases
from tests.release import golden

SLOW = ("ppo", "maskable-ppo", "sb3", "cp-sat", "GraphDispatch")


@pytest.mark.parametrize(
    "name", [cases.slow(name) if name.split()[0] in SLOW else name for name in golden.CASES]
)
def test_a_seeded_run_gives_its_recorded_result(name):
    expected = {
        key: pytest.approx(value, rel=1e-7) if isinstance(value, float) else value
        for key, value in golden.read()[name].items()
    }
    assert golden.CASES[name]() == expected
