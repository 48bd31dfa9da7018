"""Graph neural networks (GNNs) over the graph environments' observations, in plain PyTorch.

No weight depends on the number of ops or devices, or on how either is numbered. Padding is removed
before the first layer. The attribute names of the layers are the keys of saved weights, so they
must not change.
"""
