"""The environments that place and schedule graphs."""
