"""Device placement and scheduling of computation graphs."""
