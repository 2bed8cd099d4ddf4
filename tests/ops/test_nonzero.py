import math
import subprocess

import onnx
import pytest
import torch
from helpers import (
    DTYPES,
    NONZERO_MLIR,
    RUNNERS,
    T,
    assert_matches_eager,
    assert_same,
    compiled,
    each_runner,
    each_target,
    tool_path,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.cli import main
from workbench.errors import Refusal


@each_runner
@pytest.mark.parametrize("dynamic", [False, [[0]]])
def test_rank_two(runner, dynamic):
    x = T([[0, 3, 0], [4, 0, 5]])
    program = wb.emit(torch.nonzero, x, dynamic=dynamic)
    assert "-> tensor<?x2xi64>" in program.mlir
    assert_same(program.compile(runner)(x), T([[0, 1], [1, 0], [1, 2]]))


@each_runner
def test_one_program_takes_every_size(runner):
    run = compiled(torch.nonzero, torch.ones(4, dtype=torch.bool), dynamic=True, runner=runner)
    assert_same(run(T([False, False, True, False])), T([[2]]))
    assert run(torch.zeros(4, dtype=torch.bool)).shape == (0, 1)
    for size in [0, 1, 7, 10**6]:
        x = torch.rand(size) < 0.6
        assert_same(run(x), x.nonzero())


@each_runner
def test_rank_zero_and_empty(runner):
    run = compiled(torch.nonzero, T(7), runner=runner)
    assert (run(T(7)).shape, run(T(0)).shape) == ((1, 0), (0, 0))
    empty = torch.zeros(5, 0)
    assert compiled(torch.nonzero, empty, runner=runner)(empty).shape == (0, 2)


@each_runner
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.filterwarnings("error")
def test_nan_and_subnormals_count_but_negative_zero_does_not(runner, dtype):
    smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    x = T([math.nan, -0.0, 0.0, smallest, -smallest, -math.inf], dtype=dtype)
    assert_same(compiled(torch.nonzero, x, runner=runner)(x), T([[0], [3], [4], [5]]))
    many = torch.cat([x, x * 4]).repeat(20, 1)  # `?` sizes make LLVM generate other code
    assert_matches_eager(torch.nonzero, many, dynamic=True, runner=runner)


@pytest.mark.parametrize(
    ("dtype", "rank"), list(zip(DTYPES, [1, 2, 3, 4, 5, 6, 2, 3, 1, 4], strict=True))
)
def test_sizes_other_than_those_traced(dtype, rank):
    run = compiled(torch.nonzero, torch.ones([2] * rank, dtype=dtype), dynamic=True)

    @settings(max_examples=25)
    @given(st.lists(st.integers(0, 5), min_size=rank, max_size=rank), st.integers(0, 999))
    def agrees(shape, seed):
        x = wb.Draw(seed).tensor(shape, dtype)
        assert_same(run(x), x.nonzero())

    agrees()


def test_argwhere_and_where_reach_it():
    assert_matches_eager(lambda x: (torch.argwhere(x), torch.where(x)), torch.rand(3, 4) < 0.5)


@each_target
@each_runner
def test_nonzero_static(target, runner):
    def first(x):
        return torch.nonzero_static(x, size=700, fill_value=2**40)

    run = compiled(first, torch.ones(3, 50, 11), target=target, runner=runner)
    for density in [0, 0.1, 0.9, 1]:
        x = (torch.rand(3, 50, 11) < density).float()
        assert_same(run(x), first(x))


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
def test_refusal_names_nonzero_static(target):
    with pytest.raises(Refusal, match=r"(?s)depends on data.*nonzero_static.*test_nonzero\.py"):
        wb.emit(lambda x: x.nonzero(), torch.ones(3), target=target)


@each_runner
def test_onnx_lays_it_out_transposed(runner):
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["" : 9]> g (bool[4,4] x) => (int64[2,n] y) {y = NonZero(x)}'
    )
    assert_same(compiled(model, runner=runner)(torch.eye(4).bool()), T([[0, 1, 2, 3]] * 2))


@each_runner
def test_onnx_op_from_a_file_through_stock_tools(tmp_path, runner):
    source, emitted = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(NONZERO_MLIR)
    assert main(["emit", str(source), "-o", str(emitted)]) == 0
    stock = subprocess.run(
        [tool_path("torch-mlir-opt"), emitted], capture_output=True, text=True, check=True
    )
    assert "@find(%arg0: tensor<?xi1>) -> tensor<1x?xi64>" in stock.stdout
    assert_same(compiled(source, runner=runner)(T([False, True, True])), T([[1, 2]]))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_exported_masked_scatter(tmp_path, dynamo):
    class Scatter(torch.nn.Module):
        def forward(self, x, mask, source):
            return x.masked_scatter(mask, source)

    x, mask, source = torch.randn(4, 4), torch.rand(4, 4) < 0.5, torch.randn(4, 4)
    torch.onnx.export(Scatter().eval(), (x, mask, source), tmp_path / "m.onnx", dynamo=dynamo)
    program = wb.emit(tmp_path / "m.onnx")
    assert "onnx.NonZero" in program.stages["imported"]
    for run in map(program.compile, RUNNERS):
        for m in [mask, mask & False, mask | True]:
            assert_same(run(x, m, source), x.masked_scatter(m, source))
