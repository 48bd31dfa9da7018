"""The environments that place and schedule the ops of a graph."""
