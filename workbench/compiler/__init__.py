"""The kernel's side of the way from a source to a running function."""
