"""Optimizers that see only scores, for problems of any family."""
