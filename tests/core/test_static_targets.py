"""Loops and branches on TOSA and StableHLO."""

import pytest
import torch
from helpers import T, assert_matches_eager, assert_same, compiled, onnx_model

import workbench as wb

X, W = torch.arange(6.0).reshape(2, 3) / 4, torch.eye(3).flip(0) / 2


def counted(x, w):
    return wb.loop(lambda iteration, v: (True, [v @ w + iteration], [v * 2]), [x], count=4)


def while_small(x, w):
    return wb.loop(lambda _, v: ((v * 2).sum() < 99, [v * 2], []), [x], condition=x.sum() > 0)


def either(x, w):
    return wb.branch(x.sum() > 0, lambda: x @ w, lambda: x)


def nested(x, w):
    def iteration(i, v):
        def inner():
            return wb.loop(lambda j, u: (True, [u + j], []), [v], count=i)[0][0]

        return True, [wb.branch(i % 2 == 0, inner, lambda: v @ w)], [i]

    return wb.loop(iteration, [x], count=5)


each_static_target = pytest.mark.parametrize("target", ["tosa", "stablehlo"])


@each_static_target
@pytest.mark.parametrize("runner", ["jit", pytest.param("iree", marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", [counted, while_small, either, nested])
def test_it_matches_eager_torch(function, target, runner):
    for x in (X, -X):
        assert_matches_eager(function, x, W, target=target, runner=runner)


@each_static_target
def test_a_row_written_at_a_negative_place_counts_from_the_end(target):
    text = """!whole = !torch.vtensor<[3],f32>
    func.func @f(%x: !whole, %row: !torch.vtensor<[1],f32>) -> !whole {
      %0 = torch.constant.int 0
      %1 = torch.constant.int 1
      %2 = torch.constant.int 2
      %3 = torch.constant.int 3
      %true = torch.constant.bool true
      %y = torch.prim.Loop %2, %true, init(%x) {
      ^bb0(%iteration: !torch.int, %v: !whole):
        %start = torch.aten.sub.int %iteration, %3 : !torch.int, !torch.int -> !torch.int
        %end = torch.aten.add.int %start, %1 : !torch.int, !torch.int -> !torch.int
        %w = torch.aten.slice_scatter %v, %row, %0, %start, %end, %1 : !whole,
          !torch.vtensor<[1],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !whole
        torch.prim.Loop.condition %true, iter(%w : !whole)
      } : (!torch.int, !torch.bool, !whole) -> !whole
      return %y : !whole
    }"""
    assert_same(compiled(text, target=target)(torch.zeros(3), T([7.0])), T([7.0, 7, 0]))


def test_the_targets_own_ops_are_used():
    tosa, stablehlo = (wb.emit(nested, X, W, target=target) for target in ("tosa", "stablehlo"))
    assert "tosa.while_loop" in tosa.mlir and "tosa.cond_if" in tosa.mlir
    assert "stablehlo.while" in stablehlo.mlir and "stablehlo.if" in stablehlo.mlir
    assert "controlflow" in tosa.tosa.extensions


@each_static_target
def test_an_onnx_loop_with_a_count_and_a_condition(target):
    model = onnx_model("""g (int64 count, bool go, float[2, 3] x) => (y) <float most = {20}> {
      y = Loop(count, go, x) <body = iteration (int64 i, bool going, v) => (again, w) {
        w = Add(v, x)
        total = ReduceSum<keepdims = 0>(w)
        again = Less(total, most)
      }>
    }""")
    run = compiled(model, target=target)
    results = [run(T(count), T(go), X) for count, go in [(2, True), (99, True), (2, False)]]
    assert_same(results, [X * 3, X * 6, X])


def test_shrinking_a_failure_survives_an_input_on_which_the_loop_never_ends():
    def doubling(x):
        return wb.loop(lambda _, v: (v.sum() < 9, [v * 2], []), [x])[0][0]

    report = wb.check(lambda x: x, T([5.0]), reference=doubling, targets=["linalg"])
    assert report.failures


def test_what_tosa_needs_is_true_of_arguments_that_no_op_reads():
    assert wb.emit(torch.clone, torch.ones([1] * 7), target="tosa").tosa.level == "none"
    for dtype, words in [(torch.float64, "no float64"), (torch.complex64, "no complex")]:
        with pytest.raises(wb.WorkbenchError, match=words):
            wb.emit(torch.clone, torch.ones(2, dtype=dtype), target="tosa")


def test_a_shift_of_uint8_on_stablehlo():
    def shift(x):
        y = x >> 1
        return y.slice_scatter(y[:-1], 0, 1)

    x = torch.arange(50, dtype=torch.uint8).reshape(5, 5, 2)
    assert torch.equal(wb.emit(shift, x, target="stablehlo", timeout=10).compile()(x), shift(x))
