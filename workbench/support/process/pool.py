"""Forked copies of this process, which share out a check's cases.

A fork has the user's functions as they are, with nothing pickled. It also keeps the host safe
from inputs that nobody chose, on which even eager torch can crash or hang.
"""

import contextlib
import gc
import math
import operator
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import torch

from workbench.errors import Crash, TimedOut, answer
from workbench.support import progress
from workbench.support.process import GC_THRESHOLD, jobs
from workbench.support.tensors import pickled
from workbench.support.torch_private.eager import hide_gpus


class Pool:
    """Calls functions with `context` as their first argument, in `size` forks, or with 0 here."""

    def __init__(self, context: Any, size: int) -> None:
        self.context, self.size = context, size
        self.children: dict[Any, int] = {}
        self.longest = 0.0  # seconds, of the tasks that its forks have finished

    def map(self, function: Callable, tasks: Sequence[tuple], label: str, seconds: float) -> list:
        """A task whose process dies, or takes over `seconds`, has a Crash for its result."""
        results = dict(self.as_they_end(function, tasks, label, seconds))
        return [results[number] for number in range(len(tasks))]

    def as_they_end(
        self,
        function: Callable,
        tasks: Sequence[tuple],
        label: str,
        seconds: float,
        is_enough: Callable[[Any], bool] = lambda result: False,
    ) -> Iterator[tuple[int, Any]]:
        """Each task's number and result. After one that `is_enough`, no more are started."""
        waiting = list(enumerate(tasks))[::-1]
        with progress.counted(label, len(tasks)) as advance:
            run = self._in_forks if self.size else self._here
            for number, result in run(function, waiting, seconds):
                if is_enough(result):
                    waiting.clear()
                advance()
                yield number, result

    def _here(self, function: Callable, waiting: list, seconds: float) -> Iterator[tuple]:
        while waiting:
            number, task = waiting.pop()
            yield number, function(self.context, *task)

    def _in_forks(self, function: Callable, waiting: list, seconds: float) -> Iterator[tuple]:
        running: dict[Any, tuple[int, float]] = {}
        while waiting or running:
            while waiting and len(running) < self.size:
                idle = [pipe for pipe in self.children if pipe not in running]
                pipe = idle[0] if idle else self._fork()
                number, task = waiting.pop()
                pipe.send_bytes(pickled((function, task)))
                running[pipe] = (number, time.monotonic())
            ready = wait(list(running), 0.2)
            for pipe, (number, start) in list(running.items()):
                taken = time.monotonic() - start
                if pipe in ready:
                    self.longest = max(self.longest, taken)
                if pipe in ready or taken > seconds:
                    del running[pipe]
                    yield number, self._result(pipe, pipe in ready, seconds)

    def _result(self, pipe: Connection, ready: bool, seconds: float) -> Any:
        if not ready:
            self._stop(pipe)
            return TimedOut(f"did not finish in {seconds:g} s (raise timeout=)")
        try:
            succeeded, result = pickle.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            return Crash.of_status(self._stop(pipe))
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
                _serve(self.context, far)
            finally:
                jobs.stop()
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


def in_a_fork(function: Callable[[], Any], label: str, seconds: float) -> Any:
    """For work that leaves a mess in its process."""
    with contextlib.closing(Pool(function, 1)) as pool:
        (result,) = pool.map(operator.call, [()], label, seconds)
    if isinstance(result, Crash):
        result.summary = f"{label} {result.summary}"
        raise result
    return result


def _serve(context: object, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops us
    gc.freeze()  # a collection would visit, and so copy, each of the parent's objects
    gc.set_threshold(GC_THRESHOLD)
    torch.set_num_threads(1)  # the parent's threads are not here
    hide_gpus()
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    progress.QUIET_SECONDS = math.inf
    while True:
        function, task = pickle.loads(pipe.recv_bytes())
        is_sent, data = answer(pickled, answer(function, context, *task))
        pipe.send_bytes(data if is_sent else pickled((False, data)))
