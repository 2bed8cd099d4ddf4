"""`keep=`, and text that the stock tools take."""

import pytest
import torch.nn.functional as F
from helpers import T, aten, onnx_model

import workbench as wb
from workbench.cli import main

X = T([[0.0, 3, 1], [4, 0, 5]])


@pytest.mark.parametrize(
    ("name", "function", "spelt"),
    [
        ("aten.gelu", lambda x: F.gelu(x.half()), "torch.aten.gelu"),  # a workaround would widen it
        ("aten.sort", lambda x: x.sort(stable=True), "aten.sort.stable"),
        (aten.silu, F.silu, "torch.aten.silu"),  # upstream would decompose it
        (aten.layer_norm.default, lambda x: F.layer_norm(x, [3]), "torch.aten.layer_norm"),
        ("aten.cummax", lambda x: x.cummax(0), 'torch.operator "torch.aten.cummax"'),
        ("aten._log_softmax", lambda x: x.log_softmax(0), "torch.aten._log_softmax"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_op_stays_whole_and_the_others_do_not(name, function, spelt):
    program = wb.emit(lambda x: function(x.roll(1)), X, keep=[name])
    assert program.target == "torch" and "aten.roll" not in program.mlir
    (line,) = [line for line in program.mlir.splitlines() if spelt in line]
    assert ("f16" in line) == (name == "aten.gelu")


def test_an_op_inside_a_decomposition_stays_too():
    program = wb.emit(lambda x: x.median(1).values, X, keep="aten.sort")
    assert "aten.sort.stable" in program.mlir and "median" not in program.mlir


def test_an_onnx_op(tmp_path, capsys):
    text = "g (float[2,3] x) => (float[2,3] y) { z = Relu(x) w = Neg(z) y = Softsign(w) }"
    (path := tmp_path / "m.onnx").write_bytes(onnx_model(text).SerializeToString())
    assert main(["emit", str(path), "--keep", "onnx.Relu", "--keep", "onnx.Softsign"]) == 0
    printed = capsys.readouterr().out
    assert '"onnx.Relu"(' in printed and '"onnx.Softsign"(' in printed and "onnx.Neg" not in printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keep": ["aten.gleu"]}, "did you mean .*aten.gelu"),
        ({"keep": ["aten.gelu"], "target": "tosa"}, 'use target="torch"'),
        ({"keep": ["aten.gelu"], "decompose": False}, "leave out"),
    ],
)
def test_what_cannot_be_kept(options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.emit(F.gelu, X, **options)
