"""Where the references disagree, a case is unspecified. Where they agree, it still counts."""

import json
import math

import torch
from helpers import T, aten, onnx_model

import workbench as wb
from workbench.checking.oracle import disputes

QUICK = {"targets": ["linalg"], "dynamic": False, "jobs": 0}
# ONNX Runtime passes over a NaN that follows a number, and onnx.reference gives NaN.
MAXIMUM = onnx_model("g (float[2, 2] x) => (y) { y = ReduceMax<axes = [1], keepdims = 0>(x) }")
WITH_A_NAN = T([[1.0, math.nan], [2, 3]])


def maximum_checked(function):
    wb.decomposition("onnx.ReduceMax")(function)
    return wb.check(function, MAXIMUM, WITH_A_NAN, **QUICK)


def test_the_other_references_result_is_unspecified_and_no_pass():
    report = maximum_checked(lambda x, **_: x.amax(1))
    assert {outcome.verdict for outcome in report.outcomes} == {"unspecified"}
    assert not (report.ok or report.passed or report.failures or report.refusals)
    assert "in 1 case(s) the result is unspecified: ONNX Runtime and onnx.reference" in repr(report)


def test_an_element_on_which_they_agree_is_still_judged():
    report = maximum_checked(lambda x, **_: x.amax(1) + 1)
    assert {outcome.verdict for outcome in report.outcomes} == {"wrong"}


def test_a_number_that_neither_gives_is_wrong():
    report = maximum_checked(lambda x, **_: x.amax(1).nan_to_num(7))
    assert {outcome.verdict for outcome in report.outcomes} == {"wrong"}


def test_a_nan_that_is_an_infinity_in_float64_is_unspecified():
    def verdicts(function, x):
        report = wb.check(function, T([x]), reference=lambda x: x * x * x - x * x, **QUICK)
        return {outcome.verdict for outcome in report.outcomes}

    assert verdicts(lambda x: x * x * (x - 1), 1e30) == {"unspecified"}
    assert verdicts(lambda x: x, 1e30) == {"wrong"}
    assert verdicts(lambda x: x * x * (x - 1), math.inf) == {"wrong"}  # NaN in float64 too


def test_a_nan_that_only_the_vectorised_kernel_gives_is_unspecified():
    x, by = torch.full((64,), 1e308, dtype=torch.float64), T(1e-10, dtype=torch.float64)

    def verdicts(function):
        return {
            o.verdict for o in wb.check(function, x, by, reference=torch.fmod, **QUICK).outcomes
        }

    assert verdicts(lambda x, by: x % by) - {"right"} == {"unspecified"}
    assert verdicts(lambda x, by: x % by + 1) - {"right"} == {"wrong"}


def test_a_recurrent_layer_may_keep_a_nan_and_miss_by_the_error_of_a_gate():
    def is_open(got, x, op="onnx.LSTM"):
        [merged] = disputes.by_any_formula(op, (T([x]),), [T([got])], [T([1e-9])])
        return merged != T([1e-9])

    assert is_open(math.nan, math.nan) and is_open(2e-9, 1.0)
    assert not (is_open(math.nan, 1.0) or is_open(1e-6, math.nan))
    assert not (is_open(2e-9, 1.0, "onnx.Det") or is_open(math.nan, math.nan, "onnx.Det"))


def test_the_report_counts_what_an_assumption_left_out():
    cases = [(T([1.0]),), (T([-1.0]),), (T([-2.0]),)]

    @wb.decomposition(aten.abs.default, cases=cases, assume=lambda x: bool((x > 0).all()))
    def unchanged(x):
        return torch.clone(x)

    report = wb.check(unchanged, cases=3, budget=0, **QUICK)
    assert report.left_out == json.loads(report.to_json())["left_out"] == 2
    assert "the op's `assume` left out 2 case(s)" in repr(report)


def test_an_infinity_for_a_nan_is_unspecified_only_where_the_formula_decides():
    def verdicts(op, function):
        report = wb.check(wb.decomposition(op)(function), T([math.inf, -math.inf]), **QUICK)
        return {outcome.verdict for outcome in report.outcomes}

    assert verdicts(aten.var.correction, lambda x, *_, **__: x.abs().sum()) == {"unspecified"}
    assert verdicts(aten.sum.default, lambda x, **_: x.abs().amax()) == {"wrong"}


def test_a_normalization_is_unspecified_only_where_the_references_square_overflows():
    @wb.decomposition(aten.native_layer_norm.default)
    def zeros(x, *_):
        return torch.zeros_like(x), x.mean(0, keepdim=True), x.new_zeros(1)

    def verdicts(*values):
        x = torch.tensor(values, dtype=torch.float64)
        return {o.verdict for o in wb.check(zeros, x, [len(x)], None, None, 1e-5, **QUICK).outcomes}

    assert verdicts(4e246, 4e246) == {"unspecified"}
    assert verdicts(1.0, math.nan) == verdicts(1.0, 3.0) == {"wrong"}


def test_dtypes_that_eager_torch_takes_only_while_a_tensor_is_empty():
    def verdicts(x):
        report = wb.check(strict, x, 0, False, targets=["linalg"], dynamic=False)
        return {outcome.verdict for outcome in report.outcomes}

    @wb.decomposition(torch.ops.aten._softmax.default)
    def strict(x, dim, half_to_float):
        torch._check(x.dtype == torch.float64, lambda: f"it takes float64, not {x.dtype}")
        return x.exp() / x.exp().sum(dim, keepdim=True)

    assert verdicts(torch.ones(0, dtype=torch.int64)) == {"unspecified"}
    assert verdicts(torch.ones(0)) == {"crashed"}
