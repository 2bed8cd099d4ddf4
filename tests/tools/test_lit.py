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
