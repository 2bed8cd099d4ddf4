PASSED = WRONG = frozenset()
