"""Agents for kernel tuning."""
