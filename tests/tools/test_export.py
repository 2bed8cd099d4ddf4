"""`workbench export`, whose files must work where the workbench is not installed."""

import ast
import subprocess
import sys

import pytest
from helpers import tool_path

from workbench.cli import main

PROTOTYPE = """
import torch

import workbench as wb

HALF = 0.5


def scaled(x):
    with wb.upstream():
        return x * HALF  # a comment


@wb.decomposition(
    torch.ops.aten.special_entr.default, cases=[(torch.tensor([0.5, 1, 2]),), (torch.ones(2, 9),)]
)
def entr(x):
    return scaled(-2 * x * x.log()){fault}
"""


@pytest.fixture
def exporting(tmp_path, monkeypatch):
    def export(fault=""):
        (tmp_path / "mine.py").write_text(PROTOTYPE.format(fault=fault))
        return main(["export", "aten.special_entr", "--load", "mine.py", "-o", "out"])

    monkeypatch.chdir(tmp_path)
    return export


def filecheck(checks, text):
    return subprocess.run([tool_path("filecheck"), checks], input=text, text=True).returncode


def test_the_files(exporting, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.checking.check.DEFAULT_BUDGET", 0)  # it is correct above 0 only
    assert exporting() == 0
    source = (out := tmp_path / "out").joinpath("decompositions.py").read_text()
    assert "workbench" not in source and "wb." not in source and "# a comment" in source
    test = out / "decompositions_test.py"
    printed = subprocess.check_output([sys.executable, test], text=True)
    assert filecheck(test, printed) == 0 and filecheck(test, printed.replace(".log", ".exp"))
    lit_test = out / "aten.special_entr.mlir"
    assert filecheck(lit_test, (out / "aten.special_entr.decomposed.mlir").read_text()) == 0
    assert "@register_test_case" in ast.unparse(ast.parse((out / "e2e_tests.py").read_text()))
    assert 'emit("aten::special_entr : (Tensor) -> (Tensor)")' in (out / "README.md").read_text()
    assert exporting() == 1 and (out / "decompositions.py").read_text() == source


@pytest.mark.parametrize(
    ("fault", "words"),
    [(" + 1", "fails in stock torch-mlir"), (" + (wb.branch is None)", "may import only torch")],
)
def test_nothing_is_written_for_a_fault(exporting, tmp_path, capsys, fault, words):
    assert exporting(fault) == 1
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()
