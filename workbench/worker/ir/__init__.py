"""Reading and editing IR."""
