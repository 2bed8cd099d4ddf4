"""Starting, watching and talking to the worker."""

# For a process of our own. At Python's 700, collecting takes a third of the time of an import.
GC_THRESHOLD = 200_000
