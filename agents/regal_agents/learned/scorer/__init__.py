"""A small network that scores each of a decision's candidates, in compiled code or in torch.

Only `network.py` imports torch, so a trained policy runs without it.
"""
