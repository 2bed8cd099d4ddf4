"""PyTorch's own samples. Each must be right: a refusal fails the test."""

import pytest
import torch
from helpers import assert_kthvalue, assert_same, aten, compiled
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

F32, I64 = torch.float32, torch.int64
INFO = {info.name: info for info in op_db if not info.variant_test_name}


def samples(name, *dtypes):
    return [sample for dtype in dtypes for sample in INFO[name].sample_inputs("cpu", dtype)]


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


NONZERO = [("nonzero", s) for s in samples("nonzero", F32, I64, torch.bool)]
NONZERO += [("argwhere", s) for s in samples("argwhere", F32, I64)]
INDEX = [("__getitem__", s) for s in samples("__getitem__", F32, I64) if IndexCalls(s).indices]
KTHVALUE = [("kthvalue", s) for s in samples("kthvalue", F32, I64)]
STATIC_ONLY = [(name, s) for name, s in INDEX if not has_mask(s)] + KTHVALUE

CASES = [
    (name, sample, "linalg", dynamic)
    for name, sample in NONZERO + INDEX + KTHVALUE
    for dynamic in (False, True)
] + [(name, s, target, False) for target in ("tosa", "stablehlo") for name, s in STATIC_ONLY]


def test_no_sample_is_left_out():
    assert (2 * len(NONZERO), 2 * len(INDEX + KTHVALUE), len(STATIC_ONLY)) == (168, 96, 46)


def marked(number):
    """`make test` has time for one in three. `make test-slow` runs the others."""
    return pytest.param(*CASES[number], marks=[pytest.mark.slow] if number % 3 else [])


@pytest.mark.parametrize("runner", ["jit", pytest.param("iree", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "sample", "target", "dynamic"), list(map(marked, range(len(CASES))))
)
def test_sample(name, sample, target, dynamic, runner):
    def function(x):
        return INFO[name].op(x, *sample.args, **sample.kwargs)

    x = sample.input
    actual = compiled(function, x, target=target, dynamic=dynamic, runner=runner)(x)
    if name == "kthvalue":
        assert_kthvalue(actual, x, *sample.args)
    else:
        assert_same(actual, function(x))
