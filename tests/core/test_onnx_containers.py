"""Sequences, optionals, branches of unlike ranks, and Scan with a batch."""

import pytest
import torch
from helpers import T, assert_same, compiled, each_runner, onnx_model

import workbench as wb
from workbench.errors import Refusal

X, YES, NO = torch.arange(6.0).reshape(2, 3), T(True), T(False)

APPENDING = """g (int64 count, float[%s] x) => (y) {
  none = SequenceEmpty()
  last, list = Loop(count, "", x, none) <body = iteration (i, going, v, old) => (going, w, new) {
    w = %s
    new = SequenceInsert(old, w)
  }>
  y = ConcatFromSequence<%s>(list)
}"""
RANKS = """g (bool c, float[2, 3] x) => (y) <int64[1] flat = {-1}, int64[1] first = {0}> {
  t = If(c) <then_branch = a () => (u) { u = Reshape(x, flat) },
             else_branch = b () => (v) { v = Neg(x) }>
  %s
}"""


def test_a_list_that_is_stacked_is_a_scan_output():
    program = wb.emit(onnx_model(APPENDING % ("m, 3", "Add(v, v)", "axis = 1, new_axis = 1")))
    assert "workbench.Join" not in program.stages["imported"]
    assert_same(program.compile()(T(3), X), torch.stack([X * 2, X * 4, X * 8], 1))


@each_runner
def test_a_list_whose_elements_grow(runner):
    model = onnx_model(APPENDING % ("2, 3", "Concat<axis = 1>(v, x)", "axis = -1"))
    run = compiled(model, runner=runner)
    assert_same(run(T(2), X), X.repeat(1, 5))
    with pytest.raises(wb.WorkbenchError, match="the sequence is empty"):
        run(T(0), X)


def test_lists_and_none_as_inputs_and_results():
    model = onnx_model("""g (seq(float[n]) s, optional(float[2]) maybe, int64 i) => (t, x, same) {
      has = OptionalHasElement(maybe)
      t = If(has) <then_branch = a () => (u) { e = OptionalGetElement(maybe)
                                                u = SequenceInsert(s, e, i) },
                   else_branch = b () => (v) { v = SequenceErase(s, i) }>
      x = SequenceAt(s, i)
      same = Identity(maybe)
    }""")
    run, a, b, c = compiled(model), T([1.0]), T([2.0, 3, 4]), T([5.0, 6])
    assert_same(run([a, b], c, T(-1)), ([a, c, b], b, c))
    fewer, first, nothing = run([a, b], None, T(0))
    assert_same([fewer, first], [[b], a])
    assert nothing is None
    assert wb.check(model, [a, b], None, T(1), targets=["linalg"]).ok
    with pytest.raises(wb.WorkbenchError, match="outside the sequence"):
        run([a], None, T(1))
    with pytest.raises(wb.WorkbenchError, match="input 0 must be a list of float32"):
        run([a.double()], None, T(0))


def test_a_check_makes_up_lists_and_optionals():
    model = onnx_model("""g (seq(float[n]) s, optional(int64[2]) maybe) => (t, has) {
      t = SequenceMap(s) <body = f (float[n] x) => (float[n] y) { y = Neg(x) }>
      has = OptionalHasElement(maybe)
    }""")
    report = wb.check(model, targets=["linalg"], cases=6)
    assert report.ok and {outcome.inputs[1] is None for outcome in report.passed} == {True, False}


def test_a_check_sees_a_tensor_that_is_in_the_wrong_list():
    model = onnx_model("""g (float[2, n] x, int64 k) => (s, t) {
      s = SplitToSequence<axis = 1>(x, k)
      t = SequenceErase(s)
    }""")
    wb.decomposition("workbench.Erase")(lambda table, position: table[:0])
    (failure, *_) = wb.check(model, X, T(2), targets=["linalg"]).failures
    assert "a list of 0" in failure.detail


def test_a_list_of_a_known_length_needs_no_size_from_data():
    model = onnx_model("""g (float[2, 3] x) => (y) <int64 two = {2}, int64 last = {-1}> {
      s = SplitToSequence<axis = 1>(x, two)
      y = SequenceAt(s, last)
    }""")
    assert_same(compiled(model, target="tosa")(X), X[:, 2:])


def test_branches_may_differ_in_rank_until_a_node_makes_it_known():
    run = compiled(onnx_model(RANKS % "k = Abs(x) r = Relu(t) s = Reshape(r, flat) y = Neg(s)"))
    assert_same([run(YES, X - 2), run(NO, X - 2)], [-(v.relu().flatten()) for v in (X - 2, 2 - X)])


def test_a_branch_whose_rank_the_next_node_rejects_is_an_error_in_the_run():
    run = compiled(onnx_model(RANKS % "y = Gemm<transB = 1>(t, x)"))
    assert_same(run(NO, X), -X @ X.T)
    with pytest.raises(wb.WorkbenchError, match="after the then branch"):
        run(YES, X)


def test_a_result_must_have_one_rank():
    with pytest.raises(Refusal, match="rank and dtype"):
        wb.emit(onnx_model(RANKS % "y = Relu(t)"))


def test_a_scan_of_opset_8_has_a_batch_and_lengths():
    model = onnx_model(
        """g (int64[2] lengths, float[2, 1] zero, float[2, 3, 1] x) => (total, totals) {
          total, totals = Scan(lengths, zero, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[1] sum, float[1] item) => (float[1] next, float[1, 1] out) {
              next = Add(sum, item)
              out = Unsqueeze<axes = [0]>(next)
            }>
        }""",
        opset=8,
    )
    total, totals = compiled(model)(T([3, 2]), torch.zeros(2, 1), X[..., None])
    assert_same([total, totals], [T([[3.0], [7]]), T([[2.0, 3, 3], [4, 7, 0]]).reshape(2, 3, 1, 1)])


def test_a_node_that_moves_into_a_branch_does_not_see_its_names():
    text = (
        RANKS % "k = Constant<value_float = 100.0>() w = Add(t, k) y = ReduceSum<keepdims = 0>(w)"
    )
    run = compiled(onnx_model(text.replace("{ v = Neg(x) }", "{ k = Neg(x) v = Abs(k) }")))
    assert_same(run(NO, X), T(615.0))
    assert_same(compiled(onnx_model(RANKS % "y = Neg(x)"))(YES, X + 1), -X - 1)


def test_unbind_as_torch_exports_it():
    model = onnx_model("""g (float[n, 3] x) => (y) <int64 one = {1}> {
      rows = SplitToSequence<keepdims = 0>(x, one)
      y = SequenceAt(rows, one)
    }""")
    assert_same(compiled(model)(X), X[1])


def test_a_carried_optional_that_starts_empty():
    model = onnx_model("""g (int64 count, float[2, 3] x) => (y) {
      nothing = Optional<type = float[2, 3]>()
      y = Loop(count, "", nothing) <body = iteration (i, going, old) => (going, new) {
        has = OptionalHasElement(old)
        new = If(has) <then_branch = a () => (u) { e = OptionalGetElement(old) u = Add(e, x) },
                       else_branch = b () => (v) { v = Identity(x) }>
      }>
    }""")
    run = compiled(model)
    assert_same(run(T(3), X), X * 3)
    assert run(T(0), X) is None
