"""Jobs that read and edit IR. They run in the worker, so nothing here imports torch."""
