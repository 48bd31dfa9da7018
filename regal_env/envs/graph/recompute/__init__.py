"""The environment `regal/GraphRecompute-v0`, in which an agent chooses the tensors to evict."""
