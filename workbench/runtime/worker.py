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

from workbench import memo, progress
from workbench.errors import Crash, TimedOut, WorkbenchError
from workbench.runtime.channel import Channel, shared_file

T = TypeVar("T")

DEFAULT_SECONDS = 120.0
BYTES_PER_EXTRA_SECOND = 1e6  # a model with weights needs longer than an op
MEMORY_SHARE = 0.6
_DEFAULT_GIB = MEMORY_SHARE * psutil.virtual_memory().total / 2**30
_LARGEST_REMEMBERED = 2**22  # bytes of IR
_POLL_SECONDS = 0.1
_OUTPUT_TAIL = 8000
# glibc would map fresh pages for each large buffer, which makes a call three times as slow.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}


class Died(Crash):
    """Carries what the worker printed during its last job, where MLIR's assertions end up."""

    output = ""


class _Overdue(Died, TimedOut):
    pass


class _Worker:
    def __init__(self) -> None:
        near_end, far_end = socket.socketpair()
        requests, replies = shared_file(), shared_file()
        self.channel = Channel(near_end.detach(), requests, replies, borrow=False)
        descriptors = [far_end.fileno(), replies, requests]
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.stopped_because: Died | None = None
        self.accepted = False  # whether the worker took up the latest job
        self.recovers = False  # whether it is ready for another, although that one killed it
        package_parent = str(Path(__file__).resolve().parents[2])
        search_path = filter(None, [package_parent, os.environ.get("PYTHONPATH")])
        with far_end:
            self.process = subprocess.Popen(
                # -u: C's stdout must be flushed before an abort. -P: no imports from the cwd.
                [sys.executable, "-uP", "-m", "workbench.runtime.serve", *map(str, descriptors)],
                stdin=subprocess.PIPE,  # never written to: its end tells the worker that we died
                stdout=self.log,
                stderr=self.log,
                pass_fds=descriptors,
                env={
                    **_KEEP_FREED_MEMORY,
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(search_path),
                },
                start_new_session=True,
            )

    def exchange(
        self, request: tuple, step: str, seconds: float, memory: float
    ) -> tuple[bool, Any]:
        self.log.truncate(0)
        self.accepted = self.recovers = False
        deadline = time.monotonic() + seconds
        try:
            self.channel.send(request)
            self.accepted = bool(self._next_message(step, seconds, deadline, memory))
            return self._next_message(step, seconds, deadline, memory)
        except (EOFError, OSError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            raise self._post_mortem(self.process.returncode or 0) from None

    def _next_message(self, step: str, seconds: float, deadline: float, memory: float) -> Any:
        if self.channel.pipe.poll(_POLL_SECONDS):
            return self._received()
        with progress.progress(step):
            while not self.stopped_because and not self.channel.pipe.poll(_POLL_SECONDS):
                if time.monotonic() > deadline:
                    self.stopped_because = _Overdue(
                        f"did not finish in {seconds:g} s (raise timeout= or WORKBENCH_TIMEOUT)"
                    )
                elif self._resident_bytes() > memory:
                    self.stopped_because = Died(
                        f"used more than {memory / 2**30:.3g} GiB (raise WORKBENCH_MEMORY_GB)"
                    )
        if self.stopped_because:
            self._kill()
            raise EOFError
        return self._received()

    def _received(self) -> Any:
        message = self.channel.receive()
        if isinstance(message, int):  # the exit status of the process that served
            self.recovers = message == -signal.SIGABRT
            raise self._post_mortem(message)
        return message

    def _resident_bytes(self) -> int:
        try:
            worker = psutil.Process(self.process.pid)
            return sum(p.memory_info().rss for p in [worker, *worker.children(recursive=True)])
        except psutil.Error:  # one of them has just ended
            return 0

    def _post_mortem(self, code: int) -> Died:
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        error = self.stopped_because or Died(f"crashed ({cause})")
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _OUTPUT_TAIL))
        error.output = self.log.read().decode(errors="replace").strip()
        return error

    def _kill(self) -> None:
        # The server first, so that its parent collects it and leaves no zombie.
        with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
            for child in psutil.Process(self.process.pid).children():
                if child.name() != "sh":
                    child.kill()
                    self.process.wait(1)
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
_results: memo.Memo[bytes] = memo.Memo(2**23)


def call(job: Callable[..., T], *args: Any, step: str, timeout: float | None = None) -> T:
    """Run `job(*args)` in the worker. `step` names it in progress and in errors."""
    seconds = time_limit(timeout, sum(len(arg) for arg in args if isinstance(arg, bytes)))
    memory = _setting("WORKBENCH_MEMORY_GB", _DEFAULT_GIB)
    with _lock:
        try:
            succeeded, result = _exchange((job, args), step, seconds, memory * 2**30)
        except Died as error:
            error.stage = step
            raise
    if not succeeded:
        result.stage = result.stage or step
        raise result
    return result


def compute(job: Callable[..., T], *args: Any, step: str, timeout: float | None = None) -> T:
    """As `call`, for a job whose result depends on its arguments alone. It is done only once."""
    time_limit(timeout)  # a bad one is an error either way
    if sum(len(arg) for arg in args if isinstance(arg, bytes | str)) > _LARGEST_REMEMBERED:
        return call(job, *args, step=step, timeout=timeout)
    key = memo.digest(job, args)
    if (known := _results.get(key)) is None:
        known = pickle.dumps(call(job, *args, step=step, timeout=timeout))
        _results.put(key, known, len(known) + 256)
    return pickle.loads(known)


def _exchange(request: tuple, step: str, seconds: float, memory: float) -> tuple[bool, Any]:
    global _worker
    was_running = _worker is not None
    current = _worker = _worker or _Worker()
    try:
        return current.exchange(request, step, seconds, memory)
    except BaseException as error:  # after an interrupt too, the worker is in mid-job
        if not (current.recovers and current.accepted):
            stop()
        died_idle = was_running and not current.accepted and not current.stopped_because
        if not (isinstance(error, Died) and died_idle):
            raise
    return _exchange(request, step, seconds, memory)


def start() -> None:
    """Ahead of its first job, which then need not wait."""
    global _worker
    with _lock:
        _worker = _worker or _Worker()


def exclusive() -> contextlib.AbstractContextManager:
    """Keeps other threads' jobs, which might kill the worker, out of a series of calls."""
    return _lock


def time_limit(timeout: float | None, size: int = 0) -> float:
    if timeout is not None:
        return positive("timeout", timeout)
    return _setting("WORKBENCH_TIMEOUT", DEFAULT_SECONDS + size // BYTES_PER_EXTRA_SECOND)


@atexit.register
def stop() -> None:
    global _worker
    if _worker is not None:
        worker, _worker = _worker, None
        worker.stop()


def _setting(variable: str, default: float) -> float:
    return positive(variable, os.environ.get(variable) or default)


def positive(name: str, value: Any) -> float:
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
