"""wb.loop and wb.branch, and torch's own control flow through them."""

import pytest
import torch
from helpers import T, assert_matches_eager, assert_same, aten, compiled, each_runner

import workbench as wb
from workbench.errors import Refusal, TimedOut

X = T([1.0, 2.0])


def doubling(x, count):
    def body(iteration, v):
        return (v + v).sum() < 20, [v + v], [v, iteration]

    return wb.loop(body, [x], count=count, condition=x.sum() < 20)


def test_in_eager_mode_a_loop_is_plain_python():
    seen = []
    wb.loop(lambda iteration, v: (seen.append(int(iteration)) or True, [v], []), [X], count=3)
    assert seen == [0, 1, 2]
    assert_same(doubling(X, 9), ((T([8.0, 16]),), (T([[1.0, 2], [2, 4], [4, 8]]), T([0, 1, 2]))))
    assert [list(y.shape) for y in doubling(X, 0)[1]] == [[0, 2], [0]]


@each_runner
@pytest.mark.parametrize("dynamic", [False, True])
def test_one_program_for_every_count(runner, dynamic):
    run = compiled(doubling, X, T(1), dynamic=dynamic, runner=runner)
    for x in [X, X / 1024, X * 100, *([torch.ones(5)] if dynamic else [])]:
        for count in map(T, [-1, 0, 1, 2, 5, 2**63 - 1]):
            assert_same(run(x, count), doubling(x, count))


@each_runner
def test_nested_loops_whose_values_grow(runner):
    def function(x):
        def outer(i, v):
            _, (rows,) = wb.loop(lambda j, u: (u.sum() < 100, [u * 2], [u]), [v], count=i + 1)
            return True, [torch.cat([rows[-1], v])], [rows.sum()]

        return wb.loop(outer, [x], count=3)

    assert_matches_eager(function, X, runner=runner)


def test_it_is_a_region_and_never_unrolled():
    def count_to(n):
        return wb.emit(lambda x: wb.loop(lambda i, v: (True, [v + i], [v]), [x], count=n), X)

    program = count_to(1000)
    assert "torch.prim.Loop.condition" in program.stages["torch"] and "scf.for" in program.mlir
    assert len(program.mlir.splitlines()) == len(count_to(3).mlir.splitlines())
    assert "tensor<1000x2xf32>" in program.mlir


def test_branches_of_different_sizes():
    def function(x):
        return wb.branch(x.sum() > 0, lambda: {"y": x}, lambda: {"y": x.repeat(2)})

    run = compiled(function, X, dynamic=True)
    for x in (X, -X, torch.ones(0)):
        assert_same(run(x), function(x))


def test_a_known_condition_is_folded():
    program = wb.emit(lambda x: wb.branch(x.dim() == 2, lambda: x[0, 0], lambda: x + 1), X)
    assert "prim.If" not in program.stages["imported"]


def test_a_size_first_read_in_a_region_is_usable_after_it():
    def function(x):
        y = wb.branch(x.sum() > 0, lambda: x * x.shape[0], lambda: x + x.shape[0])
        return y - x.shape[0]

    assert_matches_eager(function, X, dynamic=True)


def test_a_carried_value_may_be_written_in_place():
    def function(x):
        return wb.loop(lambda i, v: (True, [v.add_(v)], [v]), [x], count=3), x

    assert_matches_eager(function, X)


@pytest.mark.parametrize("exported", [False, True])
def test_torch_cond_and_while_loop(exported):
    class Model(torch.nn.Module):
        def forward(self, x, step):
            (v,) = torch.while_loop(lambda v: v.sum() < 50, lambda v: (v + step,), (x,))
            return torch.cond(v[0] > v[1], lambda v: v - step, lambda v: v * 2, (v,))

    source = torch.export.export(Model(), (X, X + 2)) if exported else Model()
    run = compiled(source, X, X + 2)
    assert_same(run(X, T([20.0, 1])), T([41.0, 4]))
    assert_same(run(T([1.0, 70]), X), T([2.0, 140]))
    assert exported or wb.check(source, X, X + 2, targets=["linalg"]).ok


def test_while_loop_may_carry_an_integer():
    def function(x):
        return torch.while_loop(lambda i, v: i < x.shape[0], lambda i, v: (i + 1, v + i), (0, x))[1]

    assert_same(compiled(function, X, dynamic=True)(torch.zeros(4)), torch.full([4], 6.0))


