import os
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from regal_env import DeviceError, KernelProblem, save_graph
from regal_env.tuning.backends.opencl.devices import choose_device
from tests import cases

# There is a test process for each core, and torch's idle threads would spin beside the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpool_limits(1)


@pytest.fixture(autouse=True, scope="session")
def _minari_folder(tmp_path_factory):
    """Keep the data sets that examples write out of the user's home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("minari")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of files written by other tools, which aren't ours to ship."""
    if not os.environ.get("REGAL_ENV_TEST_DATA"):
        pytest.skip("REGAL_ENV_TEST_DATA doesn't name the folder of outside data")
    return Path(os.environ["REGAL_ENV_TEST_DATA"])


@pytest.fixture(scope="session")
def device():
    try:
        return choose_device()
    except DeviceError as error:
        if os.environ.get("REGAL_ENV_REQUIRE_DEVICE"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def quick_kernel(device):
    """Six real configurations. One worker serves every test, so each is built only once."""
    with KernelProblem(
        cases.twice(groups=(1, 2, 4, 8, 16, 32)), device=device, workers=1, rounds=2
    ) as problem:
        yield problem


@pytest.fixture
def diamond_file(tmp_path):
    save_graph(cases.diamond(), tmp_path / "diamond.pbtxt")
    return tmp_path / "diamond.pbtxt"
