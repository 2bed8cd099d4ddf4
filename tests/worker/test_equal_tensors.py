"""IREE gives a tensor another's value if it finds out late that it equals a third."""

import pytest
import stock
import torch
from helpers import T, assert_matches_eager, assert_same, emitted_without

import workbench as wb
from workbench.support.common.targets import TARGETS

X = torch.arange(-5.0, 7).reshape(4, 3)
TWINS = {
    "commuted": lambda a, x: (a * x, x * a),
    "of another rank": lambda a, x: (a * x, x[None] * a[None]),
    "of sums": lambda a, x: (a * x.sum(0), x.sum(0) * a),
    "of sums of twins": lambda a, x: (a * (a * x).sum(0), (x * a).sum(0) * a),
    "transposed": lambda a, x: (a * x, (x.T * a.T).T),
    "bools": lambda a, x: (a == x, x == a),
}


def with_twins(kind):
    def function(x):
        a = x * x - 2
        b, c = TWINS[kind](a, x)
        return a, b, c, b * c + a

    return function


@pytest.mark.parametrize("kind", TWINS)
@pytest.mark.parametrize("target", TARGETS)
def test_stock_iree_keeps_them_apart(kind, target):
    function, x = with_twins(kind), torch.where(X == 3, torch.nan, X)
    assert_same(stock.Compiled(wb.emit(function, x, target=target))(x), function(x))


@pytest.mark.parametrize("target", TARGETS)
def test_of_narrow_integers(target):
    function, x = with_twins("transposed"), X.to(torch.int8)
    assert_same(stock.Compiled(wb.emit(function, x, target=target))(x), function(x))


@pytest.mark.parametrize("target", TARGETS)
def test_the_workaround_is_still_needed(target):
    name = "reveal_equal_tensors" if target == "linalg" else "disguise_equal_tensors"
    function = with_twins("commuted")
    results = stock.Compiled(emitted_without(name, function, X, target=target))(X)
    assert not all(map(torch.equal, results, function(X)))


@pytest.mark.parametrize("target", TARGETS)
def test_the_runner_keeps_them_apart(target):
    dynamic = not TARGETS[target].is_static
    assert_matches_eager(with_twins("commuted"), X, runner="iree", target=target, dynamic=dynamic)


def test_a_count_of_one_bool_is_not_taken_for_another_number():
    def function(x):
        flag = x.all().any(-1)
        count = flag.count_nonzero(-1)
        return x.all(), flag, count, count - count + 5, torch.where(flag != 0, count, 200)

    assert_matches_eager(function, T([1, 2]), runner="iree")


def test_tensors_that_only_look_alike_stay_apart():
    def function(x, y):
        rows = [x[0].expand(size, -1) * 2 for size in (x.shape[0], y.shape[0])]
        counts = [torch.arange(size) + 1 for size in (x.shape[0], y.shape[0])]
        square = x[:3]
        return *rows, *counts, square + square.T, square + square, square - square[:, :1]

    assert_matches_eager(function, X, torch.ones(6), runner="iree", dynamic=True)
