"""The worker process, and the runners that execute compiled code in it."""
