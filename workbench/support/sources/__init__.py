"""Reading MLIR and ONNX sources, from memory or from files."""
