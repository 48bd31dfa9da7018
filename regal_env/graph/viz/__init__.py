"""Plots and traces of plans."""
