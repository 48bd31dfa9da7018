import pytest

from regal_env.graph.importers import machine_load


@pytest.fixture(autouse=True)
def ignore_machine_load(request, monkeypatch):
    """Keep the real load out of the tests. Those of the warning simulate a `machine` instead."""
    if "machine" not in request.fixturenames:
        monkeypatch.setattr(machine_load._LoadMonitor, "finish", lambda _: None)
