import subprocess

import pytest
import torch
from helpers import NONZERO_MLIR, T, assert_matches_eager, aten

import workbench as wb
from workbench.errors import Crash, NoLowering


def repeat(error):
    return subprocess.run(error.command, shell=True, capture_output=True, text=True, check=False)


def test_every_op_without_a_lowering_is_listed():
    def model(x):
        a = torch.special.i0e(x)
        b = torch.special.i1e(a.exp())
        return torch.special.bessel_j0(b)

    with pytest.raises(NoLowering) as caught:
        wb.emit(model, torch.ones(3), target="tosa")
    error, first = caught.value, model.__code__.co_firstlineno
    listed = [(f.message.split()[0], f.origin.lines[0]) for f in error.findings]
    names = ["aten.special_i0e", "aten.special_i1e", "aten.special_bessel_j0"]
    assert listed == [(name, (__file__, first + n)) for n, name in enumerate(names, 1)]
    assert "b = torch.special.i1e(a.exp())" in str(error) and "torch-mlir-opt" in error.command
    assert "failed to legalize" in repeat(error).stderr


def test_the_line_inside_a_decomposition_and_the_line_that_used_it():
    @wb.decomposition(aten.sin.default)
    def sin(x):
        return torch.special.i0e(x)

    with pytest.raises(NoLowering, match=r"(?s)aten\.special_i0e.*in aten\.sin.*i0e\(x.*x\.sin"):
        wb.emit(lambda x: x.sin(), torch.ones(3), target="tosa")


def test_lines_of_mlir(tmp_path):
    path = tmp_path / "bug.mlir"
    path.write_text("// a comment\n" + NONZERO_MLIR.replace("NonZero", "Unheard"))
    with pytest.raises(NoLowering, match=r"(?s)onnx\.Unheard.*bug\.mlir:3: %0 = "):
        wb.emit(path)


def test_a_compiler_crash():
    with pytest.raises(
        Crash, match=r"(?s)\[torch\].*crashed.*aten\.nonzero.*test_errors"
    ) as caught:
        wb.emit(lambda x: x.nonzero(), T(7), decompose=False)
    assert repeat(caught.value).returncode != 0
    assert_matches_eager(torch.nonzero, T(7))


def test_a_compiler_hang():
    x = torch.arange(6).reshape(2, 3)
    wb.emit(torch.neg, x)  # so that starting the worker does not count against the limit
    with pytest.raises(Crash, match=r"(?s)did not finish in 3 s.*aten\.index"):
        wb.emit(lambda x, mask: x[mask], x, x > 2, decompose=False, timeout=3)
    assert_matches_eager(torch.neg, x)


def test_iree_rejection():
    program = wb.emit(lambda x: torch.kthvalue(x, 2), torch.ones(3), decompose=False)
    with pytest.raises(NoLowering, match=r"(?s)\[iree\].*topk.*test_errors\.py") as caught:
        program.compile("iree")
    assert "iree-compile" in caught.value.command and "topk" in repeat(caught.value).stderr


def test_invalid_tosa():
    with pytest.raises(NoLowering, match=r"(?s)tosa-validate.*tosa\.gather.*test_errors") as caught:
        wb.emit(lambda x, i: x[i], torch.arange(4), T([1]), target="tosa", decompose=False)
    assert "tosa.gather" in repeat(caught.value).stderr


def test_nesting_too_deep_for_the_parser():
    with pytest.raises(wb.WorkbenchError, match=r"\[load\].* 24 deep"):
        wb.emit("module {" * 100_000 + "}" * 100_000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.emit(torch.neg, T(1), target="llvm"), "unknown target"),
        (lambda: wb.emit(torch.neg, T(1), target=["linalg"]), "unknown target"),
        (lambda: wb.emit(torch.neg, T(1)).compile(["jit"]), "unknown runner"),
        (lambda: wb.emit(torch.neg, T(1)).compile("gpu"), "unknown runner"),
        (lambda: wb.emit(torch.neg, T(1), timeout=-1), "positive"),
        (lambda: wb.emit(torch.neg), "tracing raised"),
        (lambda: wb.emit(lambda x: "text", T(1)), "returns a str"),
        (lambda: wb.emit(42), "cannot emit a int"),
        (lambda: wb.emit("  "), "empty"),
        (lambda: wb.emit("missing.mlir"), "No such file"),
        (lambda: wb.emit(NONZERO_MLIR, dynamic=True), "declare their own shapes"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()
