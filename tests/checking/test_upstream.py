"""Checking stock torch-mlir's own lowerings and older builds', and writing tests from a report."""

import subprocess
import sys
import types

import pytest
import torch
from helpers import T, assert_same, aten, onnx_model

import workbench as wb
from workbench.checking.oracle import under_test
from workbench.checking.oracle.oracle import Oracle
from workbench.cli import main
from workbench.support.common.records import STOCK

LINALG = {"targets": ["linalg"]}


def test_an_op_without_a_decomposition_is_checked_as_emit_lowers_it():
    inputs = T([float("nan")]), 1.0
    report = wb.check(aten.clamp_max.default, *inputs, **LINALG)
    assert report.ok and report.upstream_faults
    report = wb.check(aten.clamp_max.default, budget=4, decompose=False, **LINALG)
    assert any(cause.smallest.verdict == "wrong" for cause in report.causes)
    assert {outcome.how.rpartition(", ")[2] for outcome in report.outcomes} == {"upstream"}


def test_an_onnx_op_without_a_decomposition():
    model = onnx_model("g (int32[1] x) => (int32[1] y) { y = Neg(x) }")
    one = T([1], dtype=torch.int32)
    assert wb.check("onnx.Neg", model, one, **LINALG).ok
    assert wb.check("onnx.Neg", model, one + 2**24, **LINALG).ok
    report = wb.check("onnx.Neg", model, one + 2**24, decompose=False, **LINALG)
    assert {failure.verdict for failure in report.failures} == {"wrong"}


def test_decompose_false_leaves_out_decompositions_and_workarounds():
    assert wb.check(aten.nonzero.default, T(3), **LINALG).ok
    assert not wb.check(aten.nonzero.default, T(3), decompose=False, **LINALG).ok
    large = T([2**24 + 1], dtype=torch.int32)
    assert wb.check(aten.neg.default, large, **LINALG).ok
    for subject in (aten.neg.default, aten.neg, "aten.neg", torch.neg):
        assert not wb.check(subject, large, decompose=False, **LINALG).ok


def test_the_inputs_choose_an_overload():
    assert wb.check(aten.add, T([1.0]), T([2.0]), decompose=False, **LINALG).ok


def test_the_command(tmp_path, capsys):
    words = [
        "check",
        "aten.nonzero",
        "--no-decompose",
        "--cases=2",
        "--budget=0",
        "--target",
        "linalg",
    ]
    assert main([*words, "--e2e", str(tmp_path / "tests.py")]) == 1
    assert "static, jit, upstream" in capsys.readouterr().out
    assert "@register_test_case" in (tmp_path / "tests.py").read_text()
    assert main([*words, "--e2e", str(tmp_path / "tests.py")]) == 2
    assert main(["check", "onnx.Neg", "--e2e", str(tmp_path / "other.py")]) == 2


def ran_as_their_suite_does(text, monkeypatch):
    """Each test's name, the annotations of its module, its inputs and its results."""
    tests, parts = {}, types.ModuleType("suite")
    parts.TestUtils, parts.export = None, lambda forward: forward
    parts.annotate_args = lambda given: lambda forward: setattr(forward, "given", given) or forward
    parts.register_test_case = lambda module_factory: lambda f: tests.update({f: module_factory})
    for name in ("", ".framework", ".registry", ".annotations"):
        monkeypatch.setitem(sys.modules, f"torch_mlir_e2e_test{name}", parts)
    exec(text, {})
    for test, factory in tests.items():
        calls, module = [], factory()
        test(types.SimpleNamespace(forward=lambda *inputs, calls=calls: calls.append(inputs)), None)
        yield test.__name__, module.forward.given, calls[0], module(*calls[0])


@pytest.mark.parametrize(
    "op", [aten.index.Tensor, aten.nonzero_static.default, aten.kthvalue.default]
)
def test_end_to_end_tests(op, monkeypatch):
    report = wb.check(op, cases=3, budget=0, **LINALG)
    tests = list(ran_as_their_suite_does(report.e2e_tests(), monkeypatch))
    assert tests and len({name for name, *_ in tests}) == len(tests)
    for name, (none, *annotations), inputs, _ in tests:
        assert none is None and name.startswith("Aten") and name.endswith("Module_basic")
        for (shape, dtype, _), x in zip(annotations, inputs, strict=True):
            assert dtype == x.dtype
            assert all(size in (-1, given) for size, given in zip(shape, x.shape, strict=True))


