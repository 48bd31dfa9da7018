import json
import sys

import pytest

from regal_env.cli.app import main
from tests import cases


@pytest.fixture
def run(capsys, monkeypatch, diamond_file):
    """Runs a command line beside diamond.pbtxt, and gives (exit status, stdout, stderr)."""
    monkeypatch.chdir(diamond_file.parent)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main([word.replace("SAMPLES", str(cases.SAMPLES)) for word in line.split()])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def answer(run):
    def answer(line):
        status, out, err = run(f"{line} --json")
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail)

    return answer
