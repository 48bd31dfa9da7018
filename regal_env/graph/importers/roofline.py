"""The roofline model, which estimates an op's run time from its FLOPs and its memory traffic."""

import math
from dataclasses import dataclass
from numbers import Real

from regal_env.core.errors import InputError


@dataclass(frozen=True)
class Roofline:
    """A roofline model of a device, with which `from_torch` and `from_onnx` estimate op costs.

    An op takes `launch_overhead` plus the longer of its compute time and its memory time. The
    defaults are roughly the single-precision peak of an NVIDIA V100.

    Args:
        flops_per_second: The device's compute throughput. A multiply-add counts as two FLOPs.
        bytes_per_second: The bandwidth between the device's memory and its processors.
        launch_overhead: The fixed time of each op, in microseconds.

    Raises:
        InputError: A rate is below 1e6, which suggests a wrong unit, or the overhead is negative.

    Examples:
        >>> from regal_env import Roofline
        >>> device = Roofline(flops_per_second=1e12, bytes_per_second=1e11, launch_overhead=2)
        >>> device.cost(flops=5e6, bytes_moved=1e5)  # Compute-bound: 2 + 5.
        7
        >>> device.cost(flops=5e6, bytes_moved=7e5)  # Memory-bound: 2 + 7.
        9
    """

    flops_per_second: float = 15e12
    bytes_per_second: float = 900e9
    launch_overhead: float = 5.0

    def __post_init__(self) -> None:
        for name in ("flops_per_second", "bytes_per_second"):
            rate = getattr(self, name)
            # A smaller figure is surely in another unit, such as TFLOP/s or GB/s.
            if not (isinstance(rate, Real) and float(rate) >= 1e6):
                raise InputError(f"{name} must be a number of at least 1e6, not {rate!r}")
        if not (isinstance(self.launch_overhead, Real) and 0 <= self.launch_overhead < math.inf):
            raise InputError(
                f"launch_overhead must be microseconds, 0 or more, not {self.launch_overhead!r}"
            )

    def cost(self, flops: float, bytes_moved: float) -> int:
        """Return the estimated run time of an op.

        Args:
            flops: The number of floating-point operations that the op performs.
            bytes_moved: The number of bytes that it reads and writes.

        Returns:
            The time in microseconds, rounded up because a CostGraphDef file stores integer costs.
        """
        computing = flops / (self.flops_per_second / 1e6)
        moving = bytes_moved / (self.bytes_per_second / 1e6)
        return math.ceil(self.launch_overhead + max(computing, moving))
