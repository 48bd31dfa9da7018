"""Agents with trained networks."""
