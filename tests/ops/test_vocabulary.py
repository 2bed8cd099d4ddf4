"""Ops that upstream gets wrong or lacks, each with its correct value written out."""

import math
import shutil

import pytest
import torch
import torch.nn.functional as F
from helpers import T, assert_same, aten, compiled, each_runner, onnx_model

import workbench as wb
from workbench.support import tensors

NAN = math.nan
STABLEHLO = {"marks": pytest.mark.slow}  # it mostly shares its code with TOSA
CONFIGS = [
    ("linalg", False),
    ("linalg", True),
    ("tosa", False),
    pytest.param("stablehlo", False, **STABLEHLO),
]
each_config = pytest.mark.parametrize(("target", "dynamic"), CONFIGS)
jit_then_iree = pytest.mark.parametrize(
    "runner", ["jit", pytest.param("iree", marks=pytest.mark.slow)]
)


def assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def put(accumulate):
    return lambda x, *rest: x.index_put(rest[:-1], rest[-1], accumulate)


# A function, its inputs, and its results.
ON_EVERY_TARGET = {
    "negative pad": (lambda x: F.pad(x, (-1, 1)), [T([1, 2, 3])], T([2, 3, 0])),
    "sort": (lambda x: x.sort().values, [T([2, NAN, 4, 1])], T([1, 2, 4, NAN])),
    "topk": (lambda x: x.topk(2), [T([[1, NAN, 2]])], (T([[NAN, 2]]), T([[1, 2]]))),
    "argsort": (lambda x: x.argsort(stable=True), [T([2, 1, 2])], T([1, 0, 2])),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), [T([0.0, 100, 200])], T([0.0, 100, 200])),
    "embedding_bag": (
        lambda i, x, o, w: F.embedding_bag(i, x, o, mode="sum", per_sample_weights=w),
        [T([0, 1, 2]), torch.arange(6.0).reshape(3, 2), T([0, 2]), T([2.0, 2, 2])],
        T([[4.0, 8], [8, 10]]),
    ),
    "from the end": (put(False), [torch.zeros(3), T([-1]), T([7.0])], T([0.0, 0, 7])),
    "mask": (lambda x, m: assigned(x, m, 0), [torch.ones(2, 1), T([True, False])], T([[0.0], [1]])),
    "two indices": (
        put(False),
        [torch.zeros(2, 3), T([0, 1]), T([2, 0]), T([5.0, 6])],
        T([[0.0, 0, 5], [6, 0, 0]]),
    ),
    "accumulate": (put(True), [torch.zeros(3), T([1, 1, 2]), T([1.0, 2, 4])], T([0.0, 3, 4])),
    "one row for two": (
        put(False),
        [torch.zeros(3, 2), T([0, 2]), T([7.0, 8])],
        T([[7.0, 8], [0, 0], [7, 8]]),
    ),
    "rms_norm": (lambda x: F.rms_norm(x, [2]), [T([3.0, 4])], T([3.0, 4]) / math.sqrt(12.5)),
    "isclose": (lambda x: torch.isclose(x, x), [T([1, NAN])], T([True, False])),
}
ON_LINALG = {
    "two masks, of which one broadcasts": (
        put(False),
        [torch.zeros(2, 3), T([False, True]), T([True, False, True]), T([1.0, 2])],
        T([[0.0, 0, 0], [1, 0, 2]]),
    ),
    "no rows": (
        lambda x, m: x.index_add(0, i := m.nonzero()[:, 0], x[i]),
        [torch.ones(3, 2), T([False] * 3)],
        torch.ones(3, 2),
    ),
    "a last offset": (
        lambda i, x, o: F.embedding_bag(i, x, o, mode="mean", include_last_offset=True),
        [T([0, 1, 2]), torch.arange(6.0).reshape(3, 2), T([0, 2, 2, 3])],
        T([[1.0, 2], [0, 0], [4, 5]]),
    ),
    "runs of columns": (
        lambda x: x.unique_consecutive(dim=-1),
        [T([[1, 1, 2], [3, 3, 3]])],
        T([[1, 2], [3, 3]]),
    ),
    "as many classes as there are": (F.one_hot, [T([2, 0])], T([[0, 0, 1], [1, 0, 0]])),
    "variance of nothing": (lambda x: x[:0].var(), [torch.ones(2, 3)], T(NAN)),
    "equal": (
        lambda x: (torch.equal(x, x * 1), torch.allclose(x, -x)),
        [T([1.0, 2])],
        (T(True), T(False)),
    ),
    "strided": (lambda x: x.as_strided([2, 2], [1, 2], 1), [torch.arange(6)], T([[1, 3], [2, 4]])),
    "sizes as floats": (
        lambda x: x * math.ceil(x.shape[0] / 2) / x.shape[0] ** 0.5,
        [torch.ones(9)],
        torch.full([9], 5 / 3),
    ),
    "the same padding": (
        lambda x, w: F.conv1d(x, w, padding="same", groups=2),
        [torch.ones(2, 4), torch.ones(2, 1, 3)],
        T([[2.0, 3, 3, 2]] * 2),
    ),
    "chunks": (lambda x: x.chunk(2), [torch.arange(5)], (T([0, 1, 2]), T([3, 4]))),
}


