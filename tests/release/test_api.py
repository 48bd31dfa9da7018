"""Every name, argument, flag and id of the release still exists."""

import ast
import inspect
import json
import pkgutil
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import typer

from regal_env.cli.app import app, main

LINES = Path(__file__).with_name("api.txt").read_text("utf-8").splitlines()[1:]
NAMES = [line for line in LINES if ":" in line]
FLAGS = [line.split()[1:] for line in LINES if line.startswith("regal-env ")]
LISTED = [line.split() for line in LINES if ":" not in line and " --" not in line]


def check_signature(function, released):
    """Each call that the released signature accepted binds to the same arguments today."""
    old = ast.parse(f"def released{released}: ...").body[0].args
    signature = inspect.signature(getattr(function, "py_func", function))
    positional = [argument.arg for argument in old.posonlyargs + old.args]
    keywords = [argument.arg for argument in old.kwonlyargs]
    required = positional[: len(positional) - len(old.defaults)]
    required += [
        name for name, default in zip(keywords, old.kw_defaults, strict=True) if not default
    ]

    bound = signature.bind(*positional, **{name: name for name in keywords})
    assert [bound.arguments[name] for name in positional] == positional
    if not old.posonlyargs:
        signature.bind(**{name: name for name in required})
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    assert not old.vararg or inspect.Parameter.VAR_POSITIONAL in kinds
    assert not old.kwarg or inspect.Parameter.VAR_KEYWORD in kinds


@pytest.mark.parametrize("module", sorted({line.partition(":")[0] for line in NAMES}))
def test_released_names_take_their_released_arguments(module):
    broken = []
    for line in NAMES:
        name, bracket, arguments = line.partition("(")
        if name.startswith(f"{module}:"):
            try:
                found = pkgutil.resolve_name(name)
                if bracket:
                    check_signature(found, bracket + arguments)
            except (AttributeError, AssertionError, KeyError, TypeError) as error:
                broken.append((line, repr(error)))
    assert broken == []


def test_released_flags_exist():
    root, missing = typer.main.get_command(app), []
    for *words, flag in FLAGS:
        command = root
        for word in words:
            command = command.commands[word]
        if not any(flag in parameter.opts for parameter in command.params):
            missing.append((words, flag))
    assert missing == []


def test_released_ids_and_plug_ins_are_listed(capsys):
    with pytest.raises(SystemExit):
        main(["list", "--json"])
    listing = json.loads(capsys.readouterr().out)
    listed = [[kind, entry["name"]] for kind, entries in listing.items() for entry in entries]
    assert [entry for entry in LISTED if entry not in listed] == []


@pytest.mark.parametrize("kind", ["agents", "kernels", "recordings"])
def test_released_plug_ins_are_in_their_entry_point_groups(kind):
    installed = entry_points(group=f"regal_env.{kind}")
    assert all(callable(installed[name].load()) for group, name in LISTED if group == kind)
