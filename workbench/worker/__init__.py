"""All that runs in the other process, where it may crash. Nothing here imports torch."""
