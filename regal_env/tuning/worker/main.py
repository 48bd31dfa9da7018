"""The worker process: it answers pickled requests on its standard input and output."""

import contextlib
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from queue import SimpleQueue

from regal_env._io.parent_process import after_parent
from regal_env.tuning.measure.measurement import Measurement, Status
from regal_env.tuning.worker.messages import Build, Call, Check, CheckTimer, ListDevices, Load, Time


def _end(folder: str) -> None:
    """Even in the middle of a build or a launch, and with any compiler that the driver started."""
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def _read_requests(requests: SimpleQueue[object], folder: str) -> None:
    """The pipe closes when the parent ends, however it ends."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    _end(folder)


def main(folder: str, parent: int) -> None:
    # Drivers and kernels may print. Keep the real standard output for replies alone.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: SimpleQueue[object] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests, folder), daemon=True).start()
    after_parent(parent, lambda: _end(folder))  # A fork of the parent may hold the pipe open.

    import pyopencl as cl

    from regal_env.tuning.backends.opencl.execution import Failure, LoadedKernel, list_devices

    while True:
        reply: object = None
        try:
            match requests.get():
                case ListDevices():
                    reply = list_devices()
                case Load() as load:
                    kernel = LoadedKernel(load)
                case Build(program):
                    kernel.build(program)
                case Check(limit_ms):
                    kernel.check(limit_ms)
                case CheckTimer():
                    reply = kernel.check_timer()
                case Time() as request:
                    reply = kernel.time(request)
                case Call() as call:
                    reply = kernel.call(call)
        except Failure as failure:
            status, message = failure.args
            reply = Measurement(status, message=message, cut_short=status is Status.TOO_SLOW)
        except cl.Error as error:
            reply = Measurement(Status.LAUNCH_FAILED, message=str(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]))
    except BaseException:
        # A normal exit would wait on the lock that the reading thread holds on standard input.
        traceback.print_exc()
        os._exit(1)
