"""Headers: how they are expanded, and their effect on stores and exported winners."""

import dataclasses
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from regal_env import Kernel, KernelProblem, Output, ParameterSpace, Store, Winner
from regal_env.tuning.backends.opencl.includes import expand_includes, unresolved_include
from tests import cases
from tests.tuning.stored import fake_measurements

SOURCE = '#include "outer.h"\n__kernel void k(__global int* y) { y[get_global_id(0)] = VALUE; }'
FIRST = {"V": 1}


@pytest.fixture(autouse=True)
def headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib/detail").mkdir(parents=True)
    Path("lib/outer.h").write_text('#pragma once\n#include "detail/inner.h"\n')
    Path("lib/detail/inner.h").write_text("#define VALUE 7")


def kernel(source=SOURCE, values=(1, 2), options=("-I lib", "-DOTHER=1")):
    return Kernel(
        "k",
        source,
        ParameterSpace({"V": values}),
        launch=lambda c: (8, 1),
        arguments=[Output(np.full(8, 7, np.int32))],
        options=options,
    )


@pytest.fixture
def is_resumed(device, monkeypatch):
    """A function that evaluates a configuration in a new problem, and says if it was resumed."""
    programs = fake_measurements(monkeypatch)

    def evaluate(kernel, config=FIRST, on=device):
        programs.clear()
        KernelProblem(kernel, device=on, store="store.db").evaluate(config)
        return not programs

    return evaluate


def random_text(rng, name, count):
    """Return random code, conditionals and includes of `count` headers. Code uses `__LINE__`."""
    lines = []
    for _ in range(rng.integers(1, 5)):
        include = f'# include /* why */ "h{rng.integers(count)}.h" // why' if count else ""
        choices = [
            include,
            f"#if {rng.integers(2)}\n{include}\n#else\n{name}_else __LINE__\n{include}\n#endif",
            f'/* a\n#include "missing.h" */ "/*" \\\n{name}',
            f"#undef GUARD{rng.integers(5)}" if name == "main" else include,
        ]
        lines += [choices[rng.integers(len(choices))], f"{name} __LINE__"]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", [0, *(cases.slow(seed) for seed in range(1, 6))])
def test_the_expansion_preprocesses_to_what_the_original_does(seed):
    if not shutil.which("cpp"):
        pytest.skip("needs a C preprocessor")

    def tokens(text):
        command = ["cpp", "-P", "-Ilib", "-"]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        return done.stdout.split()

    rng = np.random.default_rng(seed)
    for _ in range(10):
        for n in range(5):
            forms = ["{}", "#pragma once\n{}", f"#ifndef GUARD{n}\n#define GUARD{n}\n{{}}\n#endif"]
            text = forms[rng.integers(3)].format(random_text(rng, f"h{n}", n))
            Path(f"lib/h{n}.h").write_text(text, newline=["\n", "\r\n"][rng.integers(2)])
        source = random_text(rng, "main", 5)
        wanted, expanded = tokens(source), expand_includes("k", source, ["-Ilib"], {}, {})
        for n in range(5):
            Path(f"lib/h{n}.h").unlink()
        assert tokens(expanded) == wanted


def test_guarded_headers_that_all_include_each_other_are_inserted_once_each():
    includes = "".join(f'#include "h{n}.h"\n' for n in range(12))
    for n in range(12):
        Path(f"h{n}.h").write_text(f"#ifndef H{n}\n#define H{n}\n{includes}int body;\n#endif\n")
    assert expand_includes("k", includes, [], {}, {}).count("int body;") == 12


