"""What a prototype hands to stock torch-mlir, and to a pull request for it."""
