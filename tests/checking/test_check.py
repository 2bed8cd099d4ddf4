import math

import onnx
import pytest
import torch
from helpers import NONZERO_MLIR, T, aten, onnx_model

import workbench as wb
from workbench.ops.kthvalue import kthvalue, kthvalue_by_cast
from workbench.ops.loop import onnx_if, onnx_loop, onnx_scan
from workbench.ops.nonzero import nonzero

X = T([[0, 3, 0], [4, 0, 5]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda result: result.flip(0), "not equal"),
        (lambda result: result[:1], "expected int64[3,2]"),  # which would broadcast
        (lambda result: result.int(), "is int32[3,2]"),
    ],
)
def test_the_ops_own_cases_apply_to_a_replacement(fault, message):
    wrong = wb.decomposition(aten.nonzero.default)(lambda x: fault(nonzero(x)))
    report = wb.check(wrong, targets=["linalg"], cases=1, budget=0)
    assert not report.ok and not report
    assert [failure.target for failure in report.failures] == ["prototype"]
    assert message in report.failures[0].detail
    assert report.causes[0].smallest.detail.splitlines()[0] in repr(report)
    given = wb.check(nonzero, targets=["linalg"], cases=1, budget=0)  # and not the registered one
    assert given.ok and given.headline() == "aten.nonzero: ok"


def test_a_fault_that_only_compiled_code_has():
    wb.decomposition(aten.sin.default)(lambda x: x.sin() if type(x) is torch.Tensor else x)
    report = wb.check(lambda x: x.sin(), T([1.0]), targets=["linalg"])
    assert [(o.target, o.status) for o in report.outcomes] == [
        ("prototype", "passed"),
        ("linalg", "failed"),
    ]


def test_a_refusal_is_not_a_pass():
    by_default = wb.check(torch.nonzero, X)
    assert by_default.ok and {o.target for o in by_default.refusals} == {"tosa", "stablehlo"}
    assert {o.target for o in by_default.passed} == {"prototype", "linalg"}
    asked_for = wb.check(
        nonzero, targets=["tosa"], cases=4, budget=0
    )  # one case is empty, and passes
    assert not asked_for.ok and not asked_for.failures


def test_a_missing_lowering_fails_a_target_that_was_asked_for():
    assert wb.check(torch.special.i0e, T([1.0]), targets=["tosa"]).failures


def test_accepting_what_eager_rejects_is_a_failure():
    wb.decomposition(aten.flip.default, cases=lambda draw: [(torch.ones(3), [5])])(
        lambda x, dims: x
    )
    failure = wb.check(aten.flip.default, targets=["linalg"], dynamic=False, budget=0).failures[0]
    assert "gave a result where the reference raises" in failure.detail


def test_reading_out_of_bounds_is_not_a_rejection():
    @wb.decomposition(aten.index.Tensor, cases=lambda draw: [(X, [T([2])])])
    def unchecked(x, indices):
        with wb.upstream():
            return x.index_select(0, indices[0])

    (failure,) = wb.check(unchecked, targets=["linalg"], dynamic=False, budget=0).failures
    assert "out-of-bounds" in failure.detail


def test_cases_that_are_all_rejected_prove_nothing():
    forgot_dim = wb.decomposition(aten.cumsum.default, cases=lambda draw: [(X,)])
    assert not wb.check(forgot_dim(lambda x, dim: x * 0), targets=["linalg"], budget=0).ok


def test_a_size_used_as_a_constant_is_caught():
    @wb.decomposition(aten.flip.default)
    def flip(x, dims):
        return x.index_select(dims[0], 2 - torch.arange(3))

    failure, in_eager_mode = wb.check(flip, X, [1], targets=["linalg"]).failures
    assert in_eager_mode.target == "prototype"  # which the header must count, as the cause says so
    assert failure.how == "dynamic, jit" and "at another size" in failure.detail


def test_a_decomposition_may_refuse_a_case():
    @wb.decomposition(aten.abs.default, cases=lambda draw: [(X,), (-X.float(),)])
    def absolute(x):
        if not x.is_floating_point():
            raise NotImplementedError("no integers")
        return torch.where(x < 0, -x, x)

    report = wb.check(absolute, targets=["linalg"], dynamic=False, budget=0)
    assert report.ok and len(report.refusals) == 2 and "aten.abs: no integers" in repr(report)


