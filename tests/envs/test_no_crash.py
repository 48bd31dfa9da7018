import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_threads_forged_states_and_overwritten_arrays_never_crash_the_process():
    finished = subprocess.run(
        [sys.executable, "-m", "tests.envs.crash_attempts"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
