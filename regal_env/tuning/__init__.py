"""Tuning OpenCL kernels by real timings."""
