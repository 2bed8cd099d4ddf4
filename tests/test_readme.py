"""The README's examples, run as they are written."""

import re
import shlex
import shutil

import pytest
from helpers import NONZERO_MLIR, ROOT, tool_path

from workbench.cli import main

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
COMMANDS = [line for _, text in BLOCKS for line in re.findall("^workbench .*", text, re.MULTILINE)]


def is_of_cpp(line):
    return "--opt" in line or "audit" in line or "export" in line


def statuses(lines):
    return [main(shlex.split(line, comments=True)[1:]) for line in lines]


def test_the_python_example(capsys):
    (code,) = [text for language, text in BLOCKS if language == "python"]
    exec(compile(code, "README.md", "exec"), {"__name__": "readme"})
    printed = capsys.readouterr().out
    assert "tensor<?x?xf32>" in printed and "aten.flip: NOT ok" in printed
    assert re.search(r"input: self = \w+\[\] ", printed)  # of rank 0, as its comment says


def test_the_commands(tmp_path, monkeypatch):
    import onnx

    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "notebooks", "notebooks")
    text = '<ir_version: 9, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) {y = Neg(x)}'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    negation = NONZERO_MLIR.replace("NonZero", "Not").replace("[1,?],si64", "[?],i1")
    (tmp_path / "bug.mlir").write_text(negation.replace("?", "4"))
    assert statuses(line for line in COMMANDS if not is_of_cpp(line)) == [0] * 7


@pytest.mark.slow
def test_the_commands_that_find_upstreams_faults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/bin").symlink_to(tool_path("torch-mlir-opt").parent)
    assert statuses(filter(is_of_cpp, COMMANDS)) == [0, 1, 1]
