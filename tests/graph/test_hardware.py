import math

import numpy as np
import pytest

from regal_env import GraphProblem, InputError
from tests import cases


@pytest.mark.parametrize(
    ("limit", "count"),
    [
        ("16GiB", 16 * 2**30),
        (" 1.5 gb ", 1_500_000_000),
        ("4.1MB", 4_100_000),
        ("2kB", 2000),
        ("1e3", 1000),
        (16e9, 16 * 10**9),
        (np.int64(77), 77),
        (None, None),
        ("None", None),
        (math.inf, None),
    ],
)
def test_memory_limits_are_read_as_bytes(limit, count):
    assert GraphProblem(cases.diamond(), memory_limit=limit).memory_limit == count


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("memory_limit", "16G", "GiB"),
        ("memory_limit", "1,5GB", "a point for decimals"),
        ("memory_limit", -5, "negative"),
        ("memory_limit", 0, "from 1"),
        ("memory_limit", math.nan, "nan"),
        ("memory_limit", "1e30", r"2\*\*63"),
        ("devices", 0, "devices"),
        ("devices", 2.5, "devices"),
        ("bandwidth", 0, "bandwidth"),
        ("bandwidth", math.nan, "bandwidth"),
        ("latency", -1, "latency"),
        ("objective", "peak-memory", "Did you mean 'peak_memory'"),
        ("transfers", "async", "blocking"),
    ],
)
def test_bad_settings_are_refused_by_name(name, value, cause):
    with pytest.raises(InputError, match=cause):
        GraphProblem(cases.diamond(), **{name: value})
