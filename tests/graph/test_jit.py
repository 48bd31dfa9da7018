"""The decorators and the cache of compiled code. Each case needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HEAD = "from regal_env._jit.decorators import compiled, inner, cold\n"
TWO_FUNCTIONS = f"""{HEAD}
@compiled
def double(x): return 2 * x
@compiled
def run(x): return double(x) + 1
print(run(20), sum(run.stats.cache_hits.values()))
"""


def run_python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    done = subprocess.run(
        [sys.executable, "-B", "-W", "always::RuntimeWarning", *arguments],
        env=inherited | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "script.py"
    path.write_text(TWO_FUNCTIONS)
    return path


@pytest.mark.slow
def test_cached_code_notices_an_edit_to_a_function_in_another_file(tmp_path):
    (tmp_path / "outer.py").write_text(
        f"{HEAD}from rules import rule\n@compiled\ndef run(): return rule()\nprint(run())"
    )
    for value in ("1", "22"):
        (tmp_path / "rules.py").write_text(f"{HEAD}@compiled\ndef rule(): return {value}")
        assert run_python(tmp_path / "outer.py").stdout.strip() == value


def test_python_can_call_an_inner_function_and_gets_an_error_for_a_bad_index(script):
    script.write_text(f"""{HEAD}
import numpy as np
@compiled
def read(values, index): return values[index]
@cold
def rare(values, index): return read(values, index)
@inner
def common(values, index): return rare(values, index) + 1
print(repr(common(np.arange(3), index=2)))
try:
    common(np.arange(3), 10**12)
except IndexError:
    print("refused")
""")
    assert run_python(script).stdout.split() == ["3", "refused"]


def test_without_a_cache_folder_code_is_compiled_with_one_warning(script, tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # Even root can't make a folder where a file is.
    done = run_python(script, HOME=blocked, XDG_CACHE_HOME=blocked)
    assert done.stdout.split() == ["41", "0"]
    assert done.stderr.count("RuntimeWarning") == done.stderr.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.slow
def test_a_full_disk_costs_one_warning_and_leaves_no_stale_code(script):
    assert run_python(script).stdout.split() == ["41", "0"]
    script.write_text(TWO_FUNCTIONS.replace("+ 1", "+ 100"))
    # The limit leaves room for numba's index, but not for the code that the index refers to.
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000));"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    done = run_python("-c", limited)
    assert done.stdout.split() == ["140", "0"]
    assert done.stderr.count("RuntimeWarning") == done.stderr.count("NUMBA_CACHE_DIR") == 1
    assert run_python(script).stdout.split() == ["140", "0"]


def _overwrite_machine_code(data):
    start = data.index(b"\x7fELF") + 64 if b"\x7fELF" in data else len(data) // 4
    return data[:start] + b"\xcc" * 256 + data[start + 256 :]


@pytest.mark.slow
def test_a_damaged_cache_file_is_replaced(script, tmp_path):
    run_python(script)
    for pattern, damage in [("*.nbi", lambda data: data[:40]), ("*.nbc", _overwrite_machine_code)]:
        for path in (tmp_path / "__pycache__").glob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        done = run_python(script)
        assert (done.stdout.split(), done.stderr) == (["41", "0"], "")
        assert run_python(script).stdout.split() == ["41", "1"]


@pytest.mark.slow
def test_plain_python_gives_the_results_of_compiled_code():
    parts = [
        *("simulator:blocking", "simulator:overlapped"),
        *("environment:GraphPlacement", "environment:GraphPlacement:local"),
        *("environment:GraphSchedule", "environment:GraphProposal", "environment:SgemmReplay"),
        "environment:GraphRecompute",
        *("policy_features:GraphSchedule", "policy_features:GraphPlacement"),
        *("agent:brkga:runtime:25", "agent:heft:runtime:2", "agent:memory-greedy:peak_memory:4"),
        *("agent:list-search:runtime:60", "agent:list-search:peak_memory:60"),
        *("overlapped_list_search", "recomputation"),
    ]
    program = Path(__file__).with_name("plain_python_run.py")
    plain = run_python(program, *parts, NUMBA_DISABLE_JIT=1)
    assert "RuntimeWarning" not in plain.stderr
    assert len(plain.stdout.splitlines()) == len(parts)
    assert plain.stdout == run_python(program, *parts).stdout
