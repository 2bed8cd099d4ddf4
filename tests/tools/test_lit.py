import os
import subprocess

import pytest
import torch
from helpers import script, tool_path

import workbench as wb
from workbench.cli import main


def run_as_lit_does(test):
    line = test.read_text().partition("\n")[0].removeprefix("// RUN: ")
    command = line.replace("%s", str(test)).replace("%S", str(test.parent))
    command = command.replace("| FileCheck", "| filecheck")
    path = os.pathsep.join([str(test.parent), str(tool_path("filecheck").parent), os.defpath])
    return subprocess.run(command, shell=True, env=os.environ | {"PATH": path}).returncode


def imported(function, *shapes):
    return wb.emit(function, *map(torch.ones, shapes), decompose=False).stages["imported"]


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


def test_a_name_is_no_directive(tmp_path):
    name = '@"f( RUN: false END. CHECK-NEXT: [[x"'
    (given := tmp_path / "given.mlir").write_text(imported(torch.tanh, (2,)).replace("@tanh", name))
    assert main(["emit", str(given), "--lit", "-o", str(test := tmp_path / "test.mlir")]) == 0
    assert test.read_text().count("RUN:") == 1 and "END." not in test.read_text()
    assert name in subprocess.check_output([tool_path("torch-mlir-opt"), test], text=True)


def test_a_lit_test_from_a_prototype(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "given.mlir").write_text(imported(torch.tanh, (2,)))
    (tmp_path / "mine.py").write_text(
        "import torch, workbench as wb\n"
        "wb.decomposition(torch.ops.aten.tanh.default)(lambda x: x.sinh() / x.cosh())"
    )
    assert main(["emit", "given.mlir", "--load", "mine.py", "--lit", "-o", "test.mlir"]) == 0
    assert run_as_lit_does(test := tmp_path / "test.mlir") == 1 and "XFAIL" in test.read_text()
    (tmp_path / "ported.mlir").write_text(wb.emit("given.mlir").stages["decomposed"])
    script(tmp_path / "torch-mlir-opt", "cat ported.mlir")
    assert run_as_lit_does(test) == 0