def test_either_index_of_a_tie_is_accepted_and_no_other():
    ties = T([5, 5, 1, 5], dtype=torch.int8)
    assert kthvalue_by_cast(ties, 2)[1] != torch.kthvalue(ties, 2).indices
    assert wb.check(lambda x: torch.kthvalue(x, 2), ties, targets=["linalg"]).ok

    @wb.decomposition(aten.kthvalue.default)
    def wrong(x, k, dim=-1, keepdim=False):
        return kthvalue_by_cast(x, k, dim, keepdim)[0], torch.full((), 2)

    assert "does not point" in wb.check(wrong, ties, 2, targets=["linalg"]).failures[-1].detail


def test_onnx_runtime_is_the_reference_for_a_model():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]>'
        "g (int64[2,3] x) => (int64[2,n] y) {y = NonZero(x)}"
    )
    assert wb.check(model, X.numpy(), targets=["linalg"]).ok
    wb.decomposition("onnx.NonZero")(lambda x: torch.nonzero(x).T.flip(0))
    assert wb.check(model, X, targets=["linalg"]).failures


def test_mlir_needs_a_reference():
    with pytest.raises(wb.WorkbenchError, match="reference="):
        wb.check(NONZERO_MLIR, X[0] > 0)
    assert wb.check(NONZERO_MLIR, X[0] > 0, reference=lambda x: x.nonzero().T).ok


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.check(nonzero, cases=0), "1 or more"),
        (lambda: wb.check(nonzero, targets=[]), "unknown target"),
        (lambda: wb.check(nonzero, X, 5), "tuple of the arguments"),
        (lambda: wb.check(nonzero, X, reference=torch.neg), "the op itself"),
        (lambda: wb.check(torch.add, X), "reference rejects"),
        (lambda: wb.check(kthvalue_by_cast, targets=["tosa"]), "not registered for tosa"),
        (lambda: wb.check(wb.decomposition(aten.glu_jvp.default)(lambda *args: 0)), "has no cases"),
    ],
)
def test_a_check_that_would_compare_nothing_is_an_error(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()


def cannot_be_lowered(x):
    return x + 0 * torch.special.i0e(torch.ones_like(x))


ONES = torch.ones(2)


@pytest.mark.parametrize(
    ("op", "function", "inputs"),
    [
        (aten.relu_.default, lambda x: cannot_be_lowered(x).relu(), [ONES]),
        (aten.add.Tensor, lambda x, y, alpha=1: cannot_be_lowered(x) + y, [ONES, 2]),
        (aten.mul.Tensor, lambda x, y: cannot_be_lowered(x) * y, [ONES, 2]),
        (aten.abs.out, lambda x, *, out: cannot_be_lowered(x).abs(), [ONES, ONES]),
        (
            aten.empty_strided.default,
            lambda size, stride, **_: torch.special.i0e(torch.ones(0)),
            [[0], [1]],
        ),
        (
            "onnx.Neg",
            lambda x: NotImplemented,
            [onnx_model("g (float[2] x) => (float[2] y) {y = Neg(x)}"), ONES],
        ),
    ],
)
def test_a_decomposition_that_never_ran_is_not_ok(op, function, inputs):
    report = wb.check(wb.decomposition(op)(function), *inputs, targets=["linalg"], dynamic=False)
    assert not report.ok and "was not applied" in repr(report)
    assert not [outcome for outcome in report.passed if outcome.target == "linalg"]


def test_a_subnormal_excuses_only_what_it_explains():
    x, options = T([1e-40, 1.0]), {"targets": ["linalg"], "runner": "iree", "repairs": False}
    large = T([16777217], dtype=torch.int32)
    (failure,) = wb.check(lambda x, i: (x * 2, -i), x, large, **options).failures
    assert "of result 1" in failure.detail
    assert wb.check(lambda x, i: (x > 0, -i), x, large, **options).failures
    report = wb.check(lambda x, i: (x > 0, i + 1), x, large, **options)
    assert not report.ok and not report.failures and "subnormal" in report.refusals[0].detail


def test_a_subnormal_that_is_picked_for_a_zero_is_no_failure():
    x = T([[2e-40, 1e-40, -1e-40, 0.0, -0.0, 1.0, math.nan]])
    report = wb.check(aten.kthvalue.default, x, 4, targets=["tosa"], runner="iree")
    assert not report.failures and "subnormal" in report.refusals[0].detail


def test_a_function_that_a_variant_would_hide_is_compiled():
    @wb.decomposition(aten.abs.default)
    def general(x):
        return cannot_be_lowered(x).abs_() if type(x) is torch.Tensor else torch.special.i0e(x)

    wb.decomposition(aten.abs.default, targets=["linalg"])(lambda x: x * x.sign())
    assert wb.check(aten.abs.default, ONES, targets=["linalg"]).ok
    assert not wb.check(general, ONES, targets=["linalg"]).ok
    report = wb.check(general, ONES)  # which the other two targets refuse
    assert not report.ok and not report.failures and "on linalg the variant" in repr(report)
    assert wb.check(kthvalue, ONES, 1, targets=["linalg"], dynamic=False).ok


def test_empty_results_alone_prove_nothing():
    @wb.decomposition(aten.abs.default, cases=[(ONES[:0],), (ONES,)])
    def only_empty(x):
        return NotImplemented if x.numel() else x.clone()

    report = wb.check(only_empty, cases=2, budget=0, dynamic=False, jobs=0)
    assert report.passed and not report.failures and not report.ok


@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        ("onnx.Loop", lambda count, *rest, body: onnx_loop(count - 1, *rest, body=body)),
        ("onnx.If", lambda condition, **branches: onnx_if(~condition, **branches)),
        ("onnx.Scan", lambda *a, scan_input_directions, **k: onnx_scan(*a, **k)),
    ],
)
def test_control_flow_has_an_eager_layer(op, wrong):
    options = {"targets": ["linalg"], "cases": 1, "budget": 0, "jobs": 0}
    assert wb.check(op, **options).layers()["prototype"] == {"right": 1}
    cause = wb.check(wb.decomposition(op)(wrong), **options).causes[0]
    assert (cause.smallest.layer, cause.smallest.verdict) == ("prototype", "wrong")


