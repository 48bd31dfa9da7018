"""A table's results are left out, and its parameters are not."""

import itertools
import json
import re
import warnings
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from regal_env import InputError, ReplayProblem, load_recording
from regal_env.cli import convert

GRID = np.array(list(itertools.product((1, 2, 4, 8), (3, 5, 7, 11, 13), (0, 1))))


@pytest.fixture
def read(tmp_path):
    def read(columns, file="t.csv", **options):
        """Load a table, and return its parameters' names and the text of the warnings."""
        write = pyarrow.csv.write_csv if file.endswith("csv") else pyarrow.parquet.write_table
        write(pa.table(columns), tmp_path / file)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            recording = load_recording(tmp_path / file, **options)
        return set(recording.values), " ".join(str(each.message) for each in caught)

    return read


def table(layout, rng):
    rows = {
        "grid": GRID,
        "repeated": np.tile(GRID, (3, 1)),
        "sparse": 2 ** rng.integers(6, size=(40, 8)),
        "sweep": 32 * np.arange(1, 21)[:, None],
    }[layout]
    times = rng.lognormal(1, 0.5, len(rows)).round(4)
    return dict(zip("abcdefgh", rows.T, strict=False)) | {"time": times}


RESULTS = {
    "GFLOP/s": lambda t, rng: (1000 / t).round(),
    "stddev": lambda t, rng: rng.integers(3, size=len(t)) / 100,
    "Energy (J)": lambda t, rng: rng.random(len(t)),
    "compile_time": lambda t, rng: rng.integers(900, 999, len(t)),
    "avg_power_w": lambda t, rng: rng.uniform(100, 300, len(t)).round(2),
    "rank": lambda t, rng: t.argsort().argsort() + 1,
    "trial": lambda t, rng: np.arange(len(t)),
    "timestamp": lambda t, rng: [f"12:{n // 60:02}:{n % 60:02}" for n in range(len(t))],
    "x_inverse": lambda t, rng: (1000 / t).round(2),
    "x_logarithm": lambda t, rng: np.log(t),
}
UNNAMED_RESULTS = {
    "x_noise": lambda t, rng: rng.random(len(t)).round(4),
    "x_counter": lambda t, rng: (1e6 * t * rng.normal(1, 0.05, len(t))).round(),
    "x_label": lambda t, rng: [f"k{n}" for n in range(len(t))],
    "x_rounded_inverse": lambda t, rng: (1000 / t).round(),
    "x_order": lambda t, rng: (-t).argsort().argsort(),
    "x_line": lambda t, rng: np.arange(len(t)) + 1,
}


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        *itertools.product(("grid", "repeated", "sparse", "sweep"), RESULTS),
        *itertools.product(["grid"], UNNAMED_RESULTS),
        *itertools.product(["sparse"], ("x_rounded_inverse", "x_order", "x_line")),
    ],
)
def test_a_result_is_left_out_with_a_warning(read, layout, name):
    rng = np.random.default_rng(0)
    columns = table(layout, rng)
    result = (RESULTS | UNNAMED_RESULTS)[name](columns["time"], rng)
    names, warning = read(columns | {name: result})
    assert names == columns.keys() - {"time"}
    assert f"{name} is left out" in warning


@pytest.mark.parametrize("file", ["t.csv", "t.parquet"])
def test_many_results_are_left_out_together_though_failed_rows_lack_them(read, file):
    rng = np.random.default_rng(0)
    columns = table("grid", rng)
    times = columns.pop("time")
    results = {name: make(times, rng) for name, make in (RESULTS | UNNAMED_RESULTS).items()}
    results["time"] = times
    for name in ("time", "GFLOP/s", "x_noise", "x_inverse", "avg_power_w"):
        results[name] = [None, *results[name][1:]]
    assert read(columns | results, file)[0] == {"a", "b", "c"}


