"""A compact text form of a plan's steps, in which the tasks' data files hold plans.

A step becomes three fields: whether it is a send, its device, and the difference between its item
and that of the previous step of its kind. Repeated layers then give repeated bytes. The fields are
stored one after another, compressed with zlib, and written in Base64.
"""

import base64
import zlib

import numpy as np

from regal_env.graph.sim.steps import Steps

_BYTES_PER_STEP = 5
_DIFFERENCE = np.dtype("<i4")


def pack_steps(steps: Steps, num_ops: int) -> str:
    """Encode the steps of a plan for a graph of `num_ops` ops, on at most 128 devices."""
    is_send, differences = steps.item >= num_ops, np.empty(len(steps.item), _DIFFERENCE)
    for kind in (is_send, ~is_send):
        differences[kind] = np.diff(steps.item[kind], prepend=0)
    # Zigzag coding makes the high bytes of small negative differences zero.
    unsigned = ((differences << 1) ^ (differences >> 31)).astype(_DIFFERENCE)
    kinds = (2 * steps.device + is_send).astype(np.uint8)
    fields = np.vstack((kinds, unsigned.view(np.uint8).reshape(-1, 4).T))
    return base64.b64encode(zlib.compress(fields.tobytes(), 9)).decode()


def unpack_steps(text: str) -> Steps:
    """Decode the result of `pack_steps`."""
    content = zlib.decompress(base64.b64decode(text))
    fields = np.frombuffer(content, np.uint8).reshape(_BYTES_PER_STEP, -1)
    unsigned = fields[1:].T.copy().view(_DIFFERENCE).ravel().astype(np.int64)
    item, is_send = (unsigned >> 1) ^ -(unsigned & 1), fields[0] % 2 == 1
    for kind in (is_send, ~is_send):
        item[kind] = item[kind].cumsum()
    return Steps(item, (fields[0] // 2).astype(np.int64))
