import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from helpers import COUNTING, TARGETS, T, compiled, onnx_model, worker_process

import workbench as wb
from workbench.errors import Crash
from workbench.support.process import jobs


def test_limits(monkeypatch):
    with pytest.raises(Crash, match="did not finish"):
        jobs.call("time:sleep", 60, stage="test", timeout=0.5)
    monkeypatch.setenv("WORKBENCH_MEMORY_GB", "0.3")
    with pytest.raises(Crash, match=r"more than 0\.3 GiB"):
        jobs.call("builtins:exec", "import time; x = b'x' * 2**29; time.sleep(60)", stage="test")
    assert jobs.call("builtins:abs", -1, stage="test") == 1


def test_interrupt():
    busy = worker_process()
    threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            jobs.call("time:sleep", 60, stage="test")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not busy.is_running()
    assert jobs.call("builtins:abs", -1, stage="test") == 1


def test_a_hung_worker_dies_with_its_parent():
    script = (
        "from workbench.support.process import jobs\n"
        "print(jobs.call('os:getpid', stage='test'), flush=True)\n"
        "jobs.call('builtins:sum', range(10**14), stage='test')"  # holds the GIL, as a pass does
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.3)
        parent.kill()
    for _ in range(200):
        if not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.05)
    orphan.kill()
    pytest.fail("the worker outlived its parent")


def test_the_worker_does_without_torch():
    compiled(lambda x, i: x[i], torch.ones(2), T([1]), target="tosa", runner="iree")
    compiled(onnx_model("g (float[2] x) => (float[2] y) {y = Neg(x)}"))
    assert not jobs.call("builtins:eval", "'torch' in __import__('sys').modules", stage="test")


def test_a_long_step_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("workbench.support.progress.QUIET_SECONDS", 0.05)
    jobs.call("time:sleep", 0.5, stage="napping")
    assert "napping" in capsys.readouterr().err


def test_no_array_is_pickled_through_the_pipe(monkeypatch):
    jobs.call("builtins:len", "", stage="test")
    pipe, sizes = jobs.start().channel.pipe, []
    send = pipe.send_bytes
    monkeypatch.setattr(pipe, "send_bytes", lambda data: sizes.append(len(data)) or send(data))
    assert jobs.call("numpy:sum", np.ones(10**6), stage="test") == 10**6 and max(sizes) < 1000


def test_starting_the_worker_does_not_count_against_a_jobs_limit():
    jobs.stop()
    assert jobs.call("builtins:abs", -1, stage="test", timeout=0.1) == 1


def test_no_job_reads_memory_that_it_has_freed(monkeypatch):
    """glibc then overwrites what is freed, so such a read crashes every time and not by chance."""
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165")
    monkeypatch.setattr(jobs, "call_cached", jobs.call)
    jobs.stop()
    try:
        x = T([[0, 3], [4, 0]])
        for target in TARGETS:
            program = wb.emit(lambda x: x.nonzero_static(size=3), x, target=target)
            assert any(origin.lines for _, origin in program.origins("torch"))
            assert len(program.passes) > len(program.stages)
            assert program.compile()(x).tolist() == [[0, 1], [1, 0], [-1, -1]]
        assert wb.emit(onnx_model(COUNTING)).regions()[0].inside
        with pytest.raises(wb.WorkbenchError, match="special_i0e"):
            wb.emit(lambda x: torch.special.i0e(x) + 1, torch.ones(2))
    finally:
        jobs.stop()
