PASSED: frozenset[str] = frozenset()
WRONG: frozenset[str] = frozenset()
