import subprocess

import pytest
from helpers import COUNTING, NONZERO_MLIR, tool_path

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
