"""The library of ONNX ops, shipped from notebooks/ops/onnx/."""
