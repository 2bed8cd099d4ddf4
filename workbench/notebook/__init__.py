"""Writing, running, shipping and sharing notebooks, and what they display."""

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
