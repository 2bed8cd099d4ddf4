"""With `optimize`, a loop over small tensors is one dispatch on IREE."""

import pytest
import torch
from helpers import T, assert_same, in_worker

import workbench as wb
from workbench.errors import InvalidArgument

X = torch.arange(12.0).reshape(4, 3)


def swapping(x):
    return wb.loop(lambda _, a, b: (True, [b, a + b], [a]), [x[0], x[1]], count=5)


def counted_by_data(x):
    return wb.loop(lambda i, v: (True, [v + x[0]], [v, i]), [x[0]], count=x[1, 0].long())


def with_bools(x):
    return wb.loop(lambda i, v: (True, [v ^ (x[i] > 4)], [v]), [x[0] > 0], count=4)


def until_large(x):
    return wb.loop(lambda _, v: (v.sum() < 99, [v @ x[:3]], []), [x[0]])


def nested(x):
    def iteration(i, v):
        def inner():
            return wb.loop(lambda j, u: (True, [u + j], []), [v], count=i)[0][0]

        return True, [wb.branch(i % 2 == 0, inner, lambda: v * 2)], [v.flip(0)]

    return wb.loop(iteration, [x], count=5)


def reading_its_start(x):
    return wb.loop(lambda _, v: (True, [v.T + x[:3]], []), [x[:3]], count=3), x


def two_in_a_row(x):
    return swapping(x), swapping(x + 1), counted_by_data(x)


def too_large_for_the_stack(x):
    wide = x.repeat(100, 10)
    return wb.loop(lambda _, v: (True, [v.flip(0) + 1], []), [wide], count=3)


def with_too_many_values(x):
    starts = [x[0] + n for n in range(16)]
    return wb.loop(lambda _, *v: (True, [*map(torch.add, v, v[::-1])], []), starts, count=3)


def loops_left(function):
    """On the host, after the runner has made its dispatches."""
    text = wb.emit(function, X, repairs=False).mlir
    count = """lambda module: (
        setattr(module.context, "allow_unregistered_dialects", True),
        [op.erase() for op in named("ir.mlir.walk")(module, "cf.assert")
            if op.parent.name == "linalg.generic"],
        named("runners.small_loops.make_dispatches")(module),
        len(named("ir.mlir.walk")(module, "scf.for", "scf.while")),
    )[-1]"""
    opened = f"named('ir.mlir.opened')({text!r})"
    return in_worker(f"(lambda opened: ({count})(opened.__enter__()))({opened})")


SMALL = [
    swapping,
    counted_by_data,
    with_bools,
    until_large,
    nested,
    reading_its_start,
    two_in_a_row,
]


@pytest.mark.parametrize("function", [*SMALL, too_large_for_the_stack, with_too_many_values])
def test_it_matches_eager_torch(function):
    assert loops_left(function) == (function not in SMALL)
    assert_same(wb.emit(function, X).compile("iree", optimize=True)(X), function(X))


def test_a_check_inside_it_names_its_cause():
    def reading(x, count):
        return wb.loop(lambda i, v: (True, [v + x[i]], []), [x[0]], count=count)[0][0]

    run = wb.emit(reading, X, T(4)).compile("iree", optimize=True)
    with pytest.raises(InvalidArgument, match="an index is out of range"):
        run(X, T(2**40))
    assert run(X, T(4)).tolist() == [18, 23, 28]
