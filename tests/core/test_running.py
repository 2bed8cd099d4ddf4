import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    DTYPES,
    T,
    assert_matches_eager,
    assert_same,
    compiled,
    each_runner,
    in_worker,
    worker_process,
)

import workbench as wb
from workbench.core import executable
from workbench.errors import Crash, InvalidArgument, SubnormalWarning
from workbench.support.process import jobs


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
        run = compiled(wb.upstream()(function), x, T([0]))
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
    def loaded():
        return in_worker("set(named('runners')._functions)")

    kept, dropped = (compiled(torch.neg, torch.ones(size)) for size in (1, 2))
    kept_number, dropped_number = (function._steps[-1].number for function in (kept, dropped))
    assert_same([kept(torch.ones(1)), dropped(torch.ones(2))], [-torch.ones(1), -torch.ones(2)])
    assert {kept_number, dropped_number} <= loaded()
    del dropped
    executable._recent.cache_clear()
    gc.collect()
    compiled(torch.neg, torch.ones(3))
    assert kept_number in loaded() and dropped_number not in loaded()


@each_runner
def test_a_function_outlives_the_worker(runner):
    run = compiled(torch.neg, T(1), runner=runner)
    with pytest.raises(Crash, match="Aborted"):
        jobs.call("os:abort", stage="test")
    assert run(T(2)) == -2
    killed = worker_process()
    killed.kill()
    assert run(T(3)) == -3


def test_threads():
    def round_trip(n):
        return compiled(torch.nonzero, torch.ones(n))(torch.ones(n)).flatten().tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(round_trip, [2, 3, 4])) == [list(range(n)) for n in [2, 3, 4]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_buffer_that_is_still_needed_is_not_written_in_place(dynamic):
    def function(x, i):
        y, z = x + 1, x * 10
        summed = y.cumsum(0)
        changed = summed.slice_scatter(x[:1], 0, 0, 1)
        return y.scatter_add(0, i, z), z.cumsum(0), y.sort()[0], changed, summed.cumsum(0)

    inputs = T([1.0, 2, 3]), T([2, 0, 1])
    assert_same(compiled(function, *inputs, dynamic=dynamic)(*inputs), function(*inputs))


X = T([1.0, 2.0])


@each_runner
def test_large_tensors_go_by_shared_memory_and_stay_their_own(runner):
    run = compiled(lambda x, y: (y, x + 1), X, X.bfloat16(), dynamic=True, runner=runner)
    inputs = [(torch.randn(n), torch.randn(2 * n).bfloat16()) for n in (10**5, 10**6, 3, 10**5)]
    results = [run(*pair) for pair in inputs]
    assert_same(results, [(y, x + 1) for x, y in inputs])


def test_the_optimised_jit_keeps_the_programs_own_checks():
    x = torch.randn(300, 7)
    run = wb.emit(lambda x, i: x[i].nonzero(), x, T([0, 1])).compile(optimize=True)
    assert_same(run(x, T([5, -1])), x[T([5, -1])].nonzero())
    with pytest.raises(wb.WorkbenchError, match="out of range"):
        run(x, T([300, 0]))


def test_the_jit_sums_in_order_whatever_the_order_of_its_loops():
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(shape, generator=generator) for shape in [(2, 3, 40), (5, 3, 4)])
    terms = (
        x[:, None, c, 2 * k :][..., :34] * w[:, c, k, None] for c in range(3) for k in range(4)
    )
    convolved = wb.emit(lambda x, w: torch.conv1d(x, w, dilation=2), x, w).compile("jit")
    assert_same(convolved(x, w), sum(terms))
    a, b = w[:, :, 0], x[0]
    product = wb.emit(torch.mm, a, b, dynamic=True).compile("jit")
    assert_same(product(a, b), sum(a[:, k, None] * b[k] for k in range(3)))


def test_a_chain_that_is_too_long_to_fuse_at_once():
    def function(x):
        kept = []
        for step in range(105):
            x = x * 3 + step
            kept += [x] if step in (49, 50) else []
        return x, *kept

    assert_matches_eager(function, torch.arange(6).reshape(2, 3))


def test_a_long_function_gives_the_same_in_parts():
    def function(x, i):
        y = x.scatter_add(0, i, x * 2)
        z = wb.loop(lambda _, v: (True, [v + y], []), [x[i]], count=3)[0][0]
        return y.cumsum(0), z[z > 9], y[1:], x

    def with_a_view(x, y):
        view = (whole := x + 1).reshape(3, 1)
        return whole.slice_scatter(y.sin().cos().exp() * 0, 0, 1, 2), view

    x, i = T([1.0, 2, 3]), T([2, 0, 2])
    try:
        for size in range(24, 2, -3):
            in_worker(f"vars(named('runners.parts')).update(_LONG=0, _PART={size})")
            assert_matches_eager(with_a_view, torch.ones(3), T([1.0]))
            jobs._results.clear()
            executable._recent.cache_clear()
        run = compiled(function, x, i, dynamic=True)
        assert_same(run(x, i), function(x, i))
        with pytest.raises(wb.WorkbenchError, match="out of range"):
            run(x, i + 1)
    finally:
        jobs.stop()


def test_a_failed_check_replaces_only_a_large_worker():
    jobs.stop()
    x = torch.arange(3.0)
    run, first = compiled(lambda x, i: x[i], x, T([0])), worker_process()
    for replaced in (False, True):
        with pytest.raises(InvalidArgument, match="out of range"):
            run(x, T([3]))
        assert (worker_process() != first) == replaced
        assert_same(run(x, T([2])), x[2:])
        in_worker("setattr(named('runners.c_interface'), '_MOST_RESIDENT', 0)")
    jobs.stop()
