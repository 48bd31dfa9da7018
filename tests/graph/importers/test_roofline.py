import math

import pytest

from regal_env import InputError, Roofline


def test_an_op_takes_the_overhead_and_the_slower_of_computing_and_moving():
    roofline = Roofline(flops_per_second=1e12, bytes_per_second=1e11, launch_overhead=2)
    assert roofline.cost(flops=5e6, bytes_moved=1e5) == 2 + 5
    assert roofline.cost(flops=5e6, bytes_moved=7e5) == 2 + 7
    assert roofline.cost(flops=1, bytes_moved=0) == 3


@pytest.mark.parametrize(
    "wrong",
    [
        {"flops_per_second": 15},
        {"bytes_per_second": math.nan},
        {"bytes_per_second": "900GB/s"},
        {"launch_overhead": -1},
    ],
)
def test_an_invalid_parameter_is_refused_by_name(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        Roofline(**wrong)
