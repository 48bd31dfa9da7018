"""Running a plan on a PyTorch model."""
