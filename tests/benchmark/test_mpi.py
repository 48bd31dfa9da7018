"""Tests that start real MPI jobs, restricted to this machine's shared memory.

MPICH's `mpirun`, Hydra, listens on every network interface whatever its settings. Its other
launcher, gforker, gives each rank a socket pair and opens no port.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from regal_env import RegalError, Report, load_results, run_study
from regal_env.benchmark.config.mpi_launch import MpiLaunch
from tests.benchmark.waiting import has_ended, logged, stored, until

MPIRUN = Path(sys.executable).with_name("mpiexec.gforker")
pytestmark = pytest.mark.skipif(not MPIRUN.exists(), reason="the mpich wheel isn't installed")


@pytest.fixture(autouse=True)
def on_this_machine(monkeypatch):
    monkeypatch.delenv("MPIEXEC_USE_PORT", raising=False)
    monkeypatch.setenv("UCX_TLS", "self,sm")
    monkeypatch.setenv("FI_PROVIDER", "shm")


@pytest.mark.slow
def test_a_study_survives_a_killed_rank_and_gives_the_table_of_a_local_one(write_study):
    options = {"log": "log", "stall_while": "stall", "stall_from": 4}
    agents = ["brkga", {"name": "tests.benchmark.agents:sample", "options": options, "label": "x"}]
    study = write_study(agent=agents, budget=12, seed=list(range(10)), bench={"warm_up": 0})
    command = [MPIRUN, "-n", "2", sys.executable, "-m", "regal_env", "bench", study]
    command += ["--store", "mpi.db", "--mpi", "--json"]
    Path("stall").touch()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        try:
            until(lambda: len(logged()) == 6 and stored("mpi.db") >= 8)
            ranks = {parent for _, _, parent in logged()}
            assert len(ranks) == 2
            assert not any(psutil.Process(each).net_connections() for each in (job.pid, *ranks))
            os.kill(max(ranks), signal.SIGKILL)
            assert not job.communicate(timeout=60)[0]
        finally:
            job.terminate()
    until(lambda: all(has_ended(process) for _, process, _ in logged()))
    kept = load_results("mpi.db")
    assert set(kept["status"]) == {"ok"}

    Path("stall").unlink()
    answer = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (answer["runs"], answer["made"]) == (20, 20 - len(kept))
    assert sorted(seed for seed, *_ in logged()[6:]) == list(range(4, 10))

    run_study(study, "local.db", workers=1)
    times = ["median_seconds", "max_seconds"]
    ranked, local = (Report(name).summary.drop(columns=times) for name in ("mpi.db", "local.db"))
    pd.testing.assert_frame_equal(ranked, local, check_exact=True)


@pytest.mark.slow
def test_a_study_starts_mpirun_for_each_number_of_ranks(write_study, monkeypatch):
    command = MpiLaunch.command
    monkeypatch.setattr(MpiLaunch, "command", lambda *given: [MPIRUN, *command(*given)[1:]])
    executions = {
        "bench": {"mpi_params": {"n": [1, 2]}},
        "data": {"distributed_split": "sample_shift"},
    }
    study = write_study(max_seconds=["none", 600], **executions)
    assert run_study(study, "runs.db").made == 6
    scaling = Report("runs.db").scaling
    assert scaling[["scaling", "ranks", "runs"]].values.tolist() == [["weak", 1, 2], ["weak", 2, 4]]
    alone, together = scaling["seconds"]
    assert scaling["efficiency"].tolist() == pytest.approx([1, alone / together])
    assert run_study(study, "runs.db").made == 0


def test_an_mpirun_that_makes_no_runs_is_an_error(write_study):
    """With this flag, Hydra prints its version and exits before it opens any port."""
    study = write_study(bench={"mpi_params": {"n": 1, "version": True}})
    with pytest.raises(RegalError, match=r"mpirun -n 1 ended with status 0, and 1 run to go"):
        run_study(study, "runs.db")
