"""Importers for ONNX, PyTorch and networkx. Each library is loaded only when it is first used."""
