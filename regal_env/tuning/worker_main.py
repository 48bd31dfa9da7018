"""The worker process: it answers pickled requests on its standard input and output."""

import contextlib
import os
import pickle
import shutil
import sys
import threading
import traceback
from queue import SimpleQueue

from regal_env.tuning.messages import ListDevices, Load, Measure


def _read_requests(requests: SimpleQueue[object], folder: str) -> None:
    """The pipe closes when the parent ends, however it ends. So do we, even mid-kernel."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main(folder: str) -> None:
    # Drivers and kernels may print. Keep the real standard output for replies alone.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: SimpleQueue[object] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests, folder), daemon=True).start()

    import pyopencl as cl

    from regal_env.tuning.opencl import LoadedKernel, list_devices

    while True:
        reply: object = None
        match requests.get():
            case ListDevices():
                reply = list_devices()
            case Load() as load:
                try:
                    kernel = LoadedKernel(load)
                except cl.Error as error:
                    reply = str(error)
            case Measure() as measure:
                reply = kernel.measure(measure)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except BaseException:
        # A normal exit would wait on the lock that the reading thread holds on standard input.
        traceback.print_exc()
        os._exit(1)
