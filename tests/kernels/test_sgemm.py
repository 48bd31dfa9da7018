import dataclasses
import zipfile

import numpy as np
import pytest

from regal_env import InputError, KernelProblem, Output
from regal_kernels.sgemm import REFERENCE, matmul, sgemm
from tests import cases


def table(space):
    positions = space.positions(np.arange(len(space)))
    return np.column_stack(
        [np.take(v, positions[:, i]) for i, v in enumerate(space.values.values())]
    )


def test_the_space_is_the_uci_tables_rows_in_order(data):
    archive = zipfile.ZipFile(data / "tuning" / "sgemm_product_dataset.zip")
    with archive, archive.open("sgemm_product.csv") as file:
        names = file.readline().decode().split(",")[:14]
        rows = np.loadtxt(file, delimiter=",", usecols=range(14), dtype=int)
    space = sgemm().space
    assert list(space.values) == names
    assert np.array_equal(table(space), rows)


def test_the_space_has_its_published_size_and_starts_with_the_reference():
    space = sgemm().space
    assert (len(space), np.prod(space.shape), space[0]) == (241_600, 1_327_104, REFERENCE)


def test_the_expected_output_is_the_product_in_the_stated_layout():
    a, b, c = sgemm((3, 4, 5)).arguments(np.random.default_rng(0))
    assert (a.shape, b.shape, a.dtype) == ((5, 3), (5, 4), np.float32)
    assert c.expected[2, 1] == pytest.approx(sum(float(a[k, 1]) * float(b[k, 2]) for k in range(5)))


@pytest.mark.parametrize(
    "size", [(131, 77, 45), *map(cases.slow, [(1, 1, 1), (128, 128, 64), (72, 200, 33)])], ids=str
)
def test_random_configurations_give_correct_products(device, size):
    rng = np.random.default_rng(size)
    with KernelProblem("sgemm", size=size, device=device, repeats=1) as problem:
        for number in rng.integers(len(problem.space), size=2):
            outcome = problem.evaluate(problem.space[number])
            assert outcome.feasible, (outcome.solution, outcome.details)


@pytest.mark.parametrize("widths", [{"VWM": 8, "VWN": 4}, {"VWM": 2, "VWN": 2}], ids=["8x4", "2x2"])
@pytest.mark.parametrize("flags", [(1, 0, 1, 1), (0, 1, 0, 0)], ids=["staged", "direct"])
@pytest.mark.slow
def test_vectors_are_right_at_ragged_edges(device, flags, widths):
    config = REFERENCE | {"MWG": 128, "NWG": 64, "NDIMB": 16} | widths
    config |= dict(zip(("STRM", "STRN", "SA", "SB"), flags, strict=True))
    with KernelProblem("sgemm", size=(139, 70, 19), device=device, repeats=1) as problem:
        outcome = problem.evaluate(config)
    assert (outcome.solution, outcome.details["status"]) == (config, "ok")


@pytest.mark.slow
def test_the_check_notices_one_missing_term_in_a_long_sum(device):
    kernel = sgemm((16, 16, 4097))
    short = dataclasses.replace(kernel, macros={**kernel.macros, "SIZE_K": 4096})
    for candidate, status in ((kernel, "ok"), (short, "wrong_result")):
        with KernelProblem(candidate, device=device, repeats=1) as problem:
            assert problem.evaluate(REFERENCE).details["status"] == status


@pytest.mark.parametrize("size", [0, 1.5, "512", (1, 2), 50_000])
def test_a_bad_size_is_refused(size):
    with pytest.raises(InputError, match="size"):
        sgemm(size)


@pytest.mark.parametrize(("strm", "strn"), [(0, 1), (1, 0)])
@pytest.mark.slow
def test_each_thread_computes_the_elements_that_the_parameters_assign(device, strm, strn):
    """The kernel is made to write each element's thread number in place of its sum."""

    def owners(tile, threads, width, interleaved):
        vector = np.arange(128) % tile // width
        return vector % threads if interleaved else vector // (tile // width // threads)

    config = REFERENCE | {"MWG": 64, "NWG": 128, "NDIMC": 16, "VWM": 2, "VWN": 4}
    config |= {"STRM": strm, "STRN": strn}
    expected = 100.0 * owners(128, 16, 4, strn)[:, None] + owners(64, 8, 2, strm)
    kernel = sgemm(128)
    thread = "(vector_m)((float)(100 * get_local_id(1) + get_local_id(0))));"
    marked = dataclasses.replace(
        kernel,
        source=kernel.source.replace("sums[j * VWN + lane][i]);", thread),
        arguments=lambda rng: (*kernel.arguments(rng)[:2], Output(expected, 0)),
    )
    with KernelProblem(marked, device=device, repeats=1) as problem:
        outcome = problem.evaluate(config)
    assert (outcome.solution, outcome.details["message"]) == (config, "")


def test_matmul_multiplies_numpy_arrays_with_a_winner(device):
    rng = np.random.default_rng(0)
    winner = cases.SAMPLES / "winner-v1.json"
    for _ in range(2):
        a, b = rng.normal(size=(37, 20)), rng.normal(size=(45, 20)).T
        assert matmul(a, b, winner, device=device.index) == pytest.approx(a @ b, abs=1e-4)
    assert matmul(a[:, :0], b[:0], winner).tolist() == np.zeros((37, 45)).tolist()
    with pytest.raises(InputError, match=r"\(37, 20\) and \(37, 20\)"):
        matmul(a, a, winner)
