"""`regal-env collect`."""

import minari
import pytest

from tests import cases

DIAMOND = "collect mine/diamond-v0 --graphs diamond.pbtxt --memory-limit none"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))


def test_the_flags_reach_the_agent_and_the_environment(answer, run):
    line = (
        f"{DIAMOND} --devices 3 --pin join=2 --agent brkga -o population=20 --budget 200 --seed 3"
    )
    assert answer(line)["episodes"] == 1
    assert run(line)[0] == 2
    assert answer(f"{line} --resume --episodes 2")["episodes"] == 2
    dataset = minari.load_dataset("mine/diamond-v0")
    ours = dataset.storage.metadata["regal_env"]
    assert (ours["agent_options"], ours["budget"], ours["seed"]) == ({"population": 20}, 200, 3)
    env = dataset.recover_environment()
    env.reset()
    infos = [env.step(action)[4] for action in dataset[1].actions]
    assert (infos[-1]["runtime"], env.last_plan.device_map()["join"]) == (10 + 30 + 5, 2)


@pytest.mark.slow
def test_a_policy_selects_its_agent_and_is_identified_by_its_weights(answer):
    assert answer(f"{DIAMOND} --policy SAMPLES/policy-v2 --budget 1")["agent"] == "graph-policy"
    ours = minari.load_dataset("mine/diamond-v0").storage.metadata["regal_env"]
    assert f'"{ours["policy_sha256"]}"' in (cases.SAMPLES / "policy-v2/policy.json").read_text()


@pytest.mark.slow
def test_throughput_is_recorded_in_graph_placement(answer):
    found = answer(f"{DIAMOND} --objective throughput --agent random --budget 50")
    assert (found["env"], found["steps"]) == ("regal/GraphPlacement-v0", 4)
    assert minari.load_dataset("mine/diamond-v0")[0].infos["time_per_sample"][-1] == 35


def test_ctrl_c_records_no_unfinished_search(run):
    status, out, err = run(f"{DIAMOND} --agent tests.cases:interrupted")
    assert (status, out, minari.list_local_datasets()) == (130, "", {})
    assert "--resume" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recompute --env regal/GraphSchedule-v0", "can't express a plan that recomputes"),
        ("-o episodes=2", "isn't an agent's option"),
        ("--env-option colour=red", "colour"),
        ("--env regal/GraphDispach-v0", "Did you mean"),
    ],
)
def test_wrong_input_exits_2_with_its_cause(run, flags, message):
    status, out, err = run(f"{DIAMOND} {flags}")
    assert (status, out) == (2, "")
    assert message in err
