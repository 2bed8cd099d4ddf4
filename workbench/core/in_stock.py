LEFT_OUT: dict[str, str] = {}
FIXED: list[str] = []
