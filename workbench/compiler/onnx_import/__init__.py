"""From an ONNX model, as exporters write it, to torch-dialect IR. This runs in the worker."""
