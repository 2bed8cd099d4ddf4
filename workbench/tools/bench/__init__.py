"""Timing compiled code against its peers."""