def test_a_small_grid_is_recognised_though_a_row_failed(read):
    noise = np.random.default_rng(0).random(12).round(4)
    columns = {"a": [1, 2, 4, 8] * 3, "b": np.repeat([1, 2, 4], 4), "time": [None, *range(1, 12)]}
    assert read(columns | {"x": noise})[0] == {"a", "b"}


def test_parameters_of_small_sparse_and_random_tables_are_kept(read):
    rng = np.random.default_rng(0)
    lists = {
        "tile": (8, 16, 32, 64),
        "rank": (4, 8, 16),
        "unroll": range(1, 9),
        "block": range(32, 1025, 32),
        "size": range(1, 4096),
        "split": (0.1, 0.25, 0.5, 0.75),
        "fraction": rng.random(1000),
        "time_tile": (1, 2, 4),
        "power_limit": (150.5, 200, 250),
        "std": ("c++14", "c++17"),
        "layout": ("row", "column", "tiled"),
    }
    for _ in range(80):
        names = rng.choice(list(lists), rng.integers(1, 6), replace=False).tolist()
        count = rng.choice([2, 3, 5, 8, 12, 30, 100])
        columns = {name: rng.choice(lists[name], count) for name in names}
        # The first parameter dominates the time.
        level = np.unique(columns[names[0]], return_inverse=True)[1]
        times = (1 + level) * rng.lognormal(0, 0.1, count)
        assert read(columns | {"time": times})[0] == set(names), columns


@pytest.mark.parametrize(
    "derive",
    [
        lambda a, b: a * b,
        lambda a, b: a / b,
        lambda a, b: (a / b).round(4),
        lambda a, b: 100 * a + b,
        lambda a, b: 4 * a * (b + 1),
        lambda a, b: -(-4096 // (a * b)),
    ],
)
def test_a_derived_parameter_is_kept(read, derive):
    a, b = GRID[::2, :2].T
    times = a * b * np.random.default_rng(0).lognormal(0, 0.1, len(a))
    assert read({"a": a, "b": b, "d": derive(a, b), "time": times})[0] == {"a", "b", "d"}


@pytest.mark.parametrize(
    "values", [np.arange(1, 31), np.linspace(0.1, 3, 30), 1.5 ** np.arange(30)]
)
@pytest.mark.parametrize("name", ["n", "rank"])
def test_the_only_parameter_is_kept_though_the_time_is_proportional_to_it(read, name, values):
    assert read({name: values, "time": 2 * values}) == ({name}, "")
    assert read({name: values, "fixed": [4] * 30, "time": 2 * values})[0] == {name, "fixed"}


def test_named_parameters_override_the_choice_in_both_directions(read, tmp_path):
    columns = {"a": [1, 1, 2], "ID": [7, 8, 9], "Energy": [0, 1, 0], "b": ["1", "x", ""]}
    columns |= {"status": ["ok", "failed", "ok"], "time": [3, 2, 4]}
    assert read(columns, parameters=["A", "id", "energy"]) == ({"a", "ID", "Energy"}, "")
    problem = ReplayProblem(tmp_path / "t.csv", parameters=["a", "Energy"])
    assert (len(problem.space), problem.optimum_ms) == (3, 3)
    convert.command(str(tmp_path / "t.csv"), tmp_path / "t.json", parameters="a, Energy")
    first = json.loads((tmp_path / "t.json").read_text())["results"][0]
    assert first["configuration"] == {"a": 1, "Energy": 0}
    with pytest.raises(InputError, match="only for a CSV or Parquet file"):
        load_recording(tmp_path / "t.json", parameters=["a"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (["tyle"], "column 'tyle'.*tile"),
        (["time"], "column of times"),
        ([], "one or more"),
        (3, "3"),
    ],
)
def test_wrongly_named_parameters_are_refused(read, parameters, message):
    with pytest.raises(InputError, match=message):
        read({"tile": [1, 2], "time": [1, 2]}, parameters=parameters)


def sampled_table(rng):
    """Return a random 60 of a grid's 720 configurations, as in a tuner's log."""
    grid = list(itertools.product((8, 16, 32, 64, 128), *[(1, 2, 4, 8)] * 2, *[(1, 2, 4)] * 2))
    columns = dict(zip("abcde", rng.choice(grid, 60, replace=False).T, strict=True))
    return columns | {"time": rng.lognormal(0, 0.5, 60).round(4)}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("q75", lambda t, rng: (t * rng.uniform(1, 1.1, 60)).round(2)),
        ("x_rate", lambda t, rng: (100 / t * rng.uniform(0.95, 1.05, 60)).round()),
        ("gflopsPerSec", lambda t, rng: (3 / t).round()),
        ("isBest", lambda t, rng: t == t.min()),
    ],
)
def test_a_result_is_left_out_of_a_sampled_table(read, name, make):
    rng = np.random.default_rng(0)
    columns = sampled_table(rng)
    names, warning = read(columns | {name: make(columns["time"], rng)})
    assert names == set("abcde")
    assert f"{name} is left out" in warning


