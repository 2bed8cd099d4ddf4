"""Where a source lets two `?` differ, either may be 1."""

import pytest
import torch
from helpers import assert_same, compiled, each_runner, onnx_model

import workbench as wb

SHAPES = [((2, 3), (2, 3)), ((2, 1), (1, 3)), ((1, 1), (4, 5)), ((4, 5), (4, 1)), ((0, 3), (0, 1))]
TYPE = "!torch.vtensor<[?,?],f32>"
PASTED = f"""func.func @f(%a: {TYPE}, %b: {TYPE}) -> {TYPE} {{
  %0 = torch.aten.mul.Tensor %a, %b : {TYPE}, {TYPE} -> {TYPE}
  %1 = torch.aten.maximum %0, %a : {TYPE}, {TYPE} -> {TYPE}
  return %1 : {TYPE}
}}"""
MODEL = "g (float[{}] a, float[{}] b) => (float[r, c] y) {{ p = Mul(a, b) y = Max(p, a) }}"


def function(a, b):
    return torch.maximum(a * b, a)


SOURCES = {
    "torch": ((function, torch.ones(2, 3), torch.ones(2, 3)), {"dynamic": True}),
    "torch, traced on a 1": (
        (function, torch.ones(2, 3), torch.ones(2, 1)),
        {"dynamic": [[0, 1]] * 2},
    ),
    "MLIR": ((PASTED,), {}),
    "ONNX": ((onnx_model(MODEL.format("n, m", "p, q")),), {}),
    "ONNX without names": ((onnx_model(MODEL.format("?, ?", "?, ?")),), {}),
}


@each_runner
@pytest.mark.parametrize("kind", SOURCES)
def test_a_one_broadcasts(kind, runner):
    source, options = SOURCES[kind]
    run = compiled(*source, runner=runner, **options)
    for shapes in SHAPES:
        a, b = map(torch.randn, shapes)
        assert_same(run(a, b), function(a, b))
    with pytest.raises(wb.WorkbenchError, match="a run-time check failed"):
        run(torch.ones(2, 3), torch.ones(2, 2))


def test_in_a_model_it_broadcasts_to_a_number_and_to_nothing():
    run = compiled(onnx_model(MODEL.format("n, 3", "p, q")))
    a, b = torch.randn(0, 3), torch.randn(1, 1)
    assert_same(run(a, b), function(a, b))


def test_sizes_that_are_known_to_be_equal_cost_nothing():
    def later_equal(a, b):
        return torch.cat([a, b], 1).sum() + torch.cat([(a * b).T, a.T]).sum() + (a @ b.T).sum()

    x = torch.ones(2, 3)
    module = type("Module", (torch.nn.Module,), {"forward": staticmethod(function)})()
    rows = [{0: torch.export.Dim("rows")}] * 2
    for program in [
        wb.emit(onnx_model(MODEL.format("n, m", "n, m"))),
        wb.emit(torch.export.export(module, (x, x + 1), dynamic_shapes=rows)),
        wb.emit(later_equal, x, x, dynamic=True),
        wb.emit(function, x, x, dynamic=True, target="tosa"),
    ]:
        assert "broadcast_to" not in program.stages["torch"]


def test_a_long_chain_of_sizes_that_may_broadcast():
    nodes = " ".join(f"v{n + 1} = Add(v{n}, b)" for n in range(30))
    run = compiled(onnx_model(f"g (float[?, ?] v0, float[?, ?] b) => (v30) {{ {nodes} }}"))
    a, b = torch.ones(2, 1), torch.arange(3.0)[None]
    assert_same(run(a, b), a + 30 * b)


@each_runner
def test_a_size_that_depends_on_data_broadcasts_if_it_is_1(runner):
    def scaled(x, y):
        return x[x > 0] * y, y // x.unique()

    run, y = compiled(scaled, *torch.ones(2, 3), runner=runner), torch.tensor([4.0, 6, 9])
    for x in (torch.tensor([2.0, 2, 2]), torch.tensor([1.0, 2, 3])):
        assert_same(run(x, y), scaled(x, y))
    with pytest.raises(wb.WorkbenchError, match="a run-time check failed"):
        run(torch.tensor([1.0, 2, -3]), y)


def test_equal_constants_take_the_shape_of_a_dynamic_condition():
    run = compiled(lambda x: torch.where(x > 0, torch.tensor(2), 2.0), torch.ones(3), dynamic=True)
    assert_same(run(torch.ones(4)), torch.full([4], 2.0))
