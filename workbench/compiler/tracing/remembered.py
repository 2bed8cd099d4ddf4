"""Traces that are kept for as long as their function, and all that it calls, stays the same."""

from collections.abc import Callable
from typing import Any

from workbench import memo
from workbench.compiler.tracing.fingerprint import fingerprint

_traces: memo.Memo[bytes] = memo.Memo(2**21)


def remembered(make: Callable[[], bytes], function: object, *context: Any) -> bytes:
    """What `make` gives, which must depend only on `function` and `context`."""
    key = fingerprint(function, *context)
    if (code := _traces.get(key)) is not None:
        return code
    code = make()
    # Taken again, in case the function keeps a log of its calls.
    return _traces.put(key and fingerprint(function, *context), code, len(code))