@pytest.mark.parametrize(
    ("make_table", "make"),
    [
        (sampled_table, lambda t, rng: rng.random(60).round(2)),
        (sampled_table, lambda t, rng: (5 * t).round()),
        (lambda rng: table("grid", rng), lambda t, rng: t < np.median(t)),
    ],
)
def test_columns_that_might_be_results_are_kept_with_a_warning(read, make_table, make):
    rng = np.random.default_rng(0)
    columns = make_table(rng)
    names, warning = read(columns | {name: make(columns["time"], rng) for name in "xy"})
    assert names == columns.keys() - {"time"} | {"x", "y"}
    assert re.findall(r"(\w+) is read as a parameter", warning) == ["x", "y"]


@pytest.mark.parametrize("parameters", [None, ["a", "b", "c"]])
@pytest.mark.parametrize("layout", ["grid", "repeated"])
@pytest.mark.parametrize(("name", "words"), [("correct", [False, True]), ("isValid", [0, 1])])
def test_a_false_correctness_flag_marks_a_wrong_result(tmp_path, name, words, layout, parameters):
    columns = table(layout, np.random.default_rng(0))
    is_correct = columns["a"] != 2
    columns |= {name: np.take(words, is_correct), "time": np.where(is_correct, 5.0, 1.0)}
    pyarrow.csv.write_csv(pa.table(columns), tmp_path / "t.csv")
    with pytest.warns(UserWarning, match=f"{name} marks {len(is_correct) // 4} rows as wrong"):
        recording = load_recording(tmp_path / "t.csv", parameters=parameters)
    assert (list(recording.values), recording.best.time_ms) == (["a", "b", "c"], 5)
    assert Counter(recording.row(i).status for i in range(40)) == {"ok": 30, "wrong_result": 10}


@pytest.mark.parametrize("name", ["TIME_C", "efficiency", "compile_time", "valid"])
@pytest.mark.parametrize("rows", [np.arange(40), np.arange(5, 40), np.arange(80) % 40])
def test_a_parameter_with_a_results_name_is_kept(read, name, rows):
    columns = dict(zip(["a", "b", name], GRID[rows].T, strict=True))
    times = np.random.default_rng(0).lognormal(1, 0.5, len(rows))
    names, warning = read(columns | {"time": times, "GFLOPS": 100 / times})
    assert names == {"a", "b", name}
    assert f"{name} is read as a parameter" in warning


def test_merging_rows_by_leaving_a_column_out_is_reported(read):
    columns = table("grid", np.random.default_rng(0))
    assert "without b, c, 40 rows became 4 configurations" in read(columns, parameters="a")[1]
    columns["Delay (ms)"] = columns.pop("c")
    assert "40 rows became 20 configurations" in read(columns)[1]
    columns["run"] = columns.pop("Delay (ms)")
    assert read(columns) == ({"a", "b"}, "")
