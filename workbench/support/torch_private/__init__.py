"""Every use of a private API of torch, so that a new release of torch is one place to fix."""