@pytest.mark.parametrize("option", ['-I "my lib"', '-I"my lib"', "-I ~/lib"])
def test_include_folders_may_be_quoted_or_start_with_a_tilde(option, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    shutil.copytree("lib", "my lib")
    Path("my lib/detail/inner.h").write_bytes(b"\xef\xbb\xbf#define VALUE 7 // \xa9\r\n")
    assert "\n#define VALUE 7" in kernel(f"\ufeff{SOURCE}", options=[option]).program(FIRST).source


def test_a_change_to_a_nested_header_starts_a_new_case(is_resumed):
    same = kernel()
    assert [is_resumed(same), is_resumed(same)] == [False, True]
    Path("lib/detail/inner.h").write_text("#define VALUE (3 + 4)")
    assert [is_resumed(same), is_resumed(same)] == [False, True]
    assert len(Store("store.db").cases()) == 2


def test_a_header_that_only_one_configuration_includes_affects_only_that_one(is_resumed):
    chosen = kernel(f"#include V\n{SOURCE}", values=['"a.h"', '"b.h"'])
    for text, resumed in (("// one", [False, False]), ("// two", [True, False])):
        Path("a.h").write_text("")
        Path("b.h").write_text(text)
        assert [is_resumed(chosen, config) for config in chosen.space] == resumed


@pytest.mark.parametrize(
    "inner",
    [
        '#define NAME "other.h"\n#include NAME',
        '#include "inner.h"',
        '#include_next "inner.h"',
        "#define HAS(header) __has_include(header)",
    ],
)
def test_headers_that_only_the_compiler_can_resolve_are_left_to_it(is_resumed, inner):
    Path("lib/detail/inner.h").write_text(inner)
    assert SOURCE in kernel().program(FIRST).source
    assert unresolved_include(kernel().program(FIRST).source) == inner.splitlines()[-1]
    assert [is_resumed(kernel()), is_resumed(kernel())] == [False, False]
    with pytest.warns(UserWarning, match="isn't self-contained"):
        assert "-I lib" in Winner(kernel(), FIRST).source


def test_other_changes_to_the_program_or_the_timer_are_not_resumed(is_resumed, device, monkeypatch):
    integer, real = kernel(values=[1]), kernel(values=[1.0])
    assert [is_resumed(each) for each in (integer, real, integer, real)] == [
        False,
        False,
        True,
        True,
    ]
    assert not is_resumed(integer, on=dataclasses.replace(device, timer_scale=125 / 3))
    assert is_resumed(integer, on=dataclasses.replace(device, uuid="another card of this model"))
    assert "another card" not in str(Store("store.db").cases()[0].features)
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-opt-disable")
    assert not is_resumed(integer)


def test_a_store_of_the_first_release_still_resumes(is_resumed, device):
    shutil.copy(cases.SAMPLES / "store-v1-twice.db", "store.db")
    same = dataclasses.replace(device, name="CPU", platform="PoCL", driver="3", compute_units=2)
    assert is_resumed(cases.twice(), cases.twice_config("none", 16), on=same)


def test_a_header_that_is_edited_during_a_run_changes_neither_it_nor_its_winner(
    device, monkeypatch
):
    programs = fake_measurements(monkeypatch)
    problem = KernelProblem(kernel(), device=device)
    problem.evaluate(FIRST)
    Path("lib/detail/inner.h").write_text("#define VALUE 8")
    problem.evaluate({"V": 2})
    assert "VALUE 7" in programs[1].source
    assert "VALUE 7" in Winner(problem.kernel, FIRST).source


def test_an_exported_winner_builds_without_its_headers(device):
    winner = Winner(kernel(), FIRST)
    winner.save("w.json")
    shutil.rmtree("lib")
    saved = json.loads(Path("w.json").read_text())
    assert saved["options"] == ["-DOTHER=1"]
    assert winner.source.endswith(saved["source"])
    with KernelProblem(kernel(winner.source, options=saved["options"]), device=device) as problem:
        assert problem.check(FIRST).status == "ok"


@pytest.mark.parametrize("if_found", ['#include "outer.h"', cases.slow("#define VALUE 7")])
def test_an_exported_winner_that_tests_for_a_header_takes_the_same_branch(device, if_found):
    test = f'#if __has_include("outer.h")\n{if_found}\n#else\n#define VALUE 5\n#endif'
    winner = Winner(kernel(SOURCE.replace('#include "outer.h"', test)), FIRST)
    with pytest.warns(UserWarning, match="isn't self-contained.*__has_include"):
        winner.save("w.json")
    saved = json.loads(Path("w.json").read_text())
    with KernelProblem(kernel(saved["source"], options=saved["options"]), device=device) as problem:
        assert problem.check(FIRST).status == "ok"


@pytest.mark.slow
def test_the_compilers_log_names_the_header_and_its_line(device):
    Path("lib/detail/inner.h").write_text("#define VALUE 7\n\nnot OpenCL;")
    with KernelProblem(kernel(), device=device) as problem:
        assert "detail/inner.h:3:" in problem.check(FIRST).message
