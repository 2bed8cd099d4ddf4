from pathlib import Path

import pytest
import torch

import workbench as wb
from workbench import tensors

ROOT = Path(__file__).parents[1]
TARGETS = ["linalg", "tosa", "stablehlo"]
RUNNERS = ["jit", "iree"]
DTYPES = list(wb.Draw.dtypes)

aten = torch.ops.aten
T = torch.tensor

each_target = pytest.mark.parametrize("target", TARGETS)
each_runner = pytest.mark.parametrize("runner", RUNNERS)

NONZERO_MLIR = """\
func.func @find(%x: !torch.vtensor<[?],i1>) -> !torch.vtensor<[1,?],si64> {
  %0 = torch.operator "onnx.NonZero"(%x) : (!torch.vtensor<[?],i1>) -> !torch.vtensor<[1,?],si64>
  return %0 : !torch.vtensor<[1,?],si64>
}
"""


def bits(x):
    return x.view(getattr(torch, f"int{8 * x.element_size()}"))


def assert_same(actual, expected):
    """In number, shape, dtype and every bit."""
    for got, wanted in zip(tensors.leaves(actual), tensors.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert torch.equal(bits(got), bits(wanted)), f"{got} != {wanted}"


def compiled(source, *examples, runner="jit", **options):
    return wb.emit(source, *examples, **options).compile(runner)


def assert_matches_eager(function, *inputs, **options):
    assert_same(compiled(function, *inputs, **options)(*inputs), function(*inputs))


def assert_kthvalue(actual, x, k, dim=-1, keepdim=False):
    """Written apart from the shipped rule, so that a fault in that cannot hide one here."""
    values, indices = actual
    expected = torch.kthvalue(x, k, dim, keepdim)
    torch.testing.assert_close(values, expected.values, rtol=0, atol=0, equal_nan=True)
    assert (indices.shape, indices.dtype) == (expected.indices.shape, torch.int64)
    if x.dim() and not keepdim:
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    assert_same(bits(x).gather(dim, indices), bits(values))
