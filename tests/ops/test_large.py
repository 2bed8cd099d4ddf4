"""The methods that only a large tensor gets, at sizes that no vector divides."""

import pytest
import stock
import torch
import torch.nn.functional as F
from helpers import assert_same

import workbench as wb

DRAW = wb.Draw(0)


def whole(*shape, dtype=torch.float32):
    """Small enough for each sum to be exact in any order."""
    return DRAW.integers(shape, -3, 3).to(dtype)


def places(count, *shape):
    return DRAW.integers(shape, 0, count - 1)


def convolving(x, weight, **options):
    function = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}[x.dim()]
    return lambda *operands: function(*operands, **options), x, weight, whole(len(weight))


TABLE, ROWS, ENDS = whole(301, 83), places(301, 211), torch.tensor([0, 150, 151, 151, 301]).int()
GATHERS = {
    "rows": (lambda x, i: x[i], TABLE, ROWS - 150),
    "rows of bools": (lambda x, i: x.index_select(0, i), TABLE > 0, ROWS),
    "rows of a column slice": (lambda x, i: x[:, 1::2][i], TABLE, places(301, 499)),
    "rows, and a sum": (lambda x, i, y: F.embedding(i, x) + y, TABLE, ROWS, whole(211, 83)),
    "rows, summed": (lambda x, i: x[i].sum(1), TABLE, places(301, 99, 3)),
    "rows by a mask": (lambda x: x[x[:, 0] > -3], TABLE),
    "middle": (lambda x, i: x.index_select(1, i), whole(5, 301, 37), ROWS),
    "columns": (lambda x, i: x.index_select(1, i), TABLE, places(83, 77)),
    "flipped": (lambda x: (x.flip(0), x.flip(1), x.flip(0, 1).T + 1), TABLE),
    "reflected": (lambda x: F.pad(x[None], [3, 5, 2, 1], "reflect"), TABLE),
}
WORK = GATHERS | {
    "windows": (lambda x: (x.unfold(1, 21, 8), x.unfold(0, 3, 7)), TABLE),
    "sums": (lambda x, y: ((x * y).sum(-1), x.abs().sum()), whole(23, 4099), whole(4099)),
    "moments": (lambda x: torch.var_mean(x, -1), whole(29, 1031)),
    "products": (lambda x: (x.abs() > 0).float().mul(2).sub(1).prod(-1), whole(29, 1031)),
    "convolution": convolving(whole(2, 7, 41, 37), whole(19, 7, 3, 2), stride=2, padding=1),
    "in groups": convolving(whole(2, 6, 41, 37), whole(4, 3, 2, 3), dilation=2, groups=2),
    "depthwise": convolving(whole(2, 7, 41, 37), whole(7, 1, 3, 2), padding=(2, 1), groups=7),
    "of a signal": convolving(whole(1, 5, 3301), whole(3, 5, 4), stride=3, padding=2),
    "of a volume": convolving(whole(1, 3, 19, 18, 17), whole(2, 3, 2, 3, 2), stride=(1, 2, 3)),
    "transposed": (
        lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
        whole(2, 5, 23, 19),
        whole(5, 17, 3, 4),
    ),
    "resized": (lambda x: F.interpolate(x, (82, 74), mode="bilinear"), whole(2, 7, 41, 37)),
    "bags": (lambda x, i: F.embedding_bag(i, x, mode="max"), TABLE, places(301, 499, 3)),
    "mean bags": (lambda x, i: F.embedding_bag(i, x), TABLE, places(301, 499, 4)),
    "uneven bags": (
        lambda x, i, at, by: F.embedding_bag(i, x, at, mode="sum", per_sample_weights=by),
        *(TABLE, places(301, 1200), torch.arange(400) * 3 // 2, whole(1200)),
    ),
    "sorted": (lambda x: x.sort(stable=True), TABLE),
    "a long row, sorted": (lambda x: x.sort(stable=True), whole(17_011)),
    "distinct": (lambda x: (x * 10**6).unique(return_inverse=True), places(99, 17_011)),
    "counted": (lambda x: x.cumsum(-1), TABLE > 0),
    "experts": (
        torch._grouped_mm,
        whole(301, 8, dtype=torch.bfloat16),
        whole(5, 8, 24, dtype=torch.bfloat16),
        ENDS,
    ),
}
SLOW_TO_COMPILE = {"a long row, sorted", "distinct", "the least integers"}


def each(names):
    slow = {name: [pytest.mark.slow] for name in SLOW_TO_COMPILE}
    return pytest.mark.parametrize("name", [pytest.param(n, marks=slow.get(n, [])) for n in names])


@each(WORK)
def test_with_static_shapes(name):
    function, *inputs = WORK[name]
    program = wb.emit(function, *inputs)
    for run in (program.compile(), program.compile("iree"), stock.Compiled(program)):
        torch.testing.assert_close(run(*inputs), function(*inputs))


@pytest.mark.parametrize("name", GATHERS)
def test_with_dynamic_shapes(name):
    function, *inputs = GATHERS[name]
    program = wb.emit(function, *inputs, dynamic=True)
    for run in (program.compile("iree"), stock.Compiled(program)):
        assert_same(run(*inputs), function(*inputs))


SCANS = {
    "running sums": (lambda x: (x.cumsum(-1), (x > 0).cumsum(-1)), TABLE),
    "running products": (lambda x: (x.abs().sign() * 2 - 1).cumprod(-1), TABLE),
    "running extremes": (lambda x: (*x.cummax(-1), *(x / x).cummin(1)), TABLE),
    "the best few": (lambda x: x.topk(5).values, TABLE),
    "the least integers": (lambda x: x.long().topk(31, largest=False).values, TABLE),
    "small keys": (lambda x: (x.long() + 3).sort(stable=True), TABLE),
    "windows": WORK["windows"],
}
FILTERS = {
    "plain": WORK["convolution"],
    "in groups": convolving(whole(2, 6, 21, 17), whole(14, 3, 2, 3), dilation=2, groups=2),
    "depthwise": convolving(whole(2, 35, 11, 17), whole(35, 1, 3, 2), padding=(2, 1), groups=35),
    "of a signal": convolving(whole(2, 5, 331), whole(13, 5, 4), stride=3, padding=2),
    "of a volume": convolving(whole(2, 3, 9, 8, 7), whole(7, 3, 2, 3, 2), stride=(1, 2, 3)),
}


@pytest.mark.parametrize("dynamic", [True, [[0]]], ids=["all", "batch"])
@each(SCANS)
def test_rows_with_dynamic_shapes(name, dynamic):
    function, x = SCANS[name]
    program = wb.emit(function, x, dynamic=dynamic)
    for run in (program.compile(), stock.Compiled(program)):
        for given in (x, x[:3].clone(), x[:9, : 32 if dynamic is True else None].clone()):
            assert_same(run(given), function(given))


@pytest.mark.parametrize("dynamic", [True, [[0]]], ids=["all", "batch"])
@pytest.mark.parametrize("name", FILTERS)
def test_a_convolution_of_a_dynamic_input(name, dynamic):
    convolve, x, weight, bias = FILTERS[name]

    def function(x):
        return convolve(x, weight, bias)

    program = wb.emit(function, x, dynamic=dynamic)
    for run in (program.compile(), stock.Compiled(program)):
        for given in (x, x[:0], x[1:, ..., 3 * (dynamic is True) :].clone()):
            assert_same(run(given), function(given))
