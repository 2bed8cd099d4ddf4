"""What the rest is built on: files, progress, drawing, the worker's link, and torch's APIs."""
