from types import SimpleNamespace

import pytest

from regal_env import InputError
from regal_kernels.block_sparse import block_sparse
from regal_kernels.sgemm import sgemm


@pytest.mark.parametrize(
    ("kernel", "fits", "too_large"),
    [
        (sgemm, 256, 2048),
        (block_sparse, (8, 1024, 1024), (8, 8192, 8192)),
        (block_sparse, (8, 1024, 1024), (4096, 1024, 1024)),
    ],
)
def test_a_size_beyond_the_machines_memory_is_refused(kernel, fits, too_large, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**8))
    kernel(fits).make_arguments()
    with pytest.raises(InputError, match=r"takes 0\.2 GB, and this machine has 0\.1 GB"):
        kernel(too_large).make_arguments()
