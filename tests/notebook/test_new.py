"""From `workbench new` to a passing check."""

import onnx
import pytest
import torch
from planted_ops import chain, plant

import workbench as wb
from workbench.cli import main
from workbench.notebook import headless, notebooks, signatures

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


@pytest.mark.slow
def test_an_onnx_op_of_the_newest_opset_gets_a_sample(tmp_path):
    assert main(["new", "onnx.ScatterND"]) == 0
    (path,) = tmp_path.glob("*.ipynb")
    exec(notebooks.read(path).cells[2].source, names := {})
    assert wb.check("onnx.ScatterND", *names["EXAMPLE"], targets=["linalg"]).ok


def test_the_default_of_an_enum_is_written_by_name():
    _, parameters, _ = signatures.of_aten(torch.ops.aten.contiguous.default)
    assert parameters.endswith("memory_format: torch.memory_format = torch.contiguous_format")


@pytest.mark.slow
def test_from_a_model_to_its_op_and_back(tmp_path):
    onnx.save(chain(9, ["onnx.Softsign"]), "model.onnx")
    plant()  # a wrong Softsign
    assert main(["triage", "model.onnx"]) == 1
    assert main(["new", "onnx.Softsign", "--from", "model.onnx"]) == 0
    notebook = notebooks.read(path := tmp_path / "onnx_softsign.ipynb")
    (body,) = [cell for cell in notebook.cells if "NotImplementedError" in cell.source]
    body.source = body.source.rpartition("\n")[0] + BODIES["onnx.Softsign"]
    assert "float[2,8]" in notebook.cells[2].source
    notebook.cells[-1].source += "\nassert found.ok"
    run(path, notebook, budget=2)
    notebooks.write(path, notebook)
    assert main(["ship", path.name, "-o", "mine.py"]) == 0
    assert main(["triage", "model.onnx", "--load", "mine.py"]) == 0


def test_from_a_model_that_lacks_the_op(capsys):
    onnx.save(chain(2), "model.onnx")
    assert main(["new", "onnx.Det", "--from", "model.onnx"]) == 1
    assert "has no onnx.Det: its ops are onnx.Add, onnx.Tanh" in capsys.readouterr().err


def test_from_mlir(tmp_path):
    program = wb.emit(lambda x: x.cumprod(1), torch.rand(50, 3), target="torch")
    (tmp_path / "model.mlir").write_text(program.stages["imported"])
    assert main(["new", "aten.cumprod", "--from", "model.mlir"]) == 0
    exec(notebooks.read(tmp_path / "cumprod.ipynb").cells[2].source, names := {})
    x, dim, *_ = names["EXAMPLE"]
    assert (x.shape, dim) == ((50, 3), 1)
