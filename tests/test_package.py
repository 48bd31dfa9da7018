import subprocess
import sys

import pytest

import regal_env


def test_every_public_name_resolves():
    assert "GraphProblem" in regal_env.__all__
    assert all(getattr(regal_env, name).__name__ == name for name in regal_env.__all__)
    with pytest.raises(AttributeError):
        regal_env.GraphProblems  # noqa: B018


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import regal_env", "numba torch pyopencl matplotlib networkx optuna"),
        (
            "from regal_env.cli.listing import command; command()",
            "torch pyopencl matplotlib optuna",
        ),
    ],
)
def test_heavy_libraries_are_not_loaded_until_needed(code, absent):
    check = f"{code}; import sys; assert not set({absent.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)
