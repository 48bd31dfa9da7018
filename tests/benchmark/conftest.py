import json
import sys
from pathlib import Path

import pytest

from regal_env import save_t4
from tests import cases

TIMES = cases.recording(lambda c: 1 + abs(c["A"] - 7) + c["B"] / 10, dict.fromkeys("AB", range(10)))


@pytest.fixture(autouse=True)
def temporary_working_folder(tmp_path, monkeypatch):
    """Run each test in a new folder with a small recording, the quickest problem to open."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", str(cases.ROOT))
    save_t4(TIMES, "times.json")


@pytest.fixture
def write_study():
    """Return a function that writes a one-template study, by default on times.json."""

    def write(name="study.json", **template):
        defaults = {"problem": {"recording": "times.json"}, "agent": "random", "budget": 5}
        Path(name).write_text(json.dumps({"TEMPLATES": {"main": defaults | template}}))
        return name

    return write
