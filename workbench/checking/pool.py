"""Forked copies of this process, which share out a check's cases.

A fork has the user's functions as they are, with nothing pickled. It also keeps the kernel safe
from inputs that nobody chose, on which even eager torch can crash or hang.
"""

import contextlib
import math
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import torch

from workbench import progress
from workbench.errors import Crash, TimedOut, WorkbenchError, first_line
from workbench.runtime import worker


class Pool:
    """Calls methods of `servant`, in `jobs` processes, or with 0 in this one."""

    def __init__(self, servant: Any, jobs: int) -> None:
        self.servant, self.jobs = servant, jobs
        self.children: dict[Any, int] = {}

    def map(self, method: str, tasks: Sequence[tuple], label: str, seconds: float) -> list:
        """A task whose process dies, or takes over `seconds`, has a Crash for its result."""
        results: list = [None] * len(tasks)
        waiting = list(enumerate(tasks))[::-1]
        running: dict[Any, tuple[int, float]] = {}
        with progress.counted(label, len(tasks)) as advance:
            while waiting and not self.jobs:
                number, task = waiting.pop()
                results[number] = getattr(self.servant, method)(*task)
                advance()
            while waiting or running:
                while waiting and len(running) < self.jobs:
                    pipe = (
                        next((p for p in self.children if p not in running), None) or self._fork()
                    )
                    number, task = waiting.pop()
                    pipe.send_bytes(pickle.dumps((method, task)))
                    running[pipe] = (number, time.monotonic() + seconds)
                ready = wait(list(running), 0.2)
                for pipe, (number, deadline) in list(running.items()):
                    if pipe in ready or time.monotonic() > deadline:
                        results[number] = self._result(pipe, pipe in ready, seconds)
                        del running[pipe]
                        advance()
        return results

    def _result(self, pipe: Connection, ready: bool, seconds: float) -> Any:
        if not ready:
            self._stop(pipe)
            return TimedOut(f"did not finish in {seconds:g} s (raise timeout=)")
        try:
            succeeded, result = pickle.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            code = self._stop(pipe)
            return Crash(f"crashed ({signal.strsignal(-code) if code < 0 else f'status {code}'})")
        if not succeeded:
            raise result
        return result

    def _fork(self) -> Connection:
        near, far = Pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            try:
                for pipe in (near, *self.children):
                    pipe.close()
                _serve(self.servant, far)
            finally:
                worker.stop()
                os._exit(0)
        far.close()
        self.children[near] = pid
        return near

    def _stop(self, pipe: Connection) -> int:
        pid = self.children.pop(pipe)
        pipe.close()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def close(self) -> None:
        for pipe in list(self.children):
            self._stop(pipe)


def _serve(servant: object, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops us
    torch.set_num_threads(1)  # the parent's threads are not here
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    progress.QUIET_SECONDS = math.inf
    while True:
        method, task = pickle.loads(pipe.recv_bytes())
        try:
            answer = pickle.dumps((True, getattr(servant, method)(*task)))
        except Exception as error:
            known = isinstance(error, WorkbenchError)
            answer = pickle.dumps((False, error if known else WorkbenchError(first_line(error))))
        pipe.send_bytes(answer)
