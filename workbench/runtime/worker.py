"""The kernel's handle on the worker: a process that may crash, hang or eat memory in its place.

A job is a module-level function. Its arguments and result travel by pickle, between our own two
processes only. The worker starts on the first job, and again after it dies.
"""

import atexit
import contextlib
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from workbench.errors import Crash, WorkbenchError
from workbench.progress import progress

T = TypeVar("T")

DEFAULT_SECONDS = 120.0
BYTES_PER_EXTRA_SECOND = 1e6  # a model with weights needs longer than an op
MEMORY_SHARE = 0.6
_POLL_SECONDS = 0.1
_OUTPUT_TAIL = 8000
# glibc would map fresh pages for each large buffer, which makes a call three times as slow.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}


class Died(Crash):
    """Carries what the worker printed during its last job, where MLIR's assertions end up."""

    output = ""


class _Worker:
    def __init__(self) -> None:
        near_end, far_end = socket.socketpair()
        with near_end:
            self.channel = near_end.makefile("rwb")
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.stopped_because = ""
        self.accepted = False  # whether the worker took up the latest job
        package_parent = str(Path(__file__).resolve().parents[2])
        search_path = filter(None, [package_parent, os.environ.get("PYTHONPATH")])
        with far_end:
            self.process = subprocess.Popen(
                # -u: C's stdout must be flushed before an abort. -P: no imports from the cwd.
                [sys.executable, "-uP", "-m", "workbench.runtime.serve", str(far_end.fileno())],
                stdin=subprocess.PIPE,  # never written to: its end tells the worker that we died
                stdout=self.log,
                stderr=self.log,
                pass_fds=[far_end.fileno()],
                env={
                    **_KEEP_FREED_MEMORY,
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(search_path),
                },
                start_new_session=True,
            )

    def exchange(self, request: tuple, seconds: float, memory: float) -> tuple[bool, Any]:
        self.log.truncate(0)
        self.accepted = False
        done = threading.Event()
        guard = threading.Thread(target=self._guard, args=(done, seconds, memory), daemon=True)
        guard.start()
        try:
            pickle.dump(request, self.channel, protocol=5)
            self.channel.flush()
            self.accepted = bool(self.channel.read(1))
            return pickle.load(self.channel)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._post_mortem() from None
        finally:
            done.set()
            guard.join()

    def _guard(self, done: threading.Event, seconds: float, memory: float) -> None:
        deadline = time.monotonic() + seconds
        while not done.wait(_POLL_SECONDS):
            if time.monotonic() > deadline:
                self.stopped_because = (
                    f"did not finish in {seconds:g} s (raise timeout= or WORKBENCH_TIMEOUT)"
                )
            elif self._resident_bytes() > memory:
                self.stopped_because = (
                    f"used more than {memory / 2**30:.3g} GiB (raise WORKBENCH_MEMORY_GB)"
                )
            else:
                continue
            self._kill()
            return

    def _resident_bytes(self) -> int:
        try:
            worker = psutil.Process(self.process.pid)
            return sum(p.memory_info().rss for p in [worker, *worker.children(recursive=True)])
        except psutil.Error:  # one of them has just ended
            return 0

    def _post_mortem(self) -> Died:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        code = self.process.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        error = Died(self.stopped_because or f"crashed ({cause})")
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _OUTPUT_TAIL))
        error.output = self.log.read().decode(errors="replace").strip()
        return error

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self._kill()
        self.process.wait()
        self.release()

    def release(self) -> None:
        ends: list[Any] = [self.channel, self.log, self.process.stdin]
        for end in ends:
            with contextlib.suppress(OSError):  # closing flushes, and the reader may be gone
                end.close()


_lock = threading.RLock()
_worker: _Worker | None = None


def call(job: Callable[..., T], *args: Any, step: str, timeout: float | None = None) -> T:
    """Run `job(*args)` in the worker. `step` names it in progress and in errors."""
    seconds = time_limit(timeout, sum(len(arg) for arg in args if isinstance(arg, bytes)))
    memory = _setting("WORKBENCH_MEMORY_GB", MEMORY_SHARE * psutil.virtual_memory().total / 2**30)
    with _lock, progress(step):
        try:
            succeeded, result = _exchange((job, args), seconds, memory * 2**30)
        except Died as error:
            error.stage = step
            raise
    if not succeeded:
        result.stage = result.stage or step
        raise result
    return result


def _exchange(request: tuple, seconds: float, memory: float) -> tuple[bool, Any]:
    global _worker
    was_running = _worker is not None
    current = _worker = _worker or _Worker()
    try:
        return current.exchange(request, seconds, memory)
    except BaseException as error:  # after an interrupt too, the worker is in mid-job
        stop()
        died_idle = was_running and not current.accepted and not current.stopped_because
        if not (isinstance(error, Died) and died_idle):
            raise
    return _exchange(request, seconds, memory)


def exclusive() -> contextlib.AbstractContextManager:
    """Keeps other threads' jobs, which might kill the worker, out of a series of calls."""
    return _lock


def time_limit(timeout: float | None, size: int = 0) -> float:
    if timeout is not None:
        return _positive("timeout", timeout)
    return _setting("WORKBENCH_TIMEOUT", DEFAULT_SECONDS + size // BYTES_PER_EXTRA_SECOND)


@atexit.register
def stop() -> None:
    global _worker
    if _worker is not None:
        worker, _worker = _worker, None
        worker.stop()


def _setting(variable: str, default: float) -> float:
    return _positive(variable, os.environ.get(variable) or default)


def _positive(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not number > 0:
        raise WorkbenchError(f"{name} must be a positive number, not {value!r}")
    return number


def _disown() -> None:
    """A forked child gets its own worker, and must not keep its parent's alive."""
    global _lock, _worker
    if _worker is not None:
        _worker.release()
    _lock, _worker = threading.RLock(), None


os.register_at_fork(after_in_child=_disown)
