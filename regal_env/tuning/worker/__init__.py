"""The worker process, which keeps a crashing or hanging kernel from harming the search."""
