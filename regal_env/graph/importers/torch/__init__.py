"""The importer for PyTorch modules."""
