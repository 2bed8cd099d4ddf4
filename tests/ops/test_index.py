import pytest
import torch
from helpers import (
    DTYPES,
    T,
    assert_matches_eager,
    assert_same,
    aten,
    compiled,
    each_runner,
    each_target,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.errors import InvalidArgument, Refusal

SMALL = torch.arange(6).reshape(2, 3)
BOX = torch.arange(120.0).reshape(2, 3, 4, 5)


def pick(x, *indices):
    return x[indices]


@each_target
@each_runner
def test_negative_none_and_broadcast(target, runner):
    def both(x, i, y, j, k):
        return x[:, i], y[:, j, k]

    inputs = SMALL, T([-1, -2]), torch.arange(12).reshape(2, 2, 3), T([[0], [1]]), T([2, 0])
    expected = T([[2, 1], [5, 4]]), T([[[2, 0], [5, 3]], [[8, 6], [11, 9]]])
    assert_same(compiled(both, *inputs, target=target, runner=runner)(*inputs), expected)


@each_target
def test_dimension_order_and_odd_indices(target):
    def forms(x, i, j, zero, empty):
        adjacent, apart = x[:, i, j], x[:, i, :, j]
        rank_zero = (
            x[zero],
            x[zero, :, j],
            x[..., zero, None],
            aten.index.Tensor(x, [zero, None, j]),
        )
        return adjacent, apart, x[i, ..., j], *rank_zero, x[:, empty], x[:, :0][i]

    indices = T([[1], [-2]]), T([3, 0, -1], dtype=torch.int32), T(-1), T([], dtype=torch.int64)
    assert_matches_eager(forms, BOX, *indices, target=target)


@each_target
@each_runner
def test_every_dtype_is_moved_bit_for_bit(target, runner):
    noise = torch.randint(0, 256, (64, 8), dtype=torch.uint8)
    noise[:32, 1::2] |= 0x7F  # NaNs with payloads, signalling ones among them
    dtypes = [d for d in DTYPES if d != torch.bool and (d, target) != (torch.float64, "tosa")]
    tables = [noise.view(dtype) for dtype in dtypes] + [noise > 127]
    assert_matches_eager(
        lambda i, *xs: [x[i] for x in xs],
        torch.randperm(64) - 32,
        *tables,
        target=target,
        runner=runner,
    )


@each_target
def test_tables_that_are_constants(target):
    tables = [wb.Draw(0).tensor([2000], dtype) for dtype in DTYPES if dtype != torch.float64]
    assert_matches_eager(lambda i: [table[i] for table in tables], T([5, -1, 9]), target=target)


@each_runner
@pytest.mark.parametrize("dynamic", [False, True])
def test_masks(runner, dynamic):
    mask = T([[True, False, True], [False, True, False]])
    assert_same(
        compiled(pick, SMALL, mask, dynamic=dynamic, runner=runner)(SMALL, mask), T([0, 2, 4])
    )

    def forms(x, full, middle, one, j, flag):
        mixed = x[one, :, j], x[one, j], x[:, middle, j[:1]]
        return x[full], x[:, middle], *mixed, x[flag], x[:, ~flag], x.masked_select(full[0])

    inputs = BOX, BOX % 3 == 0, BOX[0, :, :, 0] > 20, T([False, True]), T([2, 0, -1]), T(True)
    assert_matches_eager(forms, *inputs, dynamic=dynamic, runner=runner)


def test_a_mask_of_the_wrong_shape_is_an_error():
    run = compiled(pick, SMALL, SMALL > 2, dynamic=True)
    with pytest.raises(InvalidArgument, match=r"aten\.index"):
        run(SMALL, torch.ones(3, 2, dtype=torch.bool))


@each_target
@each_runner
def test_out_of_range_is_an_error_per_dimension(target, runner):
    x = torch.arange(12.0).reshape(3, 4)
    run = compiled(pick, x, T([0]), T([0]), target=target, runner=runner)
    for row, column, dim in [(3, 0, 0), (0, 4, 1), (2**32, 0, 0), (1, -5, 1), (0, -(2**63), 1)]:
        with pytest.raises(InvalidArgument, match=rf"aten\.index\.Tensor.*dimension {dim}"):
            run(x, T([row]), T([column]))
    assert_same(run(x, T([-3]), T([3])), T([3.0]))


@pytest.mark.parametrize("target", ["tosa", "stablehlo"])
def test_the_emitted_code_clamps_where_it_cannot_assert(target):
    x = torch.arange(12.0).reshape(3, 4)
    program = wb.emit(pick, x, T([0, 0]), T([0, 0]), target=target)
    assert len(program.dropped_checks) == 2
    emitted_alone = program.compile()._steps[-1]
    (result,), _ = emitted_alone([x.numpy(), T([0, 2**32]).numpy(), T([4, -9]).numpy()])
    assert result.tolist() == [3.0, 8.0]


@each_runner
def test_two_dynamic_indices(runner):
    run = compiled(pick, SMALL, T([0, 1]), T([2, 0]), dynamic=True, runner=runner)
    x, i, j = torch.arange(35).reshape(5, 7), T([4, -5, 0]), T([6, 0, -1])
    for size in [3, 1, 0]:
        assert_same(run(x, i[:size], j[:size]), x[i[:size], j[:size]])
    for inputs in [(x, i[:1], j), (x, i, j[:1]), (x, i[:2], j), (x[:0], i, j)]:
        with pytest.raises(InvalidArgument, match=r"aten\.index"):
            run(*inputs)


@pytest.mark.parametrize("overload", ["Tensor", "Tensor_hacked_twin"])
def test_from_mlir_with_sizes_of_one_and_n(overload):
    x, i = "!torch.vtensor<[?,?],si64>", "!torch.vtensor<[?],si64>"
    run = compiled(f"""
    func.func @f(%x: {x}, %i: {i}, %j: {i}) -> {i} {{
      %l = torch.prim.ListConstruct %i, %j : ({i}, {i}) -> !torch.list<vtensor>
      %0 = torch.aten.index.{overload} %x, %l : {x}, !torch.list<vtensor> -> {i}
      return %0 : {i}
    }}""")
    assert_same(run(SMALL, T([1, 0, -1]), T([-1, 2, 0])), T([5, 2, 3]))
    if overload == "Tensor":
        assert_same(run(SMALL, T([1, 0, -1]), T([-1])), T([5, 2, 5]))
        assert_same(run(SMALL, T([1]), T([0, 1, 2])), T([3, 4, 5]))
    with pytest.raises(InvalidArgument, match=r"aten\.index"):
        run(SMALL, T([1, 0]), T([0, 1, 2]))


def test_tosa_requirements():
    plain = wb.emit(pick, BOX, T([[1], [0]]).int(), T([2, -1]).int(), target="tosa")
    assert (plain.tosa.version, plain.tosa.extensions) == ("1.0", ())
    wide = wb.emit(pick, SMALL, T([1]), target="tosa")
    assert (wide.tosa.version, wide.tosa.extensions) == ("1.1.draft", ("int64",))
    only_passed_on = wb.emit(lambda x, i: (x + 1, i), BOX, T([1]), target="tosa")
    assert only_passed_on.tosa.extensions == ("int64",)
    with pytest.raises(Refusal, match="no float64"):
        wb.emit(pick, BOX.double(), T([1]), target="tosa")


@pytest.mark.parametrize(
    ("dtype", "pattern"),
    list(
        zip(
            DTYPES,
            ["i", ":i", "ii:", "i:i", ":ii", ":i:i", "::i", "iii", "i::", ":i:"],
            strict=True,
        )
    ),
)
def test_sizes_other_than_those_traced(dtype, pattern):
    def function(x, *indices):
        remaining = iter(indices)
        return x[tuple(next(remaining) if kind == "i" else slice(None) for kind in pattern)]

    examples = [torch.zeros(2, 2, dtype=torch.int64)] * pattern.count("i")
    run = compiled(function, torch.ones([2] * len(pattern), dtype=dtype), *examples, dynamic=True)

    @settings(max_examples=20)
    @given(st.integers(0, 999), st.tuples(st.integers(0, 4), st.integers(0, 4)))
    def agrees(seed, index_shape):
        draw = wb.Draw(seed)
        x = draw.tensor([draw.integer(int(kind == "i"), 5) for kind in pattern], dtype)
        sizes = [size for size, kind in zip(x.shape, pattern, strict=True) if kind == "i"]
        indices = [draw.integers(index_shape, -size, size - 1) for size in sizes]
        assert_same(run(x, *indices), function(x, *indices))

    agrees()


def test_a_mask_count_that_tracing_took_for_a_size_is_checked():
    def function(x, mask, columns):
        return x[mask, columns].shape[0] + columns

    run = compiled(function, SMALL, T([True, True]), T([0, 2]), dynamic=True)
    assert_same(run(SMALL, T([True, False]), T([0, 2, 1])), T([3, 5, 4]))
    with pytest.raises(InvalidArgument, match=r"aten\.index"):
        run(SMALL, T([True, True]), T([0]))


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
def test_long_indices_that_share_a_word_keep_their_values_and_their_faults(target):
    x = torch.arange(30, dtype=torch.int32).reshape(2, 5, 3)
    indices = [torch.arange(2048) * 7 % (2 * size) - size for size in x.shape]
    run = compiled(lambda x, *indices: x[indices], x, *indices, target=target)
    assert_same(run(x, *indices), x[tuple(indices)])
    for dim, wrong in enumerate([2**32, -6, 3]):
        faulty = [index.clone() for index in indices]
        faulty[dim][-1] = wrong
        with pytest.raises(wb.WorkbenchError, match=f"out of range for dimension {dim}"):
            run(x, *faulty)
