"""A ticking status line for steps that turn out to be long."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

QUIET_SECONDS = 3.0


@contextmanager
def progress(step: str) -> Iterator[None]:
    done = threading.Event()

    def tick() -> None:
        if done.wait(QUIET_SECONDS):
            return
        with tqdm(desc=step, bar_format="{desc}: {n} s", initial=int(QUIET_SECONDS)) as line:
            line.leave = False
            while not done.wait(1):
                line.update()

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
