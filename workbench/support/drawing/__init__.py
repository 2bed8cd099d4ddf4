"""Tensors and IR as pictures and HTML. Nothing here knows of programs or reports."""
