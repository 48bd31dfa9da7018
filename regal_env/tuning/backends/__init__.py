"""The backends that build, check, time and call kernels."""
