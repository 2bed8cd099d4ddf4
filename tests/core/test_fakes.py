"""What tracing remembers of earlier ops must be what torch would have worked out."""

import itertools

import pytest
import torch
from helpers import assert_same, compiled

import workbench as wb
from workbench.errors import InvalidArgument
from workbench.support.torch_private.sizes import example_of

OPS = [
    torch.add,
    torch.div,
    torch.lt,
    lambda a, b: a * 2,
    lambda a, b: a * 2.0,
    lambda a, b: a + a.numel(),
    lambda a, b: a.double(),
    lambda a, b: torch.div(a, b, rounding_mode="floor"),
    lambda a, b: torch.where(a > 0, b, 1),
    lambda a, b: a.cumsum(0),
    lambda a, b: a.cumsum(-1, dtype=torch.int32),
    lambda a, b: a.clone(memory_format=torch.contiguous_format),
]


def described(x, y):
    views = [x, x.T.contiguous().T, x[:1], x[0], x[:, :1], y, y.sum(), x[:1].expand(x.shape)]
    pairs = itertools.product(views, views[::2])
    results = [op(a, b) for a, b in pairs for op in OPS]
    return [(r.dtype, [*map(example_of, r.shape)], r.is_contiguous()) for r in results]


@pytest.mark.parametrize("dynamic", [False, True])
def test_types_and_layouts_are_those_of_eager_torch(dynamic):
    x, found = torch.ones(3, 4, dtype=torch.int32), []

    def function(x):
        found.extend(described(x, x.half()))
        return x

    wb.emit(function, x, dynamic=dynamic, decompose=False, target="torch")
    assert found == described(x, x.half())


def test_the_default_dtype_is_not_remembered():
    x = torch.ones(3, dtype=torch.int32)
    assert compiled(lambda x: (x + x) / 2, x)(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert compiled(lambda x: (x + x) / 2, x)(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_op_that_was_seen_still_rejects_other_sizes_and_dimensions():
    x = torch.ones(3)
    with pytest.raises(InvalidArgument):
        wb.emit(lambda x: (x + x, x + x[:2]), x)
    with pytest.raises(InvalidArgument):
        wb.emit(lambda x: (x.cumsum(0), x.cumsum(1)), x)


def test_results_that_look_alike_do_not_share_memory():
    def function(x):
        a, b = x + 1, x + 1
        return a, b.add_(1), x

    x = torch.ones(3)
    assert_same(compiled(function, x, dynamic=True)(x), function(x))
