"""From a torch function to torch-dialect IR."""
