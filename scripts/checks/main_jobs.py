"""Run each main job briefly in the current folder, for check_install. It exits 1 if any fails."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym

import regal_env

GRAPH = "inception_v3.pb.gz"


def command(line: str) -> Any:
    print(f"regal-env {line}", flush=True)
    main = "from regal_env.cli.app import main; main()"
    words = [sys.executable, "-c", main, *line.split(), "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    checkout = Path(sys.argv[1])
    assert checkout not in Path(regal_env.__file__).parents, "this is the checkout, not an install"
    solved = command(f"solve {GRAPH} --memory-limit 128MiB --out plan.json --plot plan.png")
    assert command(f"evaluate {GRAPH} plan.json")["runtime"] == solved["runtime"]
    assert command("solve models-v1/squeezenet-infer --budget 100")["evaluations"] == 100
    assert command("tune --replay sgemm-cpu-v1 --agent bayes --budget 20")["speedup"] > 1
    for kernel in ("sgemm --size 64", "block-sparse"):
        assert command(f"tune {kernel} --budget 1 --rounds 1 --store timings.db")["status"] == "ok"
    assert not command("bench replay-small --dry-run")["commands"]
    study = '[TEMPLATES.a]\nproblem.recording = "sgemm-cpu-v1"\nagent = "random"\nbudget = 5\n'
    Path("study.toml").write_text(study)
    assert not command("bench study.toml --store runs.db --out report")["failed"]
    env = gym.make("regal/GraphPlacement-v0")
    env.reset(seed=0)
    assert env.step(0)[0] in env.observation_space
    if find_spec("torch"):
        assert command(f"solve {GRAPH} --agent regal --budget 100")["notes"]["trained_beforehand"]


if __name__ == "__main__":
    main()
