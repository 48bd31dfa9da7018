"""Benchmark studies: their configuration files, execution, run store and reports."""