def test_an_end_to_end_test_holds_the_smallest_failure(monkeypatch):
    inputs = T([1.0, torch.nan]), [-1, 1], -torch.inf
    report = wb.check(
        aten.constant_pad_nd.default, *inputs, decompose=False, dynamic=False, **LINALG
    )
    ((_, _, _, result),) = ran_as_their_suite_does(report.e2e_tests(), monkeypatch)
    assert_same(result, aten.constant_pad_nd(*report.causes[0].smallest.inputs))


@pytest.fixture(scope="session")
def old_opt(tmp_path_factory):
    """IREE's releases hold torch-mlir as it was then."""
    root = tmp_path_factory.mktemp("iree")

    def installed(version):
        if not (root / version).exists():
            pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", root / version]
            subprocess.run([*pip, f"iree-base-compiler=={version}"], check=True)
        return root / version / "iree/compiler/_mlir_libs/iree-opt"

    return installed


DECOMPOSING = "--pass-pipeline=builtin.module(func.func(torch-decompose-complex-ops,canonicalize))"


@pytest.mark.slow
def test_the_first_nonzero_fails_on_a_question_mark(old_opt):
    report = wb.check(aten.nonzero.default, opt=[old_opt("3.5.0"), DECOMPOSING])
    assert not report.ok and report.layers()["prototype"].keys() == {"right"}
    dynamic = [c.smallest for c in report.causes if c.smallest.config.dynamic]
    (x,) = next(failure.inputs for failure in dynamic if 0 < failure.inputs[0].numel() <= 4)
    options = {"opt": [old_opt("3.5.0"), DECOMPOSING], "dynamic": False, **LINALG}
    assert wb.check(aten.nonzero.default, x, **options).ok
    assert "DecomposeAtenNonzeroOp::matchAndRewrite" in str(report)  # its crash at rank 0


@pytest.mark.slow
def test_a_correct_pattern_of_that_build_passes(old_opt):
    wb.check(aten.hardswish.default, opt=[old_opt("3.5.0"), DECOMPOSING]).assert_ok()


def named(part):
    return lambda f: part in f.inputs[0].graph.name


def rounds_an_integer(failure):
    """The old pattern took each integer operand, and an integer result, through float32."""
    return failure.results and not all(x.is_floating_point() for x in failure.inputs[1:])


# By the pull request of torch-mlir that fixed it: the op, a release that has it, and its sign.
HISTORY = {
    3894: ("onnx.Pow", "2.9.0", rounds_an_integer),
    4056: ("aten.conv_transpose2d.input", "2.9.0", lambda f: "linalg.broadcast" in f.detail),
    4144: ("onnx.AveragePool", "3.5.0", lambda f: f.results and named("ceil")(f)),
    4250: ("aten.max_pool2d", "3.5.0", lambda f: "Segmentation fault" in f.detail),
    4404: ("aten.matmul", "3.5.0", lambda f: "batch_matmul" in f.detail),
    4509: ("aten.logaddexp", "3.9.0", lambda f: f.inputs[0].shape != f.inputs[1].shape),
    4540: ("onnx.ReduceProd", "3.9.0", named("do_not_keepdims")),
    4696: ("onnx.NonMaxSuppression", "3.9.0", lambda f: f.results and named("flipped")(f)),
    4701: ("aten.amax", "3.9.0", lambda f: f.results and f.inputs[0].dtype == torch.bool),
    4714: ("aten.nonzero", "3.9.0", lambda f: f.config.dynamic and f.has_values),
}


@pytest.mark.slow
@pytest.mark.parametrize("pull_request", HISTORY)
def test_a_fault_that_upstream_has_since_fixed(pull_request, old_opt):
    """The default check finds an input with its sign, on which stock torch-mlir is correct."""
    op, version, has_sign = HISTORY[pull_request]
    report = wb.check(op, opt=old_opt(version), **LINALG)
    wheel = Oracle(under_test.find(op, None, ["linalg"], None, STOCK), ["linalg"], None)
    assert any(
        wheel.attempt(f.config._replace(by="upstream"), f.inputs, f.traced_on).status == "passed"
        for f in filter(has_sign, report.failures)
    )
