"""A ticking status line for steps that turn out to be long."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 3.0


@contextmanager
def counted(label: str, total: int) -> Iterator[Callable[[], object]]:
    """Gives the function to call after each of `total` items."""
    from tqdm.auto import tqdm

    pause = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 5  # a log keeps each line
    with tqdm(desc=label, total=total, delay=1, leave=False, mininterval=pause) as bar:
        yield bar.update


@contextmanager
def ticking(step: str) -> Iterator[None]:
    if math.isinf(QUIET_SECONDS):
        yield
        return
    done = threading.Event()

    def tick() -> None:
        if done.wait(QUIET_SECONDS):
            return
        from tqdm import tqdm

        form = "{desc}: {n} s"
        with tqdm(desc=step, bar_format=form, initial=int(QUIET_SECONDS), leave=False) as line:
            while not done.wait(1):
                line.update()

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
