"""A report is right if its own blocks, in an empty folder, repeat the failure."""

import pickle
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import NONZERO_MLIR, T, aten, onnx_model

import workbench as wb
from workbench.cli import main
from workbench.support import as_code

UNKNOWN = """// é ```
func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %0 = torch.aten.special_i0e %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}"""
OPAQUE = re.sub(
    r"torch.aten.special_i0e %x : (\S+)",
    r'torch.operator "torch.aten.special_i0e"(%x) : (\1)',
    UNKNOWN,
)
SHIFT = 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def repeated(report, folder, capsys):
    """What its command prints."""
    for before, _, language, text in re.findall(r"(.*)\n\n(`{3,})(\w+)\n((?s:.*?))\n\2\n", report):
        if name := re.search(r"`(repro\.\w+)`", before):
            (folder / name[1]).write_text(text)
        elif before == "### Input":
            exec(text, {})
        elif language == "sh":
            command, *words = shlex.split(text)
    if command == "python":
        return subprocess.run([sys.executable, *words], capture_output=True, text=True).stderr
    wb.decomposition(aten.abs.default)(lambda x: x)  # so that only the report's code can fail
    capsys.readouterr()
    assert main(words) == 1
    return capsys.readouterr().err


def raised(call):
    with pytest.raises(wb.WorkbenchError) as caught:
        call()
    return caught.value


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: wb.emit(UNKNOWN), "the dialect has no op torch.aten.special_i0e"),
        (lambda: wb.emit(OPAQUE, target="tosa"), "aten.special_i0e (float32[2])"),
        (
            lambda: wb.emit(lambda x: torch.special.i0e(x), T([1.0])),
            "aten.special_i0e (float32[1])",
        ),
        (lambda: wb.emit(lambda x, i: x[i], T([1]), T([0])).compile()(T([1]), T([5])), "range"),
        (lambda: wb.emit(onnx_model("g (float[2] x) => (float[2] y) {y = Nope(x)}")), "Nope"),
    ],
)
def test_from_any_failure(call, words, folder, capsys):
    error = raised(call)
    assert words in str(error) and words in repeated(error.bug_report(), folder, capsys)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def shifted(x: torch.Tensor) -> torch.Tensor:
    return x + SHIFT


def test_it_holds_the_users_function(folder, capsys):
    @wb.decomposition(aten.abs.default)
    def absolute(x):
        return torch.special.i0e(shifted(x))

    report = raised(lambda: wb.emit(torch.abs, T([1.0]))).bug_report()
    assert "torch.special.i0e(shifted(x))" in repeated(report, folder, capsys)


def test_a_fault_of_the_prototype_is_a_script(folder, capsys):
    scale = T([3.0])
    wrong = wb.decomposition(aten.abs.default)(lambda x: shifted(x) * scale)
    report = wb.check(wrong, T([1.0]), targets=["linalg"], dynamic=False).bug_report()
    assert "got 6.0, expected 0.0" in report and "got 6.0, expected 0.0" in repeated(
        report, folder, capsys
    )


def test_a_script_has_the_reference_the_tolerance_and_the_strides():
    x, place, layer = torch.ones(2, 3).t(), (0, 1), torch.nn.ReLU()
    options = {"reference": lambda x: shifted(x)[place], "rtol": 0.25, "targets": ["linalg"]}
    report = wb.check(lambda x: x[place] * x.stride(0), x, **options)
    assert "substituted" not in repr(report)
    with pytest.raises(AssertionError, match="NOT ok"):
        exec(report.causes[0].repro.code, {})
    assert "rtol=0.25" in report.bug_report() and "place = (0, 1,)" in report.bug_report()
    assert eval(as_code.as_python(x)).stride() == (1, 3)
    assert "layer = ...  # fill in" in as_code.script({"f": lambda x: layer(x) + later})
    later = 1


def test_two_lambdas_on_a_line():
    first, second = (lambda x: x + 1), (lambda x: first(x) * SHIFT)
    exec(as_code.script({"function": second}), names := {})
    assert names["function"](1) == 4


def test_a_check_of_ir_that_does_not_load():
    report = wb.check(UNKNOWN, T([1.0, 2]), reference=torch.special.i0e, targets=["linalg"])
    assert "%0 = torch.aten.special_i0e" in report.bug_report()


@pytest.mark.parametrize(
    ("text", "words", "status"),
    [
        (UNKNOWN, ["emit"], 1),
        (OPAQUE, ["run", "--input", "x.npy"], 1),
        (OPAQUE, ["check"], 1),
        (NONZERO_MLIR, ["check", "--target", "linalg"], 3),
    ],
)
def test_the_flag(text, words, status, folder):
    (folder / "x.mlir").write_text(text)
    np.save("x.npy", np.ones(2, np.float32))
    command = [words[0], "x.mlir", *words[1:], "--bug-report", "r.md"]
    assert main(command) == status and text.strip() in (folder / "r.md").read_text()
    (folder / "r.md").write_text("mine")
    assert main(command) in (1, 2) and (folder / "r.md").read_text() == "mine"


def test_an_error_without_ir():
    with pytest.raises(wb.WorkbenchError, match="nothing to report"):
        raised(lambda: wb.emit(UNKNOWN, target="cuda")).bug_report()


def test_a_notebook_shows_the_cause_and_only_the_users_lines():
    message, *lines, _ = raised(lambda: wb.emit(UNKNOWN))._render_traceback_()
    assert message.startswith("WorkbenchError: [load] the dialect has no op")
    assert [line.partition(":")[0] for line in lines] == [f"at {__file__}"] * 2
