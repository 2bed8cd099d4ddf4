import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from helpers import (
    DTYPES,
    T,
    assert_matches_eager,
    assert_same,
    compiled,
    each_runner,
)

import workbench as wb
from workbench.errors import Crash, SubnormalWarning
from workbench.runtime import worker


def worker_process():
    return psutil.Process(worker.call(os.getpid, step="test"))


@each_runner
def test_inputs_of_any_layout(runner):
    x = torch.arange(12.0).reshape(3, 4)
    run = compiled(lambda x: x * 2, x, runner=runner)
    read_only = x.numpy().copy()
    read_only.flags.writeable = False
    transposed, backwards = x.T.contiguous().T, x.flip(0).numpy()[::-1]
    for same in [
        transposed,
        backwards,
        read_only,
        x.numpy().astype(">f4"),
        x.clone().requires_grad_(),
    ]:
        assert_same(run(same), x * 2)


@each_runner
def test_results_have_torch_dtypes_and_their_own_memory(runner):
    inputs = [torch.ones(2, dtype=dtype) for dtype in DTYPES]
    run = compiled(lambda *xs: (*xs, xs[0], T([1, 2])), *inputs, runner=runner)
    for result in run(*inputs):
        result.zero_()
    assert_same(run(*inputs), (*inputs, inputs[0], T([1, 2])))
    assert all(x.all() for x in inputs)


@each_runner
def test_numbers_as_results(runner):
    x = torch.ones(5)
    assert compiled(lambda x: x.shape[0] * 2, x, dynamic=True, runner=runner)(x[:3]) == 6


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([torch.ones(2, 4)], r"wrong shape: expected float32\[\?,3\], got float32\[2,4\]"),
        ([torch.ones(3)], "wrong shape"),
        ([np.ones((2, 3))], "wrong dtype: .* got float64"),
        ([], "takes 1 input"),
        (["x"], "not str"),
        ([{"x": torch.ones(2, 3)}], "not dict"),
        ([np.array(["x"])], "not supported"),
    ],
)
def test_wrong_inputs(inputs, message):
    run = compiled(torch.neg, torch.ones(2, 3), dynamic=[[0]])
    with pytest.raises(wb.WorkbenchError, match=message):
        run(*inputs)


def test_the_jit_catches_a_read_or_write_out_of_bounds():
    x = torch.ones(3)
    for function in [lambda x, i: x.index_select(0, i), lambda x, i: x.scatter(0, i, x[:1])]:
        run = compiled(function, x, T([0]))
        with pytest.raises(wb.WorkbenchError, match=r"(?s)out-of-bounds.*test_running\.py"):
            run(x, T([3]))
        assert_same(run(x, T([2])), function(x, T([2])))


def test_rounding_to_16_bits():
    x = torch.randn(50, dtype=torch.float64)
    assert_matches_eager(lambda x: (x.half(), x.bfloat16(), x.float().bfloat16() * 3), x)


def test_iree_warns_that_it_flushes_subnormals():
    x = T([1e-40, 1.0])
    with pytest.warns(SubnormalWarning):
        assert compiled(lambda x: x > 0, x, runner="iree")(x).tolist() == [False, True]


@each_runner
def test_memory_does_not_grow_with_calls(runner):
    x = torch.ones(500_000)
    run = compiled(torch.nonzero, x, dynamic=True, runner=runner)
    for _ in range(10):
        run(x)
    before = worker_process().memory_info().rss
    for _ in range(60):  # a leak of the results alone would be 240 MB
        run(x)
    assert worker_process().memory_info().rss - before < 80e6


def test_a_dropped_function_is_unloaded():
    def count():
        return worker.call(
            eval,
            "len(__import__('workbench.runtime.loaded', fromlist='*')._functions)",
            step="test",
        )

    worker.stop()
    for _ in range(3):
        compiled(torch.neg, T(1))
        gc.collect()
    assert count() == 1


@each_runner
def test_a_function_outlives_the_worker(runner):
    run = compiled(torch.neg, T(1), runner=runner)
    with pytest.raises(Crash, match="Aborted"):
        worker.call(os.abort, step="test")
    assert run(T(2)) == -2
    killed = worker_process()
    killed.kill()
    assert run(T(3)) == -3


def test_limits(monkeypatch):
    with pytest.raises(Crash, match="did not finish"):
        worker.call(time.sleep, 60, step="test", timeout=0.5)
    monkeypatch.setenv("WORKBENCH_MEMORY_GB", "0.3")
    with pytest.raises(Crash, match=r"more than 0\.3 GiB"):
        worker.call(exec, "import time; x = b'x' * 2**29; time.sleep(60)", step="test")
    assert worker.call(abs, -1, step="test") == 1


def test_interrupt():
    busy = worker_process()
    threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            worker.call(time.sleep, 60, step="test")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not busy.is_running()
    assert worker.call(abs, -1, step="test") == 1


def test_a_hung_worker_dies_with_its_parent():
    script = (
        "import os; from workbench.runtime import worker\n"
        "print(worker.call(os.getpid, step='test'), flush=True)\n"
        "worker.call(sum, range(10**14), step='test')"  # holds the GIL, as a compiler pass does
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
    assert not worker.call(eval, "'torch' in __import__('sys').modules", step="test")


def test_threads():
    def round_trip(n):
        return compiled(torch.nonzero, torch.ones(n))(torch.ones(n)).flatten().tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(round_trip, [2, 3, 4])) == [list(range(n)) for n in [2, 3, 4]]


def test_a_long_step_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("workbench.progress.QUIET_SECONDS", 0.05)
    worker.call(time.sleep, 0.5, step="napping")
    assert "napping" in capsys.readouterr().err


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_buffer_that_is_still_needed_is_not_written_in_place(dynamic):
    def function(x, i):
        y, z = x + 1, x * 10
        summed = y.cumsum(0)
        changed = summed.slice_scatter(x[:1], 0, 0, 1)
        return y.scatter_add(0, i, z), z.cumsum(0), y.sort()[0], changed, summed.cumsum(0)

    inputs = T([1.0, 2, 3]), T([2, 0, 1])
    assert_same(compiled(function, *inputs, dynamic=dynamic)(*inputs), function(*inputs))
