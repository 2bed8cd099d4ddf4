import os
import subprocess

import pytest
import torch
from helpers import COUNTING, NONZERO_MLIR, script, tool_path

import workbench as wb
from workbench.cli import main


@pytest.mark.parametrize(
    ("name", "text", "change"),
    [
        ("find.mlir", NONZERO_MLIR, ("arith.addi", "arith.subi")),
        (
            "loop.onnxtxt",
            f'<ir_version: 9, opset_import: ["" : 17]> {COUNTING}',
            ("scf.condition(%", "scf.condition(%other"),
        ),
    ],
    ids=["nonzero", "loop"],
)
def test_a_lit_test_passes_on_the_right_output_alone(name, text, change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(text)
    assert main(["emit", name, "--filecheck", "-o", "test.mlir"]) == 0
    test = (tmp_path / "test.mlir").read_text()
    assert test.startswith("// RUN: workbench emit %s --target linalg | filecheck %s")
    output = wb.emit(tmp_path / "test.mlir").mlir

    def passes(text):
        command = [tool_path("filecheck"), "test.mlir"]
        return not subprocess.run(command, input=text.encode(), capture_output=True).returncode

    before, _, after = output.rpartition(change[0])
    assert passes(output) and passes(output.replace("%arg", "%renamed"))
    assert not passes(before + change[1] + after)


def run_as_lit_does(test):
    line = test.read_text().partition("\n")[0].removeprefix("// RUN: ")
    command = line.replace("%s", str(test)).replace("%S", str(test.parent))
    command = command.replace("| FileCheck", "| filecheck")
    path = os.pathsep.join([str(test.parent), str(tool_path("filecheck").parent), os.defpath])
    return subprocess.run(command, shell=True, env=os.environ | {"PATH": path}).returncode


def imported(function, *shapes):
    return wb.emit(function, *map(torch.ones, shapes), decompose=False).stages["imported"]


def test_a_lit_test_moves_with_its_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path)
    (folder / "mine.py").write_text("import workbench")
    (folder / "t.mlir").write_text(imported(lambda x: x.T, (2, 3)))
    words = ["emit", "first/t.mlir", "--filecheck", "--load", "first/mine.py"]
    assert main([*words, "-o", "first/test.mlir"]) == 0
    text = (folder / "test.mlir").read_text()
    assert "linalg.transpose" in text and str(tmp_path) not in text
    assert run_as_lit_does(folder.rename(tmp_path / "second") / "test.mlir") == 0


@pytest.mark.parametrize(
    "options",
    [
        ["--target", "linalg"],
        ["--target", "tosa"],
        ["--target", "stablehlo"],
        ["--opt", f"env A=1 {tool_path('torch-mlir-opt')} --convert-torch-to-linalg"],
    ],
    ids=["linalg", "tosa", "stablehlo", "one pass"],
)
def test_a_lit_test_for_upstream(options, tmp_path):
    parts = [imported(lambda x, y: x.T + y, (2, 3), (2,)), imported(torch.tanh, (1, 2))]
    (tmp_path / "given.mlir").write_text("// -----\n".join(parts))
    test = tmp_path / "test.mlir"
    assert main(["emit", str(tmp_path / "given.mlir"), "--lit", *options, "-o", str(test)]) == 0
    text = test.read_text()
    assert text.startswith("// RUN: torch-mlir-opt <%s ") and "| FileCheck %s\n" in text
    assert text.count("// CHECK-LABEL:") == 2 and "workbench" not in text and "/bin/" not in text
    assert run_as_lit_does(test) == 0
    script(tmp_path / "torch-mlir-opt", '"$OPT" "$@" | sed "s/\\.tanh/.exp/"')
    assert run_as_lit_does(test) == 1
