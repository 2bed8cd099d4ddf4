"""Starting, watching and talking to the worker."""
