"""The library of ATen ops, shipped from notebooks/ops/aten/."""
