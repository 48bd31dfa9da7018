"""Smoke-test an installed package by running its main commands in the current folder.

`scripts/checks/install` runs this script, and passes the path of the checkout, from which the
package must not be imported. The exit status is 1 if any command fails.
"""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym

import regal_env

GRAPH = "inception_v3.pb.gz"


def run_command(line: str) -> Any:
    """Run `regal-env` with these arguments and `--json`, and return the parsed output."""
    print(f"regal-env {line}", flush=True)
    main = "from regal_env.cli.app import main; main()"
    arguments = [sys.executable, "-c", main, *line.split(), "--json"]
    return json.loads(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    checkout = Path(sys.argv[1])
    assert checkout not in Path(regal_env.__file__).parents, "this is the checkout, not an install"
    solved = run_command(f"solve {GRAPH} --memory-limit 128MiB --out plan.json --plot plan.png")
    assert run_command(f"evaluate {GRAPH} plan.json")["runtime"] == solved["runtime"]
    assert run_command("solve models-v1/squeezenet-infer --budget 100")["evaluations"] == 100
    for split in ("train", "validation", "test"):
        suite = regal_env.load_suite("models-v2", split)
        assert all(suite.draw(index).num_edges for index in range(len(suite)))
    assert run_command("tune --replay sgemm-cpu-v1 --agent bayes --budget 20")["speedup"] > 1
    for kernel in ("sgemm --size 64", "block-sparse"):
        tuned = run_command(f"tune {kernel} --budget 1 --rounds 1 --store timings.db")
        assert tuned["status"] == "ok"
    assert not run_command("bench replay-small --dry-run")["commands"]
    study = '[TEMPLATES.a]\nproblem.recording = "sgemm-cpu-v1"\nagent = "random"\nbudget = 5\n'
    Path("study.toml").write_text(study)
    assert not run_command("bench study.toml --store runs.db --out report")["failed"]
    env = gym.make("regal/GraphPlacement-v0")
    env.reset(seed=0)
    assert env.step(0)[0] in env.observation_space
    if find_spec("torch"):
        learned = run_command(f"solve {GRAPH} --agent regal --budget 100")
        assert learned["notes"]["trained_beforehand"]


if __name__ == "__main__":
    main()
