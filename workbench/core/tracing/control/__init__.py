"""A loop and a branch that are plain Python in eager mode, and regions when they are emitted."""
