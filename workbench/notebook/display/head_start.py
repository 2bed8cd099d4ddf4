"""In a notebook, the seconds before a first result are spent while the user is still reading."""

import asyncio
import contextlib

from workbench.support.process import jobs

_IDLE_SECONDS = 1.0


def take() -> None:
    """A trace patches torch, so it is left to the kernel's own loop, to run between cells."""
    jobs.start()
    with contextlib.suppress(RuntimeError):  # a thread has no loop
        asyncio.get_running_loop().call_later(_IDLE_SECONDS, _warm_up)


def _warm_up() -> None:
    with contextlib.suppress(Exception):  # the first cell that needs it will tell why
        from workbench.checking import check

        check.warm_up()
