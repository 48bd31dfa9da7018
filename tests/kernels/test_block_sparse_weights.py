from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from regal_env import InputError
from regal_kernels.block_sparse.weights import to_bsr

W = np.zeros((8, 12))
W[0, 9], W[1, 2], W[3, 3], W[2, 11] = 1, -2, 3, 4


def saved(tmp_path, matrix=None, **changes):
    """Save a matrix with `save_npz`, replace or remove some of its arrays, and return the path."""
    path = tmp_path / "w.npz"
    sparse.save_npz(path, sparse.csr_array(W) if matrix is None else matrix)
    with np.load(path) as file:
        arrays = {name: array for name, array in {**file, **changes}.items() if array is not None}
    np.savez(path, **arrays)
    return path


def assert_is_w(found):
    assert (found.dtype, found.blocksize) == (np.float32, (4, 4))
    assert (found.indices.tolist(), found.indptr.tolist()) == ([0, 2], [0, 2, 2])
    assert (found.toarray() == W).all()


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_every_format_gives_the_same_blocks(tmp_path, form, kind):
    matrix = getattr(sparse, f"{form}_{kind}")(W)
    assert_is_w(to_bsr(matrix, 4))
    if form not in ("lil", "dok"):  # SciPy can't save those.
        assert_is_w(to_bsr(saved(tmp_path, matrix), 4))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8"])
def test_any_real_type_becomes_float32(dtype):
    assert_is_w(to_bsr(W.astype(dtype), 4))


def test_bsr_keeps_its_block_size_unless_another_is_given():
    matrix = sparse.bsr_array(W, blocksize=(2, 3))
    assert to_bsr(matrix, None).blocksize == (2, 3)
    assert_is_w(to_bsr(matrix, 4))


def test_duplicates_are_summed_and_zeros_dropped_in_a_copy(tmp_path):
    left, right = W[:4, :4], W[:4, 8:]
    blocks = np.array([right - 5, left, np.full((4, 4), 5), np.zeros((4, 4))])
    matrix = sparse.bsr_array((blocks, [2, 0, 2, 1], [0, 3, 4]), W.shape)
    assert_is_w(to_bsr(matrix, None))
    assert_is_w(to_bsr(saved(tmp_path, matrix), None))
    assert matrix.indices.tolist() == [2, 0, 2, 1]


def test_duplicates_are_summed_without_overflow():
    matrix = sparse.coo_array((np.int8([100, 100]), ([0, 0], [0, 0])), (1, 1))
    assert to_bsr(matrix, 1).toarray() == 200


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": [1, np.nan, 3, 4]}, r"W\[1, 2\] is nan"),
        ({"data": [1, 2, 1e39, 4]}, "row 2 .* too much for float32"),
        ({"data": [1j, 2, 3, 4]}, "real numbers, not complex"),
        ({"indices": [9, 2, 10**9, 3]}, "isn't a valid CSR matrix"),
        ({"indices": [9, -2, 11, 3]}, "isn't a valid CSR matrix"),
        ({"indptr": [0, 10**8, 0, 0, 0, 0, 0, 0, 0]}, "never decrease"),
        ({"indptr": None}, "damaged"),
        ({"format": None}, "wasn't written by scipy.sparse.save_npz"),
        ({"shape": [8, 2**40]}, "two dimensions"),
        ({"shape": [8, 13]}, "K = 13 isn't a multiple of 4"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"w\.npz: .*{message}"):
        to_bsr(saved(tmp_path, **changes), 4)


def test_a_file_that_is_cut_short_or_missing_is_refused(tmp_path):
    content = (path := saved(tmp_path)).read_bytes()
    for length in (0, 2, 100, len(content) - 10):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="damaged"):
            to_bsr(path, 4)
    with pytest.raises(InputError, match="No such file"):
        to_bsr(tmp_path / "nowhere.npz", 4)


def test_a_file_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = saved(tmp_path, data=np.array([Touch()] * 4))
    with pytest.raises(InputError, match="allow_pickle=False"):
        to_bsr(path, 4)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("weights", "message"),
    [(sparse.csr_array(W), "needs a block size"), (W[0], "two dimensions"), ([[1]], "not a list")],
)
def test_anything_but_a_block_matrix_is_refused(weights, message):
    with pytest.raises(InputError, match=message):
        to_bsr(weights, None)
