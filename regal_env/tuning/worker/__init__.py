"""The worker process that isolates a kernel from the search."""
