import pytest

from regal_env import load_plan

torch = pytest.importorskip("torch")
MLP = "tests.cli.test_measure:mlp"
LIMIT = "--backward --memory-limit 60% --agent greedy-eviction --budget 5"


def mlp():
    from tests.runtime import models

    return models.build(models.Mlp)


def test_a_plan_is_measured_saved_and_followed_again(answer):
    facts = answer(f"measure {MLP} {LIMIT} --repeats 1 --out plan.json")
    (limit,) = facts["memory_limits"]
    assert facts["measured_peaks"] == facts["predicted_peaks"]
    assert facts["measured_peaks"][0] <= limit < facts["baseline_peak"]
    assert facts["recomputed_ops"] > 0
    assert load_plan("plan.json").hardware.memory_limit == limit
    again = answer(f"measure {MLP} --backward --plan plan.json --repeats 1")
    assert again["measured_peaks"] == facts["measured_peaks"]


def test_the_table_has_a_row_for_each_device(run):
    status, out, _ = run(f"measure {MLP} --devices cpu,cpu --agent heft --repeats 1")
    header, *rows = out.splitlines()
    assert (status, header.split()) == (0, ["predicted", "measured", "limit"])
    assert [row[:16].strip() for row in rows[:3]] == [
        "time",
        *(f"peak on device {d}" for d in "01"),
    ]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("model.pt", "module:callable"),
        ("missing:model", "can't load the model"),
        ("textwrap:dedent", "without arguments"),
        ("os:getcwd", "must return (model, args)"),
        (f"{MLP} --backward --memory-limit 1KiB --budget 1 --agent heft", "doesn't fit"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_bad_input_is_reported(run, model, cause):
    status, _, err = run(f"measure {model}")
    assert status == 2
    assert cause in err
