"""The importer for ONNX models."""
