import numpy as np
import pytest
from scipy import sparse

from regal_env import InputError
from regal_kernels.block_sparse import Linear, block_sparse, configuration


def test_a_linear_keeps_the_weights_that_it_was_made_with(device):
    w = sparse.bsr_array(np.eye(4) * 3, blocksize=(2, 2))
    layer = Linear(w, configuration("PEP", WORK_M=4))
    w.data[:] = np.nan
    assert layer([[1, 2, 3, 4]]).tolist() == [[3, 6, 9, 12]]
    assert layer(np.eye(4)).tolist() == (3 * np.eye(4)).tolist()


def test_weights_whose_folder_is_a_file_are_named_as_unopenable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="can't open it"):
        block_sparse(weights=tmp_path / "file" / "w.npz")
