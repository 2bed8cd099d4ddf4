"""Triage, audit, bench and lit tests: each is `check` or `emit`, put together differently."""
