"""The environments that tune kernels, on a device or on a recording."""
