import math
import re

import pytest
import torch
from helpers import DTYPES, T, assert_kthvalue, assert_same, compiled, each_runner, each_target
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.errors import InvalidArgument


def mlir(size):
    """With k as an argument, and none of the checks that tracing a torch function adds."""
    x, value, index = (
        f"!torch.vtensor<[{size}],si8>",
        "!torch.vtensor<[],si8>",
        "!torch.vtensor<[],si64>",
    )
    return f"""
    func.func @f(%x: {x}, %k: !torch.int) -> ({value}, {index}) {{
      %dim = torch.constant.int 0
      %keep = torch.constant.bool false
      %v, %i = torch.aten.kthvalue %x, %k, %dim, %keep
        : {x}, !torch.int, !torch.int, !torch.bool -> {value}, {index}
      return %v, %i : {value}, {index}
    }}"""


@each_target
@each_runner
def test_nan_unsigned_and_ties(target, runner):
    def three(a, b, c):
        return torch.kthvalue(a, 3), torch.kthvalue(b, 1), torch.kthvalue(c, 2)

    inputs = T([1, math.nan, 2]), T([200, 1], dtype=torch.uint8), T([5, 5, 1], dtype=torch.int8)
    run = compiled(three, *inputs, target=target, runner=runner)
    nan, at, unsigned, its_index, tied, either = run(*inputs)
    assert math.isnan(nan) and at == 1
    assert_same((unsigned, its_index), (T(1, dtype=torch.uint8), T(1)))
    assert tied == 5 and either in (0, 1)
    assert run(T([-math.nan, -math.inf, math.inf]), *inputs[1:])[1] == 0


@each_runner
def test_k_is_checked_at_run_time(runner):
    run = compiled(mlir("?"), runner=runner)
    x = T([7, -128, 127], dtype=torch.int8)
    for k in [4, 0]:
        with pytest.raises(InvalidArgument, match=r"aten\.kthvalue: k = .* out of range"):
            run(x, k)
    for k in [1, 2, 3]:
        assert_kthvalue(run(x, k), x, k)


@each_target
@pytest.mark.parametrize("k", [0, 4])
def test_k_is_checked_when_emitting(target, k):
    constant = (
        mlir(3)
        .replace(", %k: !torch.int", "")
        .replace("%dim =", f"%k = torch.constant.int {k}\n%dim =")
    )
    with pytest.raises(wb.WorkbenchError, match=rf"kthvalue.*range.* {k}"):
        wb.emit(constant, target=target)
    with pytest.raises(InvalidArgument, match="out of range"):
        wb.emit(lambda x: torch.kthvalue(x, k), torch.ones(3), target=target)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != torch.bool])
def test_sizes_other_than_those_traced(dtype):
    draw = wb.Draw(DTYPES.index(dtype))
    rank = draw.integer(1, 4)
    dim, keepdim = draw.integer(-rank, rank - 1), draw.choice([False, True])

    def function(x, ruler):  # the ruler's length is k, so that one program serves every k
        return torch.kthvalue(x, ruler.shape[0], dim, keepdim)

    run = compiled(function, torch.ones([3] * rank, dtype=dtype), torch.ones(2), dynamic=True)

    @settings(max_examples=40)
    @given(st.integers(0, 999), st.integers(1, 40), st.data())
    def agrees(seed, length, data):
        shape = list(wb.Draw(seed).shape(rank, smallest=0))
        shape[dim] = length
        x, k = wb.Draw(seed).tensor(shape, dtype), data.draw(st.integers(1, length))
        assert_kthvalue(run(x, torch.ones(k)), x, k, dim, keepdim)

    agrees()


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.bfloat16])
def test_special_values_on_static_targets(target, dtype):
    x = wb.Draw(1).tensor([400, 3], dtype)
    assert_kthvalue(compiled(lambda x: torch.kthvalue(x, 2), x, target=target)(x), x, 2)


@each_target
def test_memory_is_linear(target):
    x = torch.randn(1, 50257)
    program = wb.emit(lambda x: torch.kthvalue(x, 25000), x, target=target)
    shapes = re.findall(r"tensor<((?:\d+x)+)", program.mlir)
    assert max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes) == 50257
    run = program.compile()
    for row in [x, x.sort().values, x.sort(descending=True).values, x * 0, x.round()]:
        assert_kthvalue(run(row), row, 25000)


def test_its_rule_takes_any_nan_for_another():
    x = T([[0x7FC0, -0x40, -1, 0x7FC1]], dtype=torch.int16).view(torch.bfloat16)
    assert wb.check(torch.ops.aten.kthvalue.default, x, 1, 0, targets=["linalg"], dynamic=False).ok
