import numpy as np
import pytest

from tests import cases


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(cases.ROOT / "scripts" / "benchmarks")
    import block_sparse_report

    return block_sparse_report


def record(case, **times_us):
    """Return a benchmark record of eight rounds, in which all implementations drift alike."""
    times_us = {"PEP": 9, "PTP": 30, "PROB": 7, "PRWB": 6, "PRWB_AT 8": 6, "SciPy": 5} | times_us
    drift = 1 + np.linspace(-0.1, 0.1, 8)
    rounds_ms = {name: (us / 1000 * drift).tolist() for name, us in times_us.items()}
    facts = {"run": {"device": "made up"}, "config": {}, "evaluations": 60, "failures": []}
    return {"case": case, "rounds_ms": rounds_ms, **facts}


def test_the_report_compares_the_tuned_kernel_with_each_baselines_fastest_variant(report, capsys):
    records = [
        record(0, **{"tuned": 1, "PRWB_AT 4": 4.5, "cuSPARSE BSR": 2, "cuSPARSE CSR": 8}),
        record(35, **{"tuned": 6, "PRWB_AT 4": 3, "cuSPARSE BSR": 8, "cuSPARSE CSR": 4}),
    ]
    report.print_report(records, None)
    printed = capsys.readouterr().out
    assert "faster than the best of the five in 1 cases, and slower in 1: [35]" in printed
    assert "Against PRWB_AT it is 1.50 times as fast" in printed  # √(4.5 / 1 × 3 / 6)
    assert "(0.67 to 2.00), and wins in 1 of 2 cases" in printed
    assert "At 1024×1024 it beats SciPy in 0 of 1 cases" in printed
    assert len(report.plot(records).axes) == 2
