"""Measuring configurations, and the statistics of their timings."""
