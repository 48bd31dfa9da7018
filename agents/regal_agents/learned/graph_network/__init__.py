"""Message-passing networks over the graph environments' observations, in plain torch.

No weight depends on the number of ops or of devices, or on how either is numbered. Padding is
dropped before the first layer.
"""
