"""An assumption made while tracing becomes a run-time check, never a wrong answer."""

import pytest
import torch
from helpers import T, assert_same, aten, compiled, each_runner

import workbench as wb
from workbench.errors import InvalidArgument, Refusal


def ramp(*shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape)


@pytest.mark.parametrize(
    ("dynamic", "types"),
    [
        (True, "float32[?,1,?], float32[?]"),
        ([[0, 1], None], "float32[?,?,3], float32[3]"),
        ([False, -1], "float32[2,1,3], float32[?]"),
    ],
)
def test_choosing_dimensions(dynamic, types):
    run = compiled(torch.add, ramp(2, 1, 3), ramp(3), dynamic=dynamic)
    assert types in str(run.signature)
    assert_same(run(ramp(2, 1, 3), ramp(3)), ramp(2, 1, 3) + ramp(3))


@pytest.mark.parametrize("dynamic", [[[0]], [[5], None], "yes", [["a"], None]])
def test_a_bad_choice(dynamic):
    with pytest.raises(wb.WorkbenchError, match="dynamic"):
        wb.emit(torch.add, ramp(2), ramp(2), dynamic=dynamic)


@each_runner
@pytest.mark.parametrize(
    ("function", "right", "rejected"),
    [
        (lambda x: x * 2 if x.shape[0] > 3 else x, [4, 9], [3, 0]),
        (lambda x: x + 1 if x.shape[0] == 1 else x * 2, [0, 2], [1]),
        (lambda x: x * len(x), [4], [5]),
        (lambda x: x.squeeze() * 2, [0, 7], [1]),
        (lambda x: x.view(-1, 2) * 2, [2, 6], [5]),
        (lambda x: x[3] * 2, [4, 5], [3]),
        (lambda x: x[1:3] * x.shape[0], [0, 1, 2, 9], []),
        (lambda x: x.long() // x.shape[0] + x.long() % x.shape[0], [1, 9], []),
    ],
)
def test_assumptions(runner, function, right, rejected):
    run = compiled(function, ramp(4), dynamic=True, runner=runner)
    for size in rejected:
        with pytest.raises(
            InvalidArgument, match=r"(?s)x\.shape\[0\].*test_dynamic|expected 4 but have 5"
        ):
            run(ramp(size))
    for size in right:
        assert_same(run(ramp(size)), function(ramp(size)))


def test_checks_in_a_decomposition_keep_their_message():
    @wb.decomposition(aten.sin.default)
    def sin(x):
        torch._check(x.shape[0] % 2 == 0, lambda: f'"{x.shape[0]}" is odd')
        return x + 1

    run = compiled(torch.sin, ramp(4), dynamic=True)
    assert_same(run(ramp(0)), ramp(0))
    with pytest.raises(InvalidArgument, match=r'aten\.sin: "x\.shape\[0\]" is odd'):
        run(ramp(3))


def test_an_assumption_on_a_float_is_not_dropped():
    def positive(x):
        torch._check(x.sum().item() > 0.5)
        return x

    run = compiled(positive, ramp(3))
    assert_same(run(ramp(3)), ramp(3))
    with pytest.raises(wb.WorkbenchError, match="a run-time check failed"):
        run(torch.zeros(3))


def test_a_target_that_cannot_assert_is_still_checked():
    program = wb.emit(torch.add, ramp(4), ramp(4), dynamic=True, target="tosa")
    assert "assert" not in program.mlir and program.dropped_checks
    run = program.compile()
    assert_same(run(ramp(2), ramp(2)), ramp(2) * 2)
    with pytest.raises(InvalidArgument):
        run(ramp(2), ramp(3))


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
def test_what_needs_static_shapes_says_so(target):
    with pytest.raises(Refusal, match="static shapes"):
        compiled(lambda x, i: x[i], ramp(3, 2), T([1, 0]), dynamic=True, target=target)
