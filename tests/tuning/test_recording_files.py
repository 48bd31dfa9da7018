import gzip
import json
import math
import zipfile

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from regal_env import InputError, ReplayProblem, load_recording, save_t4
from tests import cases

CLEAN = """\
TILE,SPLIT,Run1 (ms),Run2 (ms)
16,0.5,1234.5,1235.5
1024,0.5,2.25,2.75
16,2,7,
1024,2,failed,failed
"""
ROWS = {
    (16, 0.5): ("ok", 1235, (1234.5, 1235.5)),
    (1024, 0.5): ("ok", 2.5, (2.25, 2.75)),
    (16, 2): ("ok", 7, (7,)),
    (1024, 2): ("failed", math.inf, ()),
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def rows(recording):
    found = {}
    for row in map(recording.row, range(len(recording))):
        config = {name.upper(): value for name, value in row.config.items()}
        found[config["TILE"], config["SPLIT"]] = row[1:]
    return found


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_recording(tmp_path / name)

    return load


def each_line(change, text=CLEAN):
    return "\n".join(map(change, text.splitlines()))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1234,", "1.234,").replace("1024", "1.024"),
        GERMAN.replace("1234,", "1\u202f234,"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        each_line(lambda line: '"' + line.replace(";", '","') + '"', GERMAN),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.lower(),
        CLEAN.upper(),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        "Timings, run 3, of 2026\nTime,,,\n\n" + CLEAN + "# Measured twice.\n",
        "# " + CLEAN,
        CLEAN.replace("\n", "\n# warm, run 1\n", 1),
        "Run 3, GTX 680\n2024\n" + CLEAN,
        each_line(
            lambda line: f"{'ID,Min (ms)' if 'TILE' in line else f'{CLEAN.index(line)},1'},{line}"
        ),
        each_line(lambda line: ",".join(reversed(line.split(",")))),
        each_line(lambda line: f"{'' if 'TILE' in line else len(line)},{line},,"),
        CLEAN.replace("16,", "16.0,").replace("2.25", "2.25E+00"),
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_rows(load, text):
    recording = load(text)
    assert rows(recording) == ROWS
    assert [name.upper() for name in recording.values] == ["SPLIT", "TILE"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("A,speed\n1,2\n", "no column has a header for times.*A,speed"),
        ("A,time\n", "no measurements"),
        (CLEAN + "16,2\n", ":6: this row has 2 cells, and the header on line 1 has 4"),
        (CLEAN + "\nTotal,,1,2\n", ":7: SPLIT is '', where other rows have a number"),
        (CLEAN.replace("2.25", "2.2.5"), r":3: Run1 \(ms\) is '2.2.5', which is neither"),
        (CLEAN.replace("2.25", "-2.25"), ":3: .*negative"),
        (CLEAN.replace("2.25", '"2,25"'), "decimal comma, and elsewhere there is '0.5'"),
        ("A;time\n1;1.234\n", "could be decimals or thousands"),
        ('A,time\n1,"1,234"\n', "could be decimals or thousands"),
        ("A\ttime\n1\t1.234\n2\t987\n", "could be decimals or thousands"),
        ("time,A\n1,1\n#DIV/0!,2\n", ":3: time is '#DIV/0!'"),
        ("A,time,status\n1,2,odd\n", "status is 'odd'"),
        (CLEAN.replace("Run2", "Run1"), "have the same meaning"),
        (CLEAN.replace("SPLIT", ""), "column 2 has values, and no name"),
        (CLEAN.encode("utf-16"), "isn't UTF-8"),
        (b"PAR1 and no more", "Parquet"),
        (b"PK\3\4 and no more", "zip"),
        ('{"steps": []}', "neither Kernel Tuner's"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous_gets_a_message(load, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message.lstrip('.*')}"):
        load(text)


def test_units_are_converted_and_repeated_configurations_are_merged(load):
    recording = load("TILE,SPLIT,run,Time [s]\n1,a,1,0.002\n2,b,1,0\n1,a,2,0.004\n")
    assert rows(recording) == {(1, "a"): ("ok", 3, (2, 4)), (2, "b"): ("zero_time", math.inf, ())}


def test_a_status_column_marks_a_row_as_failed(load):
    recording = load("ROW,Mean,status\n1,5,ok\n2,0.1,wrong_result\n1,7,\n")
    assert (recording.values, recording.times_ms.tolist()) == ({"ROW": (1, 2)}, [6, math.inf])


def test_a_zip_and_parquet_give_the_same_rows(load, tmp_path):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        for name, text in (("Readme.txt", "."), ("t.csv", CLEAN), ("__MACOSX/._t.csv", "\0")):
            archive.writestr(name, text)
    assert rows(load_recording(tmp_path / "table.zip")) == ROWS
    assert rows(load(gzip.compress(CLEAN.encode()))) == ROWS
    columns = {
        "TILE": [16, 1024, 16, 1024],
        "SPLIT": [0.5, 0.5, 2, 2],
        "Run_time": [1235, 2.5, 7, None],
        "__index_level_0__": [9, 4, 7, 1],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=3)
    found = rows(load_recording(tmp_path / "t.parquet"))
    assert {key: row[:2] for key, row in found.items()} == {k: row[:2] for k, row in ROWS.items()}


def cache(*results):
    """Return the text of a cache file that Kernel Tuner has not yet closed."""
    head = {
        "tune_params_keys": ["TILE", "SPLIT"],
        "tune_params": {"TILE": [8, 4, 2, 1, 0], "SPLIT": [1]},
    }
    entries = [
        {str(n): {"TILE": n, "SPLIT": 1, **each}}
        for n, each in zip((0, 1, 2, 4, 8), results, strict=False)
    ]
    lines = "".join(f"\n{json.dumps(each)[1:-1]}," for each in entries)
    return f'{json.dumps(head)[:-1]}, "cache": {{{lines}'


def test_a_kernel_tuner_cache_gives_its_stated_times_and_three_kinds_of_failure(load):
    text = cache(
        {"time": 5.0, "times": [4.0, 9.0]},
        {"time": "CompilationFailedConfig"},
        {"time": 0.1, "__error__": "RuntimeFailedConfig"},
        {"time": 1e20},
    )
    recording = load(text[:-1] + "}\n}")
    assert recording.values["TILE"] == (8, 4, 2, 1, 0)
    assert recording.best[1:] == ("ok", 5, (4, 9))
    assert [row[0] for row in rows(recording).values()] == [
        "ok",
        "build_failed",
        "launch_failed",
        "failed",
    ]


def test_a_cache_truncated_at_any_byte_gives_its_complete_entries(load):
    text = cache(*[{"times": [12.25, 12.75], "time": 12.5}] * 3)
    for end in range(text.index("},\n") + 1, len(text) + 1):
        recording = load(text[:end])
        assert len(recording) == text[:end].count("12.5}")
        assert set(recording.times_ms) == {12.5}
    with pytest.raises(InputError, match="csv:3:1: not JSON"):
        load(text.replace("},\n", "}\n", 1))


def test_t4_is_read_by_its_invalidity_and_its_units(load):
    def result(tile, invalidity, correctness, **more):
        config = {"TILE": tile, "SPLIT": [1, 2]}
        fields = {
            "invalidity": invalidity,
            "correctness": correctness,
            "times": {"runtimes": [1, 3]},
        }
        return {"configuration": config, **fields, **more}

    timed = [{"name": "time", "value": 2500, "unit": "us"}]
    results = [
        result(1, "correct", 0),
        result(2, "correctness", 1),
        result(3, "correct", 1, measurements=timed),
    ]
    recording = load(json.dumps({"metadata": {"timeunit": "seconds"}, "results": results}))
    assert recording.times_ms.tolist() == [2000, math.inf, 2.5]
    with pytest.warns(UserWarning, match="no unit of time"):
        load(json.dumps({"results": results[:1]}))
    with pytest.raises(InputError, match=r"results\[0\].invalidity"):
        load(json.dumps({"results": [result(1, "fine", 1)]}))


def test_t4_that_we_write_reads_back_the_same(load, tmp_path):
    save_t4(load(CLEAN), tmp_path / "t4.json.gz")
    assert rows(load_recording(tmp_path / "t4.json.gz")) == ROWS


def test_the_sample_t4_of_version_1_opens():
    recording = load_recording(cases.SAMPLES / "t4-v1.json")
    assert (len(recording), recording.failures, recording.about["kernel"]) == (3, 1, "twice")
    assert (recording.values["GROUP"], recording.reference["GROUP"]) == ((8, 16, 32), 8)


def test_t4_that_we_write_passes_its_schema(data, tmp_path):
    schema = json.loads((data / "tuning" / "results-schema-1.0.0.json").read_text())
    save_t4(load_recording(cases.SAMPLES / "measurements-v1.json"), tmp_path / "t4.json")
    jsonschema.validate(json.loads((tmp_path / "t4.json").read_text()), schema)


@pytest.mark.parametrize(
    ("name", "count", "failures", "best_ms"),
    [
        ("sgemm_product_dataset.zip", 241_600, 0, 13.3175),
        ("sgemm_hub_preview.csv", 100, 0, 22.5575),
        ("gemm_RTX_3090.json.gz", 17_956, 0, 5.657844),
        ("gemm_RTX_2080_Ti.json.gz", 17_956, 0, 11.482779),
        ("convolution_milo_A100.json.gz", 4362, 161, 0.5536),
        ("convolution_milo_A100_T4.json.gz", 4362, 161, 0.5536),
    ],
)
@pytest.mark.slow
def test_a_published_recording_has_its_count_and_best_time(data, name, count, failures, best_ms):
    problem = ReplayProblem(data / "tuning" / name)
    assert (len(problem.space), problem.recording.failures) == (count, failures)
    best = problem.evaluate(problem.recording.best.config)
    assert best.cost == problem.optimum_ms == pytest.approx(best_ms, abs=1e-6)
    assert (len(problem.space.shape) == 14) == bool(problem.features) == ("gemm" in name)
    if count == 241_600:
        assert problem.space[215_115] == best.solution


def test_a_published_csv_and_its_parquet_copy_give_the_same_recording(data, tmp_path):
    path = data / "tuning" / "sgemm_hub_preview.csv"
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), tmp_path / "train.parquet")
    one, other = load_recording(path), load_recording(tmp_path / "train.parquet")
    assert np.array_equal(one.positions, other.positions)
    assert np.array_equal(one.times_ms, other.times_ms)
