import pytest

from regal_env.graph.importers import machine_load


@pytest.fixture(autouse=True)
def ignore_machine_load(request, monkeypatch):
    """Disable the busy-machine warning, except in the tests that simulate a `machine`."""
    if "machine" not in request.fixturenames:
        monkeypatch.setattr(machine_load._LoadMonitor, "finish", lambda _: None)