def test_a_decomposition_may_loop():
    @wb.decomposition(aten.cumsum.default)
    def cumsum(x, dim, *, dtype=None):
        def body(i, total):
            return True, [total + x[i]], [total + x[i]]

        return wb.loop(body, [x.new_zeros(())], count=x.shape[0])[1][0]

    assert wb.check(cumsum, T([1.0, 2, 3]), 0, targets=["linalg"]).ok


def leaks(x):
    inside = []
    wb.branch(x[0] > 0, lambda: inside.append(x + 1) or x, lambda: x)
    return inside[0]


def writes_outside(x):
    counter = x + 1
    return wb.loop(lambda i, v: (True, [v * counter.add_(1)], []), [x], count=3)


def nested(x, depth=25):
    return wb.branch(x[0] > 0, lambda: nested(x, depth - 1) if depth else x, lambda: x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (leaks, "used outside it"),
        (writes_outside, "writes in place to a tensor from outside"),
        (nested, "more than 24 deep"),
        (lambda x: wb.branch(x[0] > 0, lambda: x, lambda: x[None]), "rank and dtype may not"),
        (lambda x: wb.branch(x > 0, lambda: x, lambda: x), "one element"),
        (lambda x: wb.loop(lambda i, v: (True, [v.int()], []), [x]), "rank and dtype may not"),
        (lambda x: wb.loop(lambda i, v: v, [x]), "must return"),
        (lambda x: wb.loop(lambda i, v: v, x), "list or tuple"),
        (lambda x: wb.loop(lambda i: (True, [], [x]), count=2.5), "must be an integer"),
    ],
)
def test_misuse_names_its_cause_and_line(function, message):
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        wb.emit(function, X)
    assert "test_control_flow.py" in str(caught.value)


def test_outputs_that_change_shape_are_an_error():
    def function(x):
        return wb.loop(lambda i, v: (True, [v.repeat(2)], [v]), [x], count=2)

    for attempt in (function, compiled(function, X)):
        with pytest.raises(wb.WorkbenchError, match="changes its shape"):
            attempt(X)


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
def test_a_static_target_refuses_outputs_that_it_cannot_count(target):
    with pytest.raises(Refusal, match=f"on {target} a loop or a branch needs static shapes"):
        wb.emit(doubling, X, T(3), target=target)


def test_a_loop_that_never_ends_is_stopped():
    program = wb.emit(lambda x: wb.loop(lambda i, v: (v.sum() != 0, [v + v], []), [x]), X)
    run = program.compile(timeout=3)
    with pytest.raises(TimedOut, match="timeout="):
        run(X)
    assert_same(run(X * 0), X * 0)


LOOP = """
func.func @f(%count: !torch.int, %first: !torch.bool) -> !torch.int {
  %true = torch.constant.bool true
  %one = torch.constant.int 1
  %0 = torch.prim.Loop %count, %FIRST, init(%one) {
  ^bb0(%i: !torch.int, %v: !torch.int):
    %next = torch.aten.add.int %v, %one : !torch.int, !torch.int -> !torch.int
    %limit = torch.constant.int 6
    %below = torch.aten.lt.int %next, %limit : !torch.int, !torch.int -> !torch.bool
    torch.prim.Loop.condition %below, iter(%next : !torch.int)
  } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
  return %0 : !torch.int
}
"""


@pytest.mark.parametrize(("first", "count", "right"), [("true", 9, 6), ("first", 2, 3)])
def test_upstream_still_ignores_the_condition_or_the_count(first, count, right):
    text = LOOP.replace("FIRST", first)
    assert compiled(text)(count, True) == right
    assert compiled(text, decompose=False)(count, True) != right


@each_runner
def test_a_scatter_in_one_iteration_is_not_seen_by_the_next(runner):
    def function(x):
        y = x + 1

        def body(i, a, b):
            z = torch.zeros(2)
            z[i] = 7
            return True, [a.slice_scatter(b[:1] * 2, 0, 1, 2), a], [y.scatter(0, i[None], z)]

        return wb.loop(body, [y, y], count=2)

    assert_matches_eager(function, X, runner=runner)
