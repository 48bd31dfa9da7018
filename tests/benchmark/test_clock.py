import threading

import numba
from numba.extending import overload

from regal_env.benchmark.execution.clock import Clock


def test_a_runs_clock_stops_while_numba_compiles():
    clock, seen = Clock(threading.Semaphore(0)), []
    clock.pause_for_numba()

    def probe():
        pass

    @overload(probe)
    def while_compiling():
        seen.append(clock.is_ticking)
        return lambda: None

    with clock.running():
        assert clock.is_ticking
        numba.njit(lambda: probe())()
        assert clock.is_ticking
    assert (seen, clock.is_ticking) == ([False], False)
