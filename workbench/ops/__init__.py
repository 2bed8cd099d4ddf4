"""Decompositions shipped from the notebooks. Every module here is loaded on first use."""
