import threading

import numba
from numba.extending import overload

from regal_env.benchmark.execution.timer import TimeoutTimer


def test_the_timeout_timer_pauses_while_numba_compiles():
    timer, states = TimeoutTimer(threading.Semaphore(0)), []
    timer.pause_for_numba()

    def probe():
        pass

    @overload(probe)
    def while_compiling():
        states.append(timer.is_counting)
        return lambda: None

    with timer.running():
        assert timer.is_counting
        numba.njit(lambda: probe())()
        assert timer.is_counting
    assert (states, timer.is_counting) == ([False], False)
