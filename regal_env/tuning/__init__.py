"""Tuning kernels, by timing them on a device or by replaying recorded timings."""
