"""PyTorch's own samples. Each must be correct: an unsupported one fails the test."""

import functools

import pytest
import torch
from helpers import assert_kthvalue, assert_same, aten, compiled
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.support.torch_private.eager import op_infos

F32, I64 = torch.float32, torch.int64
COUNT = 168 + 96 + 2 * 46


@functools.cache
def info(name):
    return next(info for info in op_infos() if info.name == name and not info.variant_test_name)


def samples(name, *dtypes):
    return [(name, s) for dtype in dtypes for s in info(name).sample_inputs("cpu", dtype)]


class IndexCalls(TorchDispatchMode):
    """Records the indices of each aten.index.Tensor."""

    def __init__(self, sample):
        super().__init__()
        self.indices = []
        with self:
            sample.input[sample.args[0]]

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is aten.index.Tensor:
            self.indices += [index for index in args[1] if index is not None]
        return op(*args, **(kwargs or {}))


def has_mask(sample):
    return any(index.dtype == torch.bool for index in IndexCalls(sample).indices)


@pytest.fixture(scope="session")
def cases():
    """Not when the tests are collected, since importing OpInfo takes long."""
    torch.manual_seed(0)
    nonzero = samples("nonzero", F32, I64, torch.bool) + samples("argwhere", F32, I64)
    index = [(name, s) for name, s in samples("__getitem__", F32, I64) if IndexCalls(s).indices]
    kthvalue = samples("kthvalue", F32, I64)
    static = [(name, s) for name, s in index if not has_mask(s)] + kthvalue
    assert (2 * len(nonzero), 2 * len(index + kthvalue), len(static)) == (168, 96, 46)
    found = [(*s, "linalg", d) for s in nonzero + index + kthvalue for d in (False, True)]
    return found + [(*s, target, False) for target in ("tosa", "stablehlo") for s in static]


@pytest.mark.parametrize("runner", ["jit", pytest.param("iree", marks=pytest.mark.slow)])
@pytest.mark.parametrize("number", range(COUNT))
def test_sample(number, runner, cases):
    name, sample, target, dynamic = cases[number]
    print(name, sample, target, dynamic)

    def function(x):
        return info(name).op(x, *sample.args, **sample.kwargs)

    x = sample.input
    actual = compiled(function, x, target=target, dynamic=dynamic, runner=runner)(x)
    if name == "kthvalue":
        assert_kthvalue(actual, x, *sample.args)
    else:
        assert_same(actual, function(x))
