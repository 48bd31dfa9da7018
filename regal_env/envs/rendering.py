"""The render modes of all environments, and the conversion of a Matplotlib figure to pixels."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from regal_env.core.errors import unknown_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}


def check_render_mode(mode: str | None) -> str | None:
    if mode is not None and mode not in METADATA["render_modes"]:
        raise unknown_name("render_mode", mode, METADATA["render_modes"])
    return mode


def to_rgb_array(figure: "Figure") -> NDArray[np.uint8]:
    """Return a figure's pixels, as `[height, width, 3]`."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
