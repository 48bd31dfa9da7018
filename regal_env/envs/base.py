"""The base class of all single environments: locking, rendering and changing attributes."""

from _thread import RLock
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from regal_env.core.errors import unknown_name
from regal_env.envs.arguments import warn_of_ignored_attribute

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Action = TypeVar("Action")


class EnvLock(RLock):  # type: ignore[misc]
    """A reentrant lock that is pickled and deep-copied as a new, unlocked one.

    Compiled steps release the GIL and don't check indices, so a reset from another thread could
    free or overwrite what they read. Environments that share arrays or a cache share one lock.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class BaseEnv(gym.Env[Any, Action], ABC):
    """A Gymnasium environment that threads can share, and that renders itself as a plot.

    Args:
        info: `"full"`, or `"numeric"` for an `info` of numbers with the same keys at every step.
        render_mode: `"rgb_array"` or None.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, info: str, render_mode: str | None) -> None:
        if not isinstance(info, str) or info not in ("full", "numeric"):
            raise unknown_name("info", info, ("full", "numeric"))
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise unknown_name("render_mode", render_mode, self.metadata["render_modes"])
        self.numeric_info, self.render_mode, self.lock = info == "numeric", render_mode, EnvLock()

    @abstractmethod
    def _construction_settings(self) -> set[str]:
        """Return the names of the settings that are read only when the environment is created."""

    @abstractmethod
    def _plot(self) -> "Figure":
        """Plot the episode so far."""

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute, and warn if it is a setting that is read only at construction.

        Args:
            name: The attribute's name.
            value: Its new value.
            force: Whether to create the attribute if it doesn't exist.

        Returns:
            Whether the attribute was set.
        """
        if name in self._construction_settings():
            warn_of_ignored_attribute(name)
        return super().set_wrapper_attr(name, value, force=force)

    def render(self) -> Any:
        """Plot the episode so far: a graph's plan, or the times of a kernel's configurations.

        Returns:
            An RGB array of the shape `[height, width, 3]`, or None if `render_mode` is None.
        """
        with self.lock:
            return None if self.render_mode is None else to_rgb_array(self._plot())


def to_rgb_array(figure: "Figure") -> NDArray[np.uint8]:
    """Return a figure's pixels, as `[height, width, 3]`."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
