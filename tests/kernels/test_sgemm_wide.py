import numpy as np
import pytest

from regal_env import InputError, KernelProblem
from regal_kernels.sgemm import SPACES, matmul, sgemm

NAMES = SPACES["wide"].values
# Between them, every switch has both its values.
PLAIN = dict(zip(NAMES, (64, 32, 8, 4, 8, 2, 4, 1, 0, 0, 1, 0, 1), strict=True))
PIPELINED = dict(zip(NAMES, (32, 64, 4, 8, 8, 4, 2, 2, 1, 1, 0, 1, 4), strict=True))


def test_the_wide_kernel_is_right_where_no_vector_fits_the_edges(device):
    with KernelProblem("sgemm", space="wide", size=(131, 77, 45), device=device) as problem:
        assert PLAIN in problem.space
        checked = problem.check(PLAIN)
    assert (checked.status, checked.message) == ("ok", "")


@pytest.mark.slow
def test_matmul_takes_a_configuration_of_the_wide_space(device):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(44, 27)), rng.normal(size=(27, 128))
    assert matmul(a, b, PIPELINED, device=device.index) == pytest.approx(a @ b, abs=1e-4)
    with pytest.raises(InputError, match="no value for SLABS"):
        matmul(a, b, {name: value for name, value in PIPELINED.items() if name != "SLABS"})


def test_an_unknown_space_is_refused():
    with pytest.raises(InputError, match=r"'wider'.*wide"):
        sgemm(space="wider")
