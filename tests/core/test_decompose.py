import pytest
import torch
from helpers import NONZERO_MLIR, T, assert_same, aten, compiled, each_runner

import workbench as wb

X = T([1.0, -2.0, 3.0])


def test_ours_is_used_and_not_upstreams():
    ours, upstream = (wb.emit(torch.nonzero, X, decompose=choice) for choice in (True, False))
    assert "aten.nonzero " in upstream.stages["decomposed"]
    assert "aten.nonzero " not in ours.stages["decomposed"]

    @wb.decomposition(aten.nonzero.default)
    def wrong(x):
        return torch.full((2, 1), 42)

    assert_same(compiled(torch.nonzero, X)(X), T([[42], [42]]))
    assert_same(compiled(NONZERO_MLIR)(X > 0), T([[42, 42]]))
    assert_same(compiled(torch.nonzero, X, decompose=False)(X), X.nonzero())


def test_variants_and_replacement():
    def constant(value):
        return lambda x: torch.full_like(x, value)

    def result(target):
        return compiled(torch.sin, X, target=target)(X)[0]

    general = constant(1)
    assert wb.decomposition(aten.sin.default)(general) is general
    wb.decomposition(aten.sin.default, targets=["tosa"])(constant(2))
    wb.decomposition(aten.sin.default)(constant(3))
    assert (result("linalg"), result("tosa")) == (3, 2)


def test_a_replacement_is_not_hidden_by_a_shipped_variant():
    wb.decomposition(aten.index.Tensor)(lambda x, indices: x[:1] * 0)
    assert compiled(lambda x, i: x[i], X, T([2]), target="tosa")(X, T([2])) == 0


def test_an_op_that_torch_would_expand_first():
    wb.decomposition(aten.square.default)(lambda x: x + 100)
    assert_same(compiled(torch.square, X)(X), X + 100)
    assert_same(torch.square(X), X * X)


def test_an_op_that_upstream_produces():
    wb.decomposition(aten.sigmoid.default)(lambda x: torch.full_like(x, 10))
    t = "!torch.vtensor<[3],f32>"
    run = compiled(
        f"func.func @f(%x: {t}) -> {t} {{ %0 = torch.aten.silu %x : {t} -> {t} return %0 : {t} }}"
    )
    assert_same(run(X), X * 10)


def test_inside_regions():
    wb.decomposition(aten.sin.default)(lambda x: x.cos() * 2)
    wb.decomposition(aten.cos.default)(lambda x: x + 1)
    t = "!torch.vtensor<[3],f32>"
    run = compiled(f"""
    func.func @f(%x: {t}, %flag: !torch.bool) -> {t} {{
      %0 = torch.prim.If %flag -> ({t}) {{
        %1 = torch.aten.sin %x : {t} -> {t}
        torch.prim.If.yield %1 : {t}
      }} else {{
        torch.prim.If.yield %x : {t}
      }}
      return %0 : {t}
    }}""")
    assert_same((run(X, True), run(X, False)), ((X + 1) * 2, X))


def test_cycles():
    wb.decomposition(aten.sin.default)(lambda x: x.cos())
    wb.decomposition(aten.cos.default)(lambda x: x.sin())
    with pytest.raises(wb.WorkbenchError, match=r"cycle: aten\.sin -> aten\.cos -> aten\.sin"):
        wb.emit(torch.sin, X)
    wb.decomposition(aten.sin.default)(lambda x: x[None].sin()[0])  # never the same types twice
    with pytest.raises(wb.WorkbenchError, match="cycle"):
        wb.emit(torch.sin, X)


def test_a_recursion_that_branches_is_stopped_too():
    wb.decomposition(aten.tril.default)(lambda x, k=0: x.tril(2 * k + 1) + x.tril(2 * k + 2))
    with pytest.raises(wb.WorkbenchError, match="cycle"):
        wb.emit(torch.tril, X[None])


def test_recursion_that_ends_is_no_cycle():
    wb.decomposition(aten.sin.default)(
        lambda x: x.flatten().sin().view(x.shape) if x.dim() > 1 else x + 1
    )
    assert_same(compiled(torch.sin, X[None])(X[None]), X[None] + 1)


def test_arguments_arrive_as_python_values():
    seen = []

    @wb.decomposition(aten.cumsum.default)
    def cumsum(x, dim, *, dtype=None):
        seen.append((dim, dtype))
        return x.to(dtype)

    @wb.decomposition("onnx.Made")
    def made(x, *, axes, mode):
        seen.append((axes, mode))
        return x

    wb.emit(lambda x: x.cumsum(-1, dtype=torch.float64), X)
    t, attributes = (
        "!torch.vtensor<[3],f32>",
        'torch.onnx.axes = [1 : si64], torch.onnx.mode = "up"',
    )
    wb.emit(
        f"func.func @f(%x: {t}) -> {t} {{ "
        f'%0 = torch.operator "onnx.Made"(%x) {{{attributes}}} : ({t}) -> {t} return %0 : {t} }}'
    )
    assert seen == [(-1, torch.float64), ([1], "up")]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:2], r"gives float32\[2\] for result 0.*float32\[3\]"),
        (lambda x: x.double(), "gives float64"),
        (lambda x: (x, x), "returns 2 value"),
        (lambda x: None, "gives NoneType"),
        (lambda x: x if x.sum() > 0 else -x, r"(?s)used as a Python number.*x\.sum\(\) > 0"),
        (lambda x: x.no_such_method(), r"(?s)AttributeError.*test_decompose\.py:\d+"),
    ],
)
def test_faulty_decompositions(function, message):
    wb.decomposition(aten.sin.default)(function)
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        wb.emit(torch.sin, X)
    assert caught.value.stage == "decompose" and "aten.sin" in str(caught.value)


@each_runner
def test_a_size_from_data_is_held_to_the_declared_type(runner):
    run = compiled(NONZERO_MLIR.replace("[1,?]", "[1,2]"), runner=runner)
    assert_same(run(T([True, False, True])), T([[0, 2]]))
    for flags in [T([True, False, False]), T([True, True, True])]:
        with pytest.raises(wb.WorkbenchError, match=r"(?s)\[run\].*onnx\.NonZero"):
            run(flags)


@pytest.mark.parametrize("op", [aten.nonzero, "nonzero", torch.nonzero])
def test_registering_something_else(op):
    with pytest.raises(wb.WorkbenchError, match=r"aten\.nonzero\.default"):
        wb.decomposition(op)
