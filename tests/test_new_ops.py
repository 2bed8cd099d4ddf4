"""From `workbench new` to a passing check, and the hand-off to other tools."""

import json
import subprocess

import pytest
import torch
from helpers import NONZERO_MLIR, T, assert_same, compiled
from test_onnx_loops import COUNTING
from torch_mlir import fx

import workbench as wb
from workbench.authoring import headless, notebooks
from workbench.cli import main
from workbench.runtime.reproduce import tool_path

BODIES = {
    "aten.median.dim": """
    length = x.size(dim) if x.dim() else 1
    middle, place = torch.kthvalue(x, (length + 1) // 2, dim, keepdim)
    if not x.is_floating_point() or x.dim() == 0:
        return middle, place
    has_nan, nan_place = x.isnan().int().max(dim, keepdim)
    return torch.where(has_nan > 0, torch.nan, middle), torch.where(has_nan > 0, nan_place, place)
""",
    "aten.searchsorted.Tensor": """
    torch._check(side in (None, "right") or (side == "left" and not right))
    sequence = sorted_sequence
    torch._check(sequence.dim() > 0)
    if sorter is not None:
        torch._check(sorter.dtype == torch.int64 and sorter.dim() == sequence.dim())
        for size, other in zip(sorter.shape, sequence.shape):
            torch._check(size == other)
        torch._assert_async(((sorter < 0) | (sorter >= sorter.shape[-1])).sum() == 0, "bad sorter")
    if sequence.dim() > 1:
        torch._check(x.dim() == sequence.dim())
        for size, other in zip(x.shape[:-1], sequence.shape):
            torch._check(size == other)
        sequence = sequence.unsqueeze(-2)
    dtype = torch.result_type(sorted_sequence, x)
    sequence, values = sequence.to(dtype), x.to(dtype).unsqueeze(-1)
    after = sequence > values if right or side == "right" else sequence >= values
    return (~after).sum(-1).to(torch.int32 if out_int32 else torch.int64)
""",
    "onnx.Softsign": "\n    return input / (1 + input.abs())\n",
}


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(path, notebook, **parameters):
    return headless.run_notebook(path, notebook, path.parent / "ran", parameters)


@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("aten.searchsorted.Tensor", {"budget": 3}),
        *(pytest.param(op, {}, marks=pytest.mark.slow) for op in BODIES),
    ],
)
def test_a_new_op_fails_until_its_body_is_written(op, parameters, tmp_path):
    assert main(["new", op]) == 0
    (path,) = tmp_path.glob("*.ipynb")
    notebook = notebooks.read(path)
    if not parameters:
        with pytest.raises(wb.WorkbenchError, match="write the body"):
            run(path, notebook)
    (cell,) = [cell for cell in notebook.cells if "raise NotImplementedError" in cell.source]
    cell.source = cell.source.partition("\n    raise NotImplementedError")[0] + BODIES[op]
    run(path, notebook, **parameters)
    assert main(["new", op]) == 1  # the notebook is the user's now


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("aten.medain.dim", "aten.median.dim"),
        ("aten.searchsorted", "aten.searchsorted.Tensor"),
        ("onnx.lop", "onnx.Loop"),
        ("aten.add_.Tensor", "writes in place"),
    ],
)
def test_a_wrong_name_gets_advice(name, advice, capsys, tmp_path):
    assert main(["new", name]) == 1
    assert advice in capsys.readouterr().err and not list(tmp_path.iterdir())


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
    assert main(["check", "aten.flip"]) == 2
    assert "workbench new aten.flip" in capsys.readouterr().err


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
def test_a_lit_test_passes_on_the_right_output_alone(name, text, change, tmp_path):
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


X = T([[0.0, 3, -1], [4, 0, 5]])
USES = {
    "nonzero": (torch.nonzero, X),
    "nonzero_static": (lambda x: torch.nonzero_static(x, size=5), X),
    "index": (lambda x: x[:, T([-1, 0])], X),
    "index by a mask": (lambda x: x[x > 0], X),
    "masked_select": (lambda x: x.masked_select(x > 0), X),
    "kthvalue": (lambda x: tuple(x.kthvalue(2)), X),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("shapes", [None, ([torch.export.Dim.DYNAMIC] * 2,)], ids=["static", "?"])
@pytest.mark.parametrize("name", USES)
def test_the_table_works_with_stock_tools(name, shapes):
    function, x = USES[name]
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    exported = torch.export.export(module, (x,), dynamic_shapes=shapes).run_decompositions(
        wb.decomposition_table()
    )
    assert not any(node.target in wb.decomposition_table() for node in exported.graph.nodes)
    assert_same(exported.module()(x), function(x))
    table = wb.decomposition_table()
    lowered = fx.export_and_import(
        module, x, decomposition_table=table, dynamic_shapes=shapes, output_type="linalg-on-tensors"
    )
    assert_same(compiled(str(lowered), decompose=False)(x), function(x))


def test_every_entry_of_the_table_is_tried():
    assert {op.overloadpacket.__name__ for op in wb.decomposition_table()} <= set(USES)
