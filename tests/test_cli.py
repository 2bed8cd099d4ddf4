import io
import json
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from helpers import NONZERO_MLIR, T, each_runner, tool_path

import workbench as wb
from workbench.cli import main

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["" : 17]> g (bool[n] x) => (int64[1,m] y) {y = NonZero(x)}'
).SerializeToString()


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "find.mlir").write_text(NONZERO_MLIR)
    (tmp_path / "flags.npy").write_bytes(npy([False, True, True]))
    return tmp_path


def assert_fails_cleanly(argv, message, folder, capfd):
    before = sorted(folder.iterdir())
    assert main(argv) == 1
    out, err = capfd.readouterr()
    assert message in err and not out
    assert "Traceback" not in err and len(err) < 700
    assert sorted(folder.iterdir()) == before


def test_standard_streams():
    done = subprocess.run(
        [tool_path("workbench"), "emit"],
        input=NONZERO_MLIR,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == wb.emit(NONZERO_MLIR).mlir


def test_tosa_notes_stay_out_of_the_ir(folder, capsys):
    program = wb.emit(lambda x, i: x[i], torch.ones(3), T([1]), target="torch")
    (folder / "index.mlir").write_text(program.stages["imported"])
    assert main(["emit", "index.mlir", "--target", "tosa"]) == 0
    out, err = capsys.readouterr()
    assert "tosa.gather" in out and "note" not in out
    assert "TOSA 1.1.draft" in err and "int64" in err and "out of range" in err


@each_runner
def test_run(runner, capsys):
    assert main(["run", "find.mlir", "--input", "flags.npy", "--runner", runner]) == 0
    assert capsys.readouterr().out == "result 0: int64[1, 2]\n[[1 2]]\n"
    assert main(["run", "find.mlir", "--input", "flags.npy", "-o", "out.npy"]) == 0
    assert np.load("out.npy").tolist() == [[1, 2]]


def test_several_inputs_and_bfloat16(folder):
    x = torch.ones(1, dtype=torch.bfloat16)
    (folder / "sub.mlir").write_text(wb.emit(torch.sub, x, x, target="torch").mlir)
    for name, value in [("a.npy", 5), ("b.npy", 2)]:
        np.save(name, np.array([value], ml_dtypes.bfloat16))
    for inputs in (["a.npy", "b.npy"], ["a.npy", "--input", "b.npy"]):
        assert main(["run", "sub.mlir", "--input", *inputs, "-o", "c.npy"]) == 0
        assert np.load("c.npy").view(ml_dtypes.bfloat16) == 3


def test_load(folder, capsys):
    (folder / "mine.py").write_text(
        "import torch, workbench as wb\n"
        "wb.decomposition('onnx.NonZero')(lambda x: torch.full((1, 1), 42))\n"
    )
    assert main(["run", "find.mlir", "--load", "mine.py", "--input", "flags.npy"]) == 0
    assert "[[42]]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mlir", None, "No such file"),
        ("a.mlir", b"", "is empty"),
        ("a.mlir", b"// only a comment\n", "empty of functions"),
        ("a.mlir", NONZERO_MLIR[:120].encode(), "not valid MLIR"),
        ("a.mlir", NONZERO_MLIR.encode("utf-16"), "not UTF-8"),
        ("a.mlir", b"import torch\n", "not valid MLIR"),
        ("a.mlir", MODEL, "not valid MLIR"),
        ("a.mlirbc", b"ML\xefR\x0d", "damaged MLIR bytecode"),
        ("a.onnx", b"", "is empty"),
        ("a.onnx", MODEL[:30], "truncated"),
        ("a.onnx", MODEL[:2], "not a valid ONNX model"),
        ("a.onnx", NONZERO_MLIR.encode(), "not an ONNX model"),
        ("a.onnxtxt", b"<ir_version: 9", "not valid ONNX text"),
    ],
)
def test_bad_sources(folder, capfd, name, content, message):
    if content is not None:
        (folder / name).write_bytes(content)
    assert_fails_cleanly(["emit", name, "-o", "out.mlir"], message, folder, capfd)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (npy([True] * 9)[:-4], "truncated"),
        (b"0,1,1\n", "not a .npy file"),
        (npy(np.array([{}])), "plain numbers"),
        (npy([[True]]), "wrong shape"),
        (npy([1.0]), "wrong dtype"),
    ],
)
def test_bad_inputs(folder, capfd, content, message):
    (folder / "x.npy").write_bytes(content)
    assert_fails_cleanly(
        ["run", "find.mlir", "--input", "x.npy", "-o", "out.npy"], message, folder, capfd
    )


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["emit", "find.mlir", "-o", "find.mlir"], "also an input"),
        (["emit", "find.mlir", "-o", "nowhere/out.mlir"], "folder that exists"),
        (["emit", "find.mlir", "--load", "find.mlir"], "SyntaxError"),
        (["emit", "find.mlir", "--target", "cuda"], "unknown target"),
        (["run", "find.mlir"], "takes 1 input"),
    ],
)
def test_bad_options(folder, capfd, argv, message):
    assert_fails_cleanly(argv, message, folder, capfd)
    assert (folder / "find.mlir").read_text() == NONZERO_MLIR


def test_the_exit_code_of_check_tells_the_result(tmp_path, capsys):
    (tmp_path / "m.ONNXTXT").write_text(
        '<ir_version: 9, opset_import: ["" : 17]> g (bool[3] x) => (int64[1,m] y) {y = NonZero(x)}'
    )
    (tmp_path / "wrong.py").write_text(
        "import workbench as wb\nprint('loaded')\n"
        "wb.decomposition('onnx.NonZero')(lambda x: x.nonzero().T + 1)"
    )
    command = ["check", "m.ONNXTXT", "--cases=1", "--jobs=0", "--json"]
    for options, status in [([], 0), (["--target=tosa"], 3), (["--load=wrong.py"], 1)]:
        assert main(command + options) == status
        assert json.loads(capsys.readouterr().out)["ok"] == (status == 0)
    assert main(["check", "aten.flipp"]) == 2
    assert "did you mean aten.flip" in capsys.readouterr().err
