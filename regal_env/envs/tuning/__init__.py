"""The environments that tune kernels, by timing them on a device or by replaying a recording."""
