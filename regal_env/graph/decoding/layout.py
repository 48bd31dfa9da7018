"""The layout of a row of random keys: device keys, then op priorities, then send priorities."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regal_env._jit.decorators import inner
from regal_env.graph.sim.tables import Tables


class KeyLayout(NamedTuple):
    """Where each kind of key lies in a row of random keys. `key_layout` makes one.

    A row has a key for each op and device, then a priority for each op, then a priority for
    sending each tensor to each device. Python code reads and writes rows with `split` and `join`.
    Compiled code indexes them with `device_key`, `priority_key` and `send_key`.

    Attributes:
        num_ops: The number of ops.
        num_tensors: The number of tensors.
        num_devices: The number of devices.
        priority_start: The position of the first op priority.
        send_start: The position of the first send priority.
        size: The number of keys in a row.

    Examples:
        >>> from regal_env import Graph, GraphProblem, Op
        >>> problem = GraphProblem(Graph([Op(0, cost=3), Op(1, cost=4)]), devices=2)
        >>> layout = key_layout(problem.tables)
        >>> row = layout.join(np.eye(2), op_priorities=0.5, send_priorities=1.0)
        >>> problem.evaluate_row(row).cost
        4.0
        >>> layout.split(row)[1].tolist()
        [0.5, 0.5]
    """

    num_ops: int
    num_tensors: int
    num_devices: int
    priority_start: int
    send_start: int
    size: int

    def split(self, row: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return views of the three parts of a row, through which it can also be changed.

        Args:
            row: A one-dimensional array of `size` keys.

        Returns:
            The device keys `[op, device]`, the op priorities `[op]`, and the send priorities
            `[tensor, device]`.
        """
        return (
            row[: self.priority_start].reshape(self.num_ops, self.num_devices),
            row[self.priority_start : self.send_start],
            row[self.send_start :].reshape(self.num_tensors, self.num_devices),
        )

    def join(
        self,
        device_keys: ArrayLike,
        op_priorities: ArrayLike,
        send_priorities: ArrayLike,
        dtype: type = np.float64,
    ) -> NDArray[Any]:
        """Make a row from its three parts, each of which is broadcast to its shape.

        Args:
            device_keys: `[op, device]`. An op runs on the device with the highest key.
            op_priorities: `[op]`. The ready op or send with the highest priority goes next.
            send_priorities: `[tensor, device]`. Those of sends that no op needs are ignored.
            dtype: The type of the row's entries.

        Returns:
            A new row.
        """
        row: NDArray[Any] = np.empty(self.size, dtype)
        devices, ops, sends = self.split(row)
        devices[:], ops[:], sends[:] = device_keys, op_priorities, send_priorities
        return row


@inner
def key_layout(tables: Tables) -> KeyLayout:
    """Return the layout of a problem's rows of keys, in Python or in compiled code.

    Args:
        tables: The problem's tables.

    Returns:
        The layout.
    """
    (ops, devices), tensors = tables.cost.shape, len(tables.size)
    send_start = ops * devices + ops
    return KeyLayout(
        ops, tensors, devices, ops * devices, send_start, send_start + tensors * devices
    )


@inner
def device_key(layout: KeyLayout, op: int, device: int) -> int:
    """Return the position in a row of an op's key for a device.

    Args:
        layout: The row's layout.
        op: The op's position in `Graph.ops`.
        device: The device.

    Returns:
        An index into the row.
    """
    return op * layout.num_devices + device


@inner
def priority_key(layout: KeyLayout, op: int) -> int:
    """Return the position in a row of an op's priority.

    Args:
        layout: The row's layout.
        op: The op's position in `Graph.ops`.

    Returns:
        An index into the row.
    """
    return layout.priority_start + op


@inner
def send_key(layout: KeyLayout, tensor: int, device: int) -> int:
    """Return the position in a row of the priority of sending a tensor to a device.

    Args:
        layout: The row's layout.
        tensor: The tensor's position in `Graph.tensors`.
        device: The device that receives it.

    Returns:
        An index into the row.
    """
    return layout.send_start + tensor * layout.num_devices + device