def assert_gives(case, **options):
    function, inputs, expected = case
    actual = compiled(function, *inputs, **options)(*inputs)
    torch.testing.assert_close(tensors.leaves(actual), tensors.leaves(expected), equal_nan=True)


@jit_then_iree
@each_config
@pytest.mark.parametrize("name", ON_EVERY_TARGET)
def test_on_every_target(name, target, dynamic, runner):
    assert_gives(ON_EVERY_TARGET[name], target=target, dynamic=dynamic, runner=runner)


@jit_then_iree
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ON_LINALG)
def test_on_linalg(name, dynamic, runner):
    assert_gives(ON_LINALG[name], dynamic=dynamic, runner=runner)


INDEXED = {
    "gather": lambda x, i: x.gather(0, i),
    "index_select": lambda x, i: x.index_select(0, i),
    "embedding": lambda x, i: F.embedding(i, x[:, None]),
    "index_put": lambda x, i: x.index_put([i], x[:1]),
    "scatter": lambda x, i: x.scatter(0, i, x),
    "scatter_add": lambda x, i: x.scatter_add(0, i, x),
    "index_add": lambda x, i: x.index_add(0, i, x[:1]),
}


@jit_then_iree
@pytest.mark.parametrize("target", ["linalg", "tosa", pytest.param("stablehlo", **STABLEHLO)])
@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_is_an_error(name, target, runner):
    function, x = INDEXED[name], T([1.0, 2, 3])
    run = compiled(function, x, T([0]), target=target, runner=runner)
    for index in [3, 2**32, -4 if name == "index_put" else -1]:
        with pytest.raises(wb.WorkbenchError, match="an index is out of range"):
            run(x, T([index]))
    assert_same(run(x, T([2])), function(x, T([2])))


def test_a_models_gather_is_checked_on_iree_but_not_by_a_constant_in_range():
    run = compiled(
        onnx_model("g (float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"), runner="iree"
    )
    assert_same(run(T([1.0, 2]), T([-2])), T([1.0]))
    with pytest.raises(wb.WorkbenchError, match="an index is out of range"):
        run(T([1.0, 2]), T([2]))
    index = T([2, 0])
    assert not wb.emit(lambda x: x.gather(0, index), torch.ones(3), target="tosa").dropped_checks


@pytest.mark.parametrize("width", [1, 4, 16])
def test_the_last_write_wins_on_iree(width):
    x, rows = torch.zeros(500, width), torch.randn(50_000, width)
    at, expected = torch.arange(50_000) % 499, x.clone()
    expected[at[-499:]] = rows[-499:]
    assert_same(compiled(put(False), x, at, rows, runner="iree")(x, at, rows), expected)


@pytest.mark.parametrize("shape", [(1,), (3,), (1, 1), (1, 2), (3, 1)])
def test_iree_writes_one_row(shape):
    x, at = torch.zeros(shape), T([0])
    assert_same(
        compiled(put(True), x, at, T(7.0), runner="iree")(x, at, T(7.0)), put(True)(x, at, T(7.0))
    )


