"""Importing PyTorch modules."""
