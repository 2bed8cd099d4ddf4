"""Comparing a prototype and its compiled code with a reference."""
