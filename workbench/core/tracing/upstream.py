"""`wb.upstream`, by which a decomposition reaches upstream's own lowering of an op."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from workbench.support.torch_private import tracer

is_active = ContextVar("is_active", default=False)


@contextmanager
def upstream() -> Iterator[None]:
    """A context, or a decorator, whose ops get no decomposition and no range check.

    It is for an index that is known to be in range, and for a decomposition that prepares the
    operands of its own op and then calls it.
    """
    token = is_active.set(True)
    try:
        with tracer.undecomposed():
            yield
    finally:
        is_active.reset(token)
