"""What users stored with version 0.2.0 still works. tests/released/ has it, never to be edited.

The notebooks there lack only their outputs.
"""

import re
import shlex
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, T, assert_matches_eager, assert_same, compiled, onnx_model

import workbench as wb
from workbench import registry
from workbench.authoring import headless, modules, notebooks, ship

RELEASED = ROOT / "tests" / "released"
OPS = ["index", "kthvalue", "loop", "nonzero"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OPS, "start", "debugging", "gpt2"])
def test_a_notebook_runs_and_ships_unchanged(name, tmp_path):
    path = RELEASED / f"{name}.ipynb"
    if name in OPS:
        ship.ship(path, tmp_path / "module.py", tmp_path)
        assert (tmp_path / "module.py").read_text() == (RELEASED / f"{name}.py").read_text()
    else:
        headless.run_notebook(path, notebooks.read(path), tmp_path)


@pytest.mark.parametrize("name", OPS)
def test_a_notebook_still_exports_its_module(name):
    assert not ship.drift(RELEASED / f"{name}.ipynb", RELEASED / f"{name}.py")


def test_the_shipped_modules_load_and_compile():
    for name in OPS:
        modules.load(RELEASED / f"{name}.py")
    files = {function.__code__.co_filename for function in wb.decomposition_table().values()}
    assert {str(RELEASED / f"{name}.py") for name in OPS if name != "loop"} <= files
    assert "released" in registry.functions_for("linalg")["onnx.Log1p"].__code__.co_filename
    x = T([[0, 3, 1], [4, 0, 5]], dtype=torch.int8)
    assert_matches_eager(lambda x: (x.nonzero(), x[x > 0], x.kthvalue(2)), x)
    text = """g (int64 m, float[2] x) => (float[2] y) {
      y = Loop(m, "", x) <body = b (int64 i, bool go, v) => (bool go, w) { w = Add(v, v) }> }"""
    assert_same(compiled(onnx_model(text))(T(3), T([1.0, 2])), T([8.0, 16]))


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ("--jit=linalg", "llvm.func"),
        ("--jit=linalg --optimize", "llvm.func"),
        ("'--pass-pipeline=builtin.module(canonicalize)'", "func.func"),
    ],
)
def test_the_command_in_a_saved_error_report(options, printed, tmp_path):
    (tmp_path / "saved.mlir").write_text(wb.emit(torch.neg, T([1.0])).mlir)
    words = [sys.executable, "-m", "workbench.runtime.opt", *shlex.split(options), "saved.mlir"]
    assert re.search(printed, subprocess.check_output(words, cwd=tmp_path, text=True))
