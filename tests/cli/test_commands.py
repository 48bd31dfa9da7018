import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from regal_env import load_graph, load_plan


def test_solve_writes_a_plan_that_evaluate_costs_the_same(answer):
    solved = answer("solve diamond.pbtxt --budget 500 --devices 3 --latency 2 --out a/p.json")
    assert (solved["runtime"], solved["lower_bound"], solved["evaluations"]) == (49, 45, 500)
    assert solved["seconds"] > 0
    evaluated = answer("evaluate diamond.pbtxt a/p.json")
    for key in ("runtime", "peak_memory", "feasible"):
        assert evaluated[key] == solved[key]
    overridden = answer("evaluate diamond.pbtxt a/p.json --latency 0 --memory-limit 0.1KB")
    assert (overridden["runtime"], overridden["feasible"]) == (45, False)


def test_solve_prints_for_people_and_draws(run):
    status, out, _ = run("solve diamond.pbtxt --objective peak_memory --budget 99 --plot p.png")
    assert status == 0
    assert "peak memory  140\n" in out
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_no_feasible_plan_is_a_result_with_a_warning(run):
    status, out, err = run("solve diamond.pbtxt --memory-limit 100 --json")
    assert (status, json.loads(out)["feasible"]) == (0, False)
    assert "no feasible plan was found: the smallest peak memory reached is 140" in err


def test_evaluate_warns_of_a_plan_made_for_other_costs(run, diamond_file):
    diamond_file.write_text(diamond_file.read_text().replace("cost: 30", "cost: 31"))
    status, _, err = run("evaluate diamond.pbtxt SAMPLES/plan-v1.json")
    assert (status, "made for another graph" in err) == (0, True)


def test_a_users_agent_may_print_without_spoiling_the_json(answer):
    Path("chatty_agent.py").write_text(
        "print('noise at import')\n"
        "def search(evaluator, rng, *, word):\n"
        "    print('noise'); evaluator.notes['word'] = word\n"
        "    evaluator.notes['best'] = evaluator.evaluate_keys([[0] * 20])\n"
    )
    found = answer("solve diamond.pbtxt --agent chatty_agent:search -o word=[/b]")
    assert found["notes"] == {"word": "[/b]", "best": [70 / 45]}


def test_train_saves_a_policy_that_solve_plays(run, answer):
    line = "train regal/GraphSchedule-v0 --agent maskable-ppo --steps 64 --out policy"
    assert answer(f"{line} --seed 5000000000")["steps"] == 64
    solved = answer("solve diamond.pbtxt --policy policy --budget 3")
    assert (solved["agent"], solved["notes"]["trained_beforehand"]["steps"]) == ("maskable-ppo", 64)
    assert "--overwrite" in run(line)[2]


def test_generate_writes_the_same_graphs_for_a_seed(answer):
    answer("generate text --count 3 --seed 5")
    answer("generate binary --count 3 --seed 5 --format pb.gz")
    text, binary = ([load_graph(f) for f in sorted(Path(d).iterdir())] for d in ("text", "binary"))
    assert text == binary
    assert len({graph.digest for graph in text}) == 3


def test_list_names_what_is_installed(run, answer):
    listed = answer("list")
    agents = {agent["name"]: agent for agent in listed["agents"]}
    assert agents["maskable-ppo"]["families"] == ["graph"]
    assert (agents["ppo"]["learns"], agents["optuna"]["options"]) == (True, ["sampler"])
    assert all(name in run("list")[1] for name in ("regal/Sgemm-v0", "brkga", "sgemm"))


def test_devices_lists_the_one_that_tune_uses(run, answer, device):
    listed = answer("devices")
    assert listed["devices"][listed["default"]]["fault"] is None
    assert f"{device}: works, the default" in run("devices")[1]
    tuned = answer(f"tune sgemm --size 24x16x8 --budget 1 --rounds 1 --device {device.index}")
    assert (len(tuned["config"]), tuned["evaluations"], tuned["device"]) == (14, 1, str(device))
    assert tuned["time_ms"] == min(tuned["samples_ms"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("solve missing.pbtxt", "missing.pbtxt: No such file"),
        ("solve .", "Is a directory"),
        ("solve diamond.pbtxt --agent optima", "Did you mean 'optuna'"),
        ("solve diamond.pbtxt --budget 0", "budget must be"),
        ("solve diamond.pbtxt --budget many", "--budget"),
        ("solve diamond.pbtxt -o population", "NAME=VALUE"),
        ("solve diamond.pbtxt -o seed=1", "seed isn't an agent's option"),
        ("solve diamond.pbtxt --memory-limit 16G", "GiB"),
        ("solve diamond.pbtxt --out diamond.pbtxt", "would replace"),
        ("solve diamond.pbtxt --out diamond.pbtxt/plan.json", "isn't a folder"),
        ("solve diamond.pbtxt --plot p.doc", ".png"),
        ("solve diamond.pbtxt --policy nowhere", "policy.json"),
        ("evaluate diamond.pbtxt diamond.pbtxt", "diamond.pbtxt:1:1: not JSON"),
        (
            "evaluate diamond.pbtxt SAMPLES/plan-v1.json --devices 1",
            "v1.json: invalid plan",
        ),
        ("tune sgem", "Did you mean 'sgemm'"),
        ("tune sgemm --size big", "--size"),
        ("tune sgemm --size 1,024", "--size"),
        ("train regal/GraphSchedule-v1 --out p", "Did you mean 'regal/GraphSchedule-v0'"),
        ("train regal/GraphSchedule-v0 --out p --agent brkga", "doesn't learn"),
        ("train regal/GraphSchedule-v0 --out p --size 4", "option 'size'"),
        ("train regal/Sgemm-v0 --out p --agent maskable-ppo", "doesn't support kernel"),
        ("train regal/GraphSchedule-v0 --out p -o steps=9", "steps isn't an agent's option"),
        ("train regal/GraphSchedule-v0 --out p --graphs nowhere", "no such file"),
        ("train regal/Sgemm-v0 --out p --env-option kernel=3", "unknown kernel"),
        ("solve diamond.pbtxt --agent ppo -o policy=7", "7: not a folder"),
        (
            "solve diamond.pbtxt --policy SAMPLES/policy-v1 -o ent_coef=1",
            "no other option",
        ),
        ("solve diamond.pbtxt --devices 100000000000000000", "too large"),
        ("generate out --format onnx", "unknown format"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(run, line, cause):
    status, out, err = run(f"{line} --json")
    assert (status, out) == (2, "")
    assert cause in err
    assert [path.name for path in Path().iterdir()] == ["diamond.pbtxt"]


@pytest.fixture
def without_opencl(tmp_path):
    """Runs Python where every OpenCL build fails, as PoCL's do without a linker."""

    def run(*arguments):
        environment = os.environ | {"PYOPENCL_BUILD_OPTIONS": "-Dprobe=;"}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    return run


def test_tune_says_what_to_install_where_no_device_works(without_opencl):
    done = without_opencl("-m", "regal_env", "tune", "sgemm")
    assert done.returncode == 2
    assert "apt install pocl-opencl-icd" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_demo_still_runs_its_graph_half_where_no_device_works(without_opencl, tmp_path):
    done = without_opencl(Path(__file__).parents[2] / "scripts" / "demo.py")
    assert done.returncode == 0
    assert "apt install pocl-opencl-icd" in done.stdout
    assert len(load_plan(tmp_path / "demo-output" / "plan.json").steps) >= 286
