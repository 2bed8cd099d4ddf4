"""The host's handle on the worker: a process that may crash, hang or eat memory in its place."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any

import psutil

from workbench.errors import Crash, TimedOut
from workbench.support import progress
from workbench.support.common.records import FAULTS, Step
from workbench.support.process.channel import Channel, shared_file

_POLL_SECONDS = 0.1
_STARTING_SECONDS = 60.0  # until the worker takes up a job, which is not that job's time
_OUTPUT_TAIL = 8000
# glibc would map fresh pages for each large buffer, which makes a call three times as slow.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_KEEP_FREED_MEMORY["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # past that, few and large pages


class Worker:
    def __init__(self) -> None:
        near_end, far_end = socket.socketpair()
        requests, replies = shared_file(), shared_file()
        self.channel = Channel(near_end.detach(), requests, replies, borrow=False)
        # What the latest job printed, and the input of its step. Both outlast the worker.
        self.log, self.step_file = (tempfile.TemporaryFile("a+b", 0) for _ in range(2))  # noqa: SIM115
        weakref.finalize(self, self.step_file.close)
        self.step: Step | None = None  # of the latest job; None until the worker takes that up
        self.is_ready = False  # for another job, although that one killed its server
        descriptors = [far_end.fileno(), replies, requests, self.step_file.fileno()]
        search_path = [str(Path(__file__).resolve().parents[3]), os.environ.get("PYTHONPATH")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, search_path))}
        with far_end:
            self.process = subprocess.Popen(
                # -u: C's stdout must be flushed before an abort. -P: no imports from the cwd.
                [sys.executable, "-uP", "-m", "workbench.worker.serve", *map(str, descriptors)],
                stdin=subprocess.PIPE,  # never written to: its end tells the worker that we died
                stdout=self.log,
                stderr=self.log,
                pass_fds=descriptors,
                env=_KEEP_FREED_MEMORY | environment,
                start_new_session=True,
            )

    def exchange(self, request: tuple, stage: str, seconds: float, gib: float) -> tuple[bool, Any]:
        """Whether the job succeeded, and its result or error. Each of its steps has `seconds`."""
        self.log.truncate(0)
        self.step_file.truncate(0)
        self.step, self.is_ready = None, False
        try:
            self.channel.send(request)
            message = self._next_message(stage, max(seconds, _STARTING_SECONDS), gib)
            while isinstance(message, Step):
                self.step = message
                message = self._next_message(message.stage, seconds, gib)
        except (EOFError, OSError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            message = self.process.returncode or 0
        if isinstance(message, int):  # the exit status of the process that served
            is_forked_again = -message in FAULTS and self.process.poll() is None
            self.is_ready = is_forked_again and self.step is not None
            raise Crash.of_status(message)
        return message

    def _next_message(self, stage: str, seconds: float, gib: float) -> Any:
        deadline = time.monotonic() + seconds
        if not self.channel.pipe.poll(_POLL_SECONDS):
            with progress.ticking(stage):
                while not self.channel.pipe.poll(_POLL_SECONDS):
                    if time.monotonic() > deadline:
                        remedy = "raise timeout= or WORKBENCH_TIMEOUT"
                        raise TimedOut(f"did not finish in {seconds:g} s ({remedy})")
                    if self._resident_bytes() > gib * 2**30:
                        raise Crash(f"used more than {gib:.3g} GiB (raise WORKBENCH_MEMORY_GB)")
        return self.channel.receive()

    def last_words(self) -> str:
        """What the latest job printed, which is where a failed run-time check ends up."""
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _OUTPUT_TAIL))
        return self.log.read().decode(errors="replace").strip()

    def step_input(self) -> bytes:
        self.step_file.seek(0)
        return self.step_file.read()

    def _resident_bytes(self) -> int:
        try:
            worker = psutil.Process(self.process.pid)
            return sum(p.memory_info().rss for p in [worker, *worker.children(recursive=True)])
        except psutil.Error:  # one of them has just ended
            return 0

    def stop(self) -> None:
        # The server first, so that its parent collects it and leaves no zombie.
        with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
            for child in psutil.Process(self.process.pid).children():
                if child.name() != "sh":
                    _kill_with_children(child)
                    self.process.wait(1)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.release()

    def release(self) -> None:
        ends: list[Any] = [self.channel, self.log, self.process.stdin]  # `step_file` is read later
        for end in ends:
            with contextlib.suppress(OSError):  # closing flushes, and the reader may be gone
                end.close()


def _kill_with_children(process: psutil.Process) -> None:
    """A user's command may have left the worker's group, as `timeout` and `setsid` do."""
    for member in reversed([process, *process.children(recursive=True)]):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
