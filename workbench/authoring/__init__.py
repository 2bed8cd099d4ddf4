"""Running notebooks headless, and shipping their exported cells."""
