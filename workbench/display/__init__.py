"""Tensors and IR as a notebook shows them."""
