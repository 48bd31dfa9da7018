"""The reconnection of the per-device partitions of a TensorFlow cost graph.

TensorFlow replaces each edge between two devices with a send op and a receive op, and its cost
graph has no edge between the two. It names both after the tensor's producer, with consecutive
numbers: `Relu/_4` and `Relu/_5` in a local session, and `Relu_S4` and `Relu_S5` in a distributed
one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from regal_env.graph.graph import Op

_NUMBERED_NAME = re.compile(r"(.+(?:/_|_S))([0-9]{1,18})")


def join_partitions(ops: Sequence[Op]) -> tuple[Op, ...]:
    """Make each receive op wait for its send op and read the tensor that is sent.

    A receive's output of unknown size takes that tensor's size. Other ops are unchanged.
    """
    sends = {}
    for op in ops:
        is_send = op.is_final and len(op.inputs) == 1 and not op.output_sizes
        if is_send and (name := _NUMBERED_NAME.fullmatch(op.name)):
            sends[f"{name[1]}{int(name[2]) + 1}"] = op
    if not sends:
        return tuple(ops)
    sizes = {(op.id, port): size for op in ops for port, size in enumerate(op.output_sizes)}

    def joined(op: Op) -> Op:
        send = sends.get(op.name)
        if send is None or op.inputs or len(op.output_sizes) != 1:
            return op
        (size,) = op.output_sizes
        return replace(
            op,
            inputs=send.inputs,
            control_inputs=(*op.control_inputs, send.id),
            output_sizes=(sizes.get(send.inputs[0], size) if size < 0 else size,),
        )

    return tuple(map(joined, ops))
