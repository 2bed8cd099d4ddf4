"""From an ONNX model, as exporters write it, to IR; and ONNX Runtime."""