def test_an_old_scan_is_checked_only_when_compiled():
    model = onnx_model(
        """g (float[1, 2] a, float[1, 3, 2] x) => (float[1, 2] y) {
          y = Scan("", a, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] n)
                                                      => (float[2] t) { t = Add(s, n) }> }""",
        opset=8,
    )
    report = wb.check("onnx.Scan", model, torch.ones(1, 2), torch.ones(1, 3, 2), targets=["linalg"])
    assert report.ok and [outcome.target for outcome in report.refusals] == ["prototype"]


def test_a_node_in_a_branch_that_is_not_taken_proves_nothing():
    model = onnx_model("""g (bool c, float[2] x) => (float[2] y) {
      y = If(c) <then_branch = a () => (n) { n = Neg(x) }, else_branch = b () => (m) { m = Abs(x) }>
    }""")
    wrong = wb.decomposition("onnx.Neg")(lambda x: x * 5)
    report = wb.check(wrong, model, T(False), ONES, targets=["linalg"])
    assert not report.ok and "never reaches onnx.Neg" in repr(report)
    assert wb.check(wrong, model, T(True), ONES, targets=["linalg"]).failures


def test_a_wrong_prototype_shows_its_values_and_blames_no_line():
    @wb.decomposition(aten.cummax.default)
    def cummax(x, dim):
        first = x.abs()
        values, indices = torch.cummin(-first, dim)
        return -values, indices

    report = wb.check(cummax, T([3.0, -7, 5]), 0, targets=["linalg"], dynamic=False)
    cause = report.causes[0]
    assert "first = float32[1] [1.0]" in str(cause) and "return" not in str(cause)
    assert "first = x.abs()" in cause.origin.describe() and "<img" in report._repr_html_()


def test_a_failure_on_further_values_has_its_own_row():
    wrong = wb.decomposition(aten.abs.default, cases=[(ONES,)])(lambda x: x + 0)
    rows = wb.check(wrong, ONES, targets=["linalg"], budget=1, jobs=0)._repr_html_().split("<tr>")
    assert all("✗" not in row for row in rows if 'title="float32[2] [1.0, 1.0]"' in row)


def test_models_that_differ_only_in_an_attribute_get_their_own_programs():
    assert wb.check(
        "onnx.DepthToSpace", targets=["linalg"], dynamic=False, cases=2, budget=0, jobs=0
    ).ok
