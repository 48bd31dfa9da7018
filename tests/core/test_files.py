import os
import shutil
import sqlite3
import sys

import pytest

from regal_env import InputError, Plan, Run, Store, load_plan
from regal_env._io.files import write_atomic
from tests import cases


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomic(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        write_atomic(tmp_path / "file", "not bytes")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.skipif(sys.platform == "win32", reason="has no named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_atomic(tmp_path / "pipe", b"plan")
    assert os.read(reader, 9) == b"plan"
    os.close(reader)


def test_saving_never_replaces_a_store(tmp_path):
    store = shutil.copy(cases.SAMPLES / "store-v1.db", tmp_path / "timings.json")
    with pytest.raises(InputError, match="would replace a store"):
        Plan([Run(0, 0)]).save(store)
    assert store.read_bytes() == (cases.SAMPLES / "store-v1.db").read_bytes()


def test_a_tilde_is_the_home_folder_only_where_a_shell_would_expand_it(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for name in ("~/plan.json", "~draft.json"):
        Plan([Run(0, 0)]).save(name)
        assert load_plan(name) == Plan([Run(0, 0)])
    written = {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*.json")}
    assert written == {"home/plan.json", "~draft.json"}


def test_a_store_is_opened_by_its_plain_path_and_by_keywords(tmp_path, monkeypatch):
    """Python 3.15 takes only the path by position, and SQLite refuses the URI of a UNC path."""
    connect, opened = sqlite3.connect, []

    def keyword_only(database, /, *, timeout):
        opened.append(database)
        return connect(database, timeout=timeout)

    monkeypatch.setattr(sqlite3, "connect", keyword_only)
    Store(tmp_path / "50% done?#.db", create=True)
    assert set(opened) == set(tmp_path.iterdir()) == {tmp_path / "50% done?#.db"}
