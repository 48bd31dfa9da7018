import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from regal_env import RegalError, load_recording
from regal_kernels.sgemm import recordings

TABLE = b"A,Run1 (ms)\n1,2.5\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The path of the file that a local HTTP server offers as the UCI table."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("REGAL_ENV_UCI_URL", f"http://127.0.0.1:{server.server_port}/table")
    monkeypatch.setenv("REGAL_ENV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with server:
        yield tmp_path / "table"
        server.shutdown()


def test_the_table_is_downloaded_once_and_again_if_it_is_damaged(served, tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "UCI_SHA256", hashlib.sha256(TABLE).hexdigest())
    served.write_bytes(TABLE)
    assert load_recording("uci").best.time_ms == 2.5
    (tmp_path / "cache" / recordings.UCI_FILE).write_bytes(TABLE[:-3])
    assert load_recording("uci").best.time_ms == 2.5
    served.unlink()
    assert load_recording("uci").best.time_ms == 2.5


def test_a_missing_or_a_wrong_file_is_an_error_and_is_not_kept(served, tmp_path):
    with pytest.raises(RegalError, match="404"):
        load_recording("uci")
    served.write_bytes(TABLE)
    with pytest.raises(RegalError, match="SHA256"):
        load_recording("uci")
    assert list((tmp_path / "cache").iterdir()) == []


def test_the_hash_is_that_of_the_real_table(served, data):
    served.write_bytes((data / "tuning" / "sgemm_product_dataset.zip").read_bytes())
    assert recordings.uci().read_bytes() == served.read_bytes()
