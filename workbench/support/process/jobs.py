"""Giving the worker a job. It starts on the first, and again after it dies.

A job is the name of a function in `workbench.worker`, such as "lower.lower". Its arguments and
result travel by pickle, between our own two processes only.
"""

import atexit
import contextlib
import hashlib
import io
import math
import os
import pickle
import shlex
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import psutil

from workbench.errors import Crash, TimedOut, WorkbenchError
from workbench.support import files
from workbench.support.common.records import Step
from workbench.support.process.handle import Worker

DEFAULT_SECONDS = 120.0
_IR_A_SECOND, _DATA_A_SECOND = 2**13, 2**20  # bytes, for which a step gets one second more
_MOST_EXTRA_SECONDS = 1800
LARGEST_REMEMBERED = 2**22  # bytes of IR
_DEFAULT_GIB = 0.6 * psutil.virtual_memory().total / 2**30
_LARGEST_TEXT = 10_000_000  # bytes; a larger module is saved as bytecode

Explain = Callable[[WorkbenchError, Step, bytes], Exception]

lock = threading.RLock()  # held to keep other threads' jobs out of a series of calls
_worker: Worker | None = None
_results: cachetools.LRUCache = cachetools.LRUCache(3 * 2**22, lambda result: len(result) + 256)


def call(
    job: str, *args: Any, stage: str, timeout: float | None = None, explain: Explain | None = None
) -> Any:
    """`stage` names the job in progress and in errors, until it announces a step of its own.

    If a step with a probe fails, `explain` gets the error, the step and its input.
    """
    seconds = time_limit(timeout, args)
    gib = _setting("WORKBENCH_MEMORY_GB", _DEFAULT_GIB)
    with lock:
        is_new, worker, is_usable = _worker is None, start(), False
        try:
            succeeded, result = worker.exchange((job, args, stage), stage, seconds, gib)
            is_usable = True
        except Crash as crash:
            succeeded, result, is_usable = False, crash, worker.is_ready
            crash.output = worker.last_words()
        finally:
            step = worker.step or Step(stage)
            if not is_usable:  # after an interrupt too, it is in mid-job
                stop()
        if succeeded:
            return result
        if not (worker.step or is_new or isinstance(result, TimedOut)):  # it had died while idle
            return call(job, *args, stage=stage, timeout=timeout, explain=explain)
        code = worker.step_input() if step.command else b""
    result.stage = result.stage or step.stage
    if step.command:
        joint = " < " if step.reads_stdin else " "
        with contextlib.suppress(WorkbenchError, OSError):  # a full disk must not hide the error
            result.command = shlex.join(step.command) + joint + shlex.quote(_saved(code))
    raise explain(result, step, code) if explain and step.probe else result


def call_cached(job: str, *args: Any, **options: Any) -> Any:
    """As `call`, for a job whose result depends on its arguments alone. It is done only once."""
    time_limit(options.get("timeout"))  # a bad one is an error either way
    if _size(args) > LARGEST_REMEMBERED:
        return call(job, *args, **options)
    return pickle.loads(_pickled_result(job, *args, **options))


def _digest(*request: Any, **_: Any) -> bytes:
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.fast = True  # equal values give equal bytes, whether or not they are one object
    pickler.dump(request)
    return hashlib.sha256(data.getbuffer()).digest()


@cachetools.cached(_results, _digest, threading.Lock())
def _pickled_result(job: str, *args: Any, **options: Any) -> bytes:
    return pickle.dumps(call(job, *args, **options))


def _size(args: Sequence) -> int:
    modules = (getattr(arg, "code", arg) for arg in args)
    return sum(len(module) for module in modules if isinstance(module, bytes | str))


def _saved(code: bytes) -> str:
    """The path of a file with a step's input, as text where that is fit to be read."""
    suffix = ".mlirbc" if code.startswith(files.BYTECODE_MAGIC) else ".mlir"
    if suffix == ".mlirbc" and len(code) <= _LARGEST_TEXT:
        with contextlib.suppress(WorkbenchError):  # if it does not even print, bytecode must do
            text = call("ir.printing.to_text", code, {"enable_debug_info": True}, stage="saving")
            code, suffix = text.encode(), ".mlir"
    return files.save_reproducer(code, suffix)


def start() -> Worker:
    global _worker
    with lock:
        _worker = _worker or Worker()
        return _worker


@atexit.register
def stop() -> None:
    global _worker
    if _worker is not None:
        worker, _worker = _worker, None
        worker.stop()


def time_limit(timeout: float | None, given: Sequence = ()) -> float:
    """The default grows with the IR and the arrays that are `given`."""
    if timeout is not None:
        return positive("timeout", timeout)
    arrays = (array for part in given if isinstance(part, list) for array in part)
    extra = _size(given) // _IR_A_SECOND
    extra += sum(getattr(array, "nbytes", 0) for array in arrays) // _DATA_A_SECOND
    return _setting("WORKBENCH_TIMEOUT", DEFAULT_SECONDS + min(extra, _MOST_EXTRA_SECONDS))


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
    global lock, _worker
    if _worker is not None:
        _worker.release()
    lock, _worker = threading.RLock(), None


os.register_at_fork(after_in_child=_disown)
