"""Writing, running, shipping and sharing notebooks, and what they display."""
