"""Small ONNX models for the importer's tests."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


def model(text, opset=21, **weights):
    """Parse a model in ONNX's text syntax. Each weight is an array, or a shape for float ones."""
    opsets = f'"" : {opset}, "custom" : 1, "com.microsoft" : 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {text}")
    for name, weight in weights.items():
        array = np.ones(weight, np.float32) if isinstance(weight, tuple) else weight
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return parsed