READ_WHAT_THEY_WRITE = {
    "an input": lambda x, i: x.scatter(0, i, x),
    "a result": lambda x, i: (y := x * 2).scatter(0, i, y),
    "a copy": lambda x, i: (y := x * 2).clone().scatter(0, i, y[None].t()[:, 0]),
    "a part": lambda x, i: (y := x * 2).index_add(0, i[1:], y[:-1]),
    "the index": lambda x, i: (j := i.int()).index_put((j,), j),
    "a slice": lambda x, i: (y := x * 2).clone().slice_scatter(y[None].t()[:-1, 0], 0, 1),
    "a table that is kept": lambda x, i: (y := x[:, None] * x).index_fill(1, i[:2], 0) + y,
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_iree_reads_a_tensor_as_it_was_before_the_write(dynamic):
    inputs = T([3.0, 1, 4, 1, 5, 9]), T([3, 0, 4, 5, 2, 1])
    for name, function in READ_WHAT_THEY_WRITE.items():
        run = compiled(function, *inputs, dynamic=dynamic, runner="iree")
        assert torch.equal(run(*inputs), function(*inputs)), name


@pytest.mark.skipif(not shutil.which("ld"), reason="it needs the system's linker")
def test_iree_has_the_functions_of_float64():
    def function(x):
        return x.cos(), x.sin(), x.exp(), x.log(), x.tanh(), x**x, x.atan()

    x = T([0.1, 2.5, 30], dtype=torch.float64)
    results = compiled(function, x, runner="iree")(x)
    torch.testing.assert_close(results, function(x), rtol=1e-14, atol=0)


def test_iree_gives_unique_values_beside_their_inverse():
    def function(x):
        return torch.unique(x, return_inverse=True, dim=-1)

    run = compiled(function, torch.zeros(5), dynamic=True, runner="iree")
    for x in (torch.zeros(5), T([3.0, 1, 3, 2, 1, 1])):
        assert_same(run(x), function(x))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: F.gaussian_nll_loss(x, x, x), "gaussian_nll_loss"),
        (lambda x: (x + 1).resize_(2, 3), "resize_"),
    ],
)
def test_what_cannot_be_traced_is_named(function, name):
    with pytest.raises(wb.WorkbenchError) as raised:
        wb.emit(function, torch.ones(3, 2), dynamic=True)
    assert name in raised.value.findings[0].message


def experts_layer(x, gate, experts):
    weight, chosen = (x @ gate).softmax(-1).topk(1)
    out = torch.zeros_like(x)
    for number in range(len(experts)):
        token, slot = torch.where(chosen == number)
        out = out.index_add(0, token, (x[token] @ experts[number]) * weight[token, slot, None])
    return out


@jit_then_iree
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_expert_may_get_no_token(dynamic, runner):
    torch.manual_seed(0)
    inputs = torch.randn(2, 4), torch.randn(4, 3), torch.randn(3, 4, 4)
    run = compiled(experts_layer, *inputs, dynamic=dynamic, runner=runner)
    for tokens in [2, 1, 9] if dynamic else [2]:
        inputs = torch.randn(tokens, 4), *inputs[1:]
        torch.testing.assert_close(run(*inputs), experts_layer(*inputs))


@each_runner
def test_the_axis_of_a_scan_may_be_an_input(runner):
    model = onnx_model(
        "g (float[2, 2] x, int64 axis) => (float[2, 2] y) { y = CumSum<exclusive = 1>(x, axis) }"
    )
    run, x = compiled(model, runner=runner), T([[1.0, 2], [3, 4]])
    assert_same([run(x, T(0)), run(x, T(-1))], [T([[0.0, 0], [1, 2]]), T([[0.0, 1], [0, 3]])])
    with pytest.raises(wb.WorkbenchError, match="an axis is out of range"):
        run(x, T(2))


def test_a_long_sort_on_tosa_makes_nothing_quadratic():
    x = wb.Draw().tensor([2, 3000], torch.int8)
    program = wb.emit(lambda x: x.sort(stable=True, descending=True), x, target="tosa")
    assert "3000x3000" not in program.mlir
    assert_same(program.compile()(x), tuple(x.sort(stable=True, descending=True)))


def test_an_unusual_dtype_is_left_to_upstream():
    model = onnx_model("""g (uint64[3] x) => (uint64[1] y, int64[1] i) <int64[1] k = {1}> {
      y, i = TopK(x, k) }""")
    assert_same(compiled(model)(T([1, 5, 2], dtype=torch.uint64))[1], T([1]))


def test_outside_its_gap_an_op_is_upstreams():
    program = wb.emit(lambda x: F.gelu(F.pad(x, (1, 1))), torch.ones(2))
    assert program.stages["decomposed"] == program.stages["imported"]
    assert wb.check(aten.gelu.default, torch.ones(2), targets=["linalg"]).ok


def test_a_users_function_may_be_written_with_an_op_that_ours_turn_back_into_its_own():
    @wb.decomposition(aten.sort.stable)
    def sort(x, *, stable, dim=-1, descending=False):
        return x.sort(dim, descending)

    run = compiled(lambda x: x.sort(stable=True).values, T([2.0, 3, 1]))
    assert_same(run(T([2.0, 3, 1])), T([1.0, 2, 3]))
