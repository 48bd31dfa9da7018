"""Gymnasium environments and baselines for graph scheduling and OpenCL kernel tuning.

Importing this registers the environments. Public names are imported at first use, so that it
loads no numba, torch, pyopencl or matplotlib.
"""

import lazy_loader

from regal_env import envs  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
