import json

import numpy as np
import pytest

from regal_env import GraphProblem, Hardware, InputError, Plan, Run, Send, load_plan
from tests import cases

HEAD = '{"format": "regal-env-plan", "version": 1, '


def test_a_saved_plan_has_names_times_hardware_and_digest(tmp_path):
    problem = GraphProblem(cases.diamond(), latency=2, memory_limit="1KiB")
    problem.evaluate(cases.diamond_plan()).solution.save(tmp_path / "plan.json")
    saved = json.loads((tmp_path / "plan.json").read_text())
    assert saved["steps"][:3] == [
        {"op": 1, "device": 0, "name": "split", "start": 0},
        {"send": [1, 0], "to": 1, "start": 10},
        {"op": 2, "device": 0, "name": "left", "start": 12},
    ]
    plan = load_plan(tmp_path / "plan.json")
    assert plan == cases.diamond_plan()
    assert plan.hardware == Hardware(2, 1024, None, 2)
    assert plan.graph_digest == cases.diamond().digest


def test_a_version_1_file_loads_completely():
    plan = load_plan(cases.SAMPLES / "plan-v1.json")
    assert plan == cases.diamond_plan()
    assert plan.hardware == Hardware(2, 1024, 10, 2)
    assert plan.graph_digest == cases.diamond().digest
    assert [step.start for step in plan.steps] == [0, 10, 22, 22, 52, 58]
    assert plan.steps[-1].name == "join"


def test_a_version_2_file_loads_completely_and_is_written_only_when_needed(tmp_path):
    plan = load_plan(cases.SAMPLES / "plan-v2.json")
    assert plan == cases.diamond_plan()
    assert plan.hardware == Hardware(2, (1024, None), 10, 2, "overlapped", (1, 2.5))
    assert [step.start for step in plan.steps] == [0, 10, 10, 22, 32, 40]
    for name in ("plan-v1.json", "plan-v2.json"):
        load_plan(cases.SAMPLES / name).save(tmp_path / name)
        saved, sample = (
            json.loads((each / name).read_bytes()) for each in (tmp_path, cases.SAMPLES)
        )
        assert saved == sample


def test_a_handwritten_plan_needs_only_its_steps(tmp_path):
    text = (
        HEAD + '"note": "mine",\r\n"steps": [{"op": 0, "device": 1.0}, {"send": [0, 2], "to": 0}]}'
    )
    (tmp_path / "plan.json").write_text(text, "utf-8-sig")
    assert load_plan(tmp_path / "plan.json") == Plan([Run(0, 1), Send((0, 2), 0)])


def test_a_plan_of_numpy_integers_saves(tmp_path):
    Plan([Run(np.int64(1), np.int32(0))]).save(tmp_path / "plan.json")
    assert load_plan(tmp_path / "plan.json") == Plan([Run(1, 0)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + '\n"steps": [}', "plan.json:2:11: not JSON"),
        ("[]", '"format": "regal-env-plan"'),
        ('{"format": "regal-env-plan", "version": 5}', "up to version 4"),
        (HEAD + '"steps": [], "hardwre": {}}', "json: unknown key 'hardwre'. Did you mean"),
        (HEAD + '"step": []}', "steps: Field required"),
        (HEAD + '"steps": [{"op": 1}]}', r'steps\[0\]: a step has either "op" and "device"'),
        (HEAD + '"steps": [{"op": 1.5, "device": 0}]}', r"steps\[0\].op: .*integer"),
        (HEAD + '"steps": [{"send": [1], "to": 0}]}', r"steps\[0\].send"),
        (HEAD + '"steps": [], "hardware": {"devices": 0}}', "hardware: devices must be"),
        (HEAD + '"steps": [], "hardware": {"latancy": 1}}', "Did you mean 'latency'"),
    ],
)
def test_a_bad_plan_file_is_refused_with_the_location(tmp_path, text, cause):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_plan(tmp_path / "plan.json")


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([Run(9, 0)], r"steps\[0\] runs op 9, which isn't in the graph"),
        ([Run(1, 2)], "device 2, but the devices are 0 to 1"),
        ([Run(1, -1)], "device -1"),
        ([Run(1, 0), Run(1, 1)], r"steps\[1\] .*'split'.* a second time"),
        ([Run(2, 0)], "'left'.* before .*'split'"),
        ([Run(1, 0), Run(2, 1)], r"tensor \[1, 0\], hasn't been sent there"),
        ([Send((1, 0), 1)], "before op 1"),
        ([Run(1, 0), Send((1, 1), 1)], r"\[1, 1\], which isn't in the graph"),
        ([Run(1, 0), Send((1, 0), 0)], "where it was made"),
        ([Run(1, 0), Send((1, 0), 1), Send((1, 0), 1)], r"steps\[2\] .* a second time"),
        ([Run(1, 0), Run(2, 0)], "'right'.* never runs, nor do 1 more"),
        ([(1, 0)], r"steps\[0\] is neither a Run nor a Send"),
    ],
)
def test_an_invalid_plan_is_refused_at_its_first_bad_step(steps, cause):
    problem = GraphProblem(cases.diamond())
    assert not problem.is_valid(Plan(steps))
    with pytest.raises(InputError, match=cause):
        problem.evaluate(Plan(steps))
