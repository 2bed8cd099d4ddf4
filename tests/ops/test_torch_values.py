"""Inputs on which upstream's lowering, or IREE, gives another value than eager torch, or stops."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import T, assert_matches_eager, assert_same, compiled, each_runner, each_target

import workbench as wb
from workbench.support import tensors

NAN, INF = math.nan, math.inf
BYTES = T([128], dtype=torch.uint8)
both_shapes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def assert_gives(function, inputs, expected, **options):
    """The values are spelt out, and eager torch must agree with them."""
    for results in (function(*inputs), compiled(function, *inputs, **options)(*inputs)):
        for got, wanted in zip(tensors.leaves(results), expected, strict=True):
            torch.testing.assert_close(got, T(wanted, dtype=got.dtype), equal_nan=True)


@each_runner
@both_shapes
def test_a_roll_past_the_end(runner, dynamic):
    def function(x):
        return x.roll(4, 0), x.roll(-4, 0), x.roll(3), x[x > 1].roll(1)

    expected = [3, 1, 2], [2, 3, 1], [1, 2, 3], [3, 2]
    assert_gives(function, [T([1, 2, 3])], expected, runner=runner, dynamic=dynamic)


@each_runner
@both_shapes
def test_a_total_of_terms_that_fold_to_a_constant(runner, dynamic):
    def function(x):
        return x.median(0)[0], x[:2].median(0)[0], (x == x).sum(), (x - x + 2).prod()

    assert_gives(function, [T([5, 4, 1, 3, 2])], [3, 4, 5, 32], runner=runner, dynamic=dynamic)


@each_runner
def test_constants_made_in_the_function(runner):
    def function(x, flags):
        made = torch.full((2,), 200, dtype=torch.uint8)
        return (
            torch.full_like(x, 0).sign(),
            made + 100,
            made * made // 3,
            torch.where(flags, flags, T([-3, 4], dtype=torch.int8)),
            torch.arange(3.1, dtype=torch.int8),
        )

    expected = [0, 0], [44, 44], [21, 21], [1, 4], [0, 1, 2, 3]
    assert_gives(function, [T([1.0, 2]), T([True, False])], expected, runner=runner)


@pytest.mark.parametrize("config", [{"runner": "iree"}, {"target": "linalg"}, {"target": "tosa"}])
def test_uint8_joined_with_a_wider_type(config):
    def function(x, y):
        return torch.cat([x, y]), torch.stack([x, y]), torch.block_diag(x, y)

    expected = [128, 1], [[128], [1]], [[128, 0], [0, 1]]
    assert_gives(function, [BYTES, T([1], dtype=torch.int32)], expected, **config)


@each_runner
def test_the_index_of_a_nan_in_a_pool(runner):
    def function(x):
        return F.max_pool2d(x, 2, return_indices=True)[1], F.adaptive_max_pool2d(x, 1, True)[1]

    assert_gives(function, [T([[[1, NAN], [2, 3]]])], [[[[1]]]] * 2, runner=runner)


@each_target
def test_a_pool_whose_last_window_hangs_over(target):
    x, expected = torch.arange(16.0).reshape(1, 4, 4), [[[10, 11], [14, 15]]]
    assert_gives(lambda x: [F.max_pool2d(x, 3, 2, ceil_mode=True)], [x], [expected], target=target)


@each_runner
def test_large_angles_and_small_results(runner):
    def function(x):
        return x.sin(), x.cos(), x.tan(), x.sinh(), x.asinh(), x.atanh()

    sizes = torch.cat([T([1e5, 1e7, math.pi, math.pi / 2]), torch.logspace(-30, 38, 400)])
    x = torch.cat([sizes, -sizes, torch.linspace(-0.99, 0.99, 99)])
    got = compiled(function, x, runner=runner)(x)
    torch.testing.assert_close(got[0][:2], T([0.03574880, 0.42054779]))
    exact = tuple(y.float() for y in function(x.double()))
    torch.testing.assert_close(got, exact, rtol=3e-6, atol=0, equal_nan=True)


@each_runner
def test_fractional_powers_of_minus_infinity(runner):
    def function(x):
        return x**0.5, x**-0.5, x**1.5, x ** T([0.5])

    assert_gives(function, [T([-INF])], [[NAN], [NAN], [INF], [INF]], runner=runner)


@each_runner
def test_products_of_int8_wrap_around(runner):
    def function(x):
        volume = x.reshape(1, 1, 1, 2, 2)
        return x @ x, F.linear(x, x, x[0]), F.conv3d(volume, volume)

    x = T([[100, -3], [7, 127]], dtype=torch.int8)
    assert_same(compiled(function, x, runner=runner)(x), function(x))


@each_runner
def test_a_dynamic_size_that_is_zero(runner):
    diagonal = compiled(torch.diagonal, torch.ones(5, 3), dynamic=True, runner=runner)
    assert_same(diagonal(torch.ones(0, 1)), torch.ones(0))
    x = torch.ones(2, 3, 5, 7)
    pooled = compiled(lambda x: F.adaptive_avg_pool2d(x, 3), x, dynamic=True, runner=runner)
    assert_same(pooled(x[:0]), torch.ones(0, 3, 3, 3))
    assert_same(pooled(torch.ones(1, 1, 6, 2)), torch.ones(1, 1, 3, 3))


@each_runner
@pytest.mark.parametrize(
    ("function", "x", "index"),
    [
        (lambda x, i: x.index_select(0, i), T(2.0), 1),
        (lambda x, i: x.index_select(0, i), T([2.0]), 1),
        (lambda x, i: x.index_copy(0, i, x[:1]), T([2.0, 3]), -1),
    ],
)
def test_an_index_out_of_range_is_an_error(function, x, index, runner):
    run = compiled(function, x, T([0]), runner=runner)
    assert_same(run(x, T([0])), x)
    with pytest.raises(wb.WorkbenchError, match="out of range"):
        run(x, T([index]))


@each_runner
@both_shapes
def test_a_write_by_mask_into_a_size_from_data(runner, dynamic):
    def function(x):
        y = x[x > 0].clone()
        y[y > 1] = 0
        return [y]

    assert_gives(function, [T([1.0, -1, 2])], [[1, 0]], runner=runner, dynamic=dynamic)


@each_runner
def test_a_pasted_upsample_keeps_its_scale(runner):
    text = """!in = !torch.vtensor<[1,1,1,5],f32>
    !out = !torch.vtensor<[1,1,1,8],f32>
    func.func @f(%x: !in) -> !out {
      %1 = torch.constant.int 1
      %8 = torch.constant.int 8
      %none = torch.constant.none
      %scale = torch.constant.float 1.7
      %sizes = torch.prim.ListConstruct %1, %8 : (!torch.int, !torch.int) -> !torch.list<int>
      %y = torch.aten.upsample_nearest2d %x, %sizes, %none, %scale
        : !in, !torch.list<int>, !torch.none, !torch.float -> !out
      return %y : !out
    }"""
    got = compiled(text, runner=runner)(torch.arange(5.0).reshape(1, 1, 1, 5))
    assert got.flatten().tolist() == [0, 0, 1, 1, 2, 2, 3, 4]


@each_runner
@both_shapes
def test_long_reductions_are_as_accurate_as_eager_torch(runner, dynamic):
    def function(x, tenths):
        image = x[: 16 * 256 * 256].reshape(1, 16, 256, 256)
        totals = x.mean(), x.var(), x.norm(), x.dot(x), x[None] @ x[:, None], x[:1_000_003].sum()
        scaled = F.group_norm(image, 1), F.layer_norm(x, x.shape), x.softmax(0) * 2e6
        return *totals, F.mse_loss(x, x * 0), tenths.cumsum(0), *scaled

    inputs = 100 + torch.randn(2_000_000), torch.full((10**6,), 0.1)
    got = compiled(function, *inputs, runner=runner, dynamic=dynamic)(*inputs)
    for actual, exact in zip(got, function(*(x.double() for x in inputs)), strict=True):
        torch.testing.assert_close(actual.double(), exact, rtol=5e-6, atol=2e-5)


@pytest.mark.parametrize("config", [{"runner": "iree"}, {}, {"target": "tosa"}, {"dynamic": True}])
def test_a_sum_counts_past_two_to_the_24(config):
    x = torch.ones(2**25)
    assert compiled(torch.sum, x, **config)(x) == 2**25


def test_the_rest_of_a_mean_passes_its_check():
    wb.check(lambda v: (v - v.mean()).sum(), torch.randn(4096) + 100).assert_ok()


@both_shapes
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_scale_that_keeps_the_size_copies_the_image(mode, dynamic):
    def function(x):
        return [F.interpolate(x, scale_factor=1.1, mode=mode)[0, 0]]

    rows = [[1.0, 2, 4], [8, 16, 32]]
    assert_gives(function, [T([[rows]])], [rows], dynamic=dynamic)


def test_a_cast_to_uint16_wraps():
    x = T([-1, 65_537], dtype=torch.int32)
    assert compiled(lambda x: x.to(torch.uint16), x)(x).tolist() == [65_535, 1]


@each_runner
@both_shapes
def test_windows_that_stop_short_of_the_end(runner, dynamic):
    def function(x):
        codes = F.one_hot(x, 3)
        return codes.take(T([2, 0])), codes.byte().unfold(1, 2, 5)[:, 0]

    expected = [0, 1], [[1, 0], [1, 0], [1, 0], [0, 1]]
    assert_gives(function, [T([0, 0, 0, 1])], expected, runner=runner, dynamic=dynamic)


@each_runner
@both_shapes
def test_an_argument_that_is_returned_beside_a_changed_copy(runner, dynamic):
    def function(x):
        y = x.clone()
        y.diagonal().fill_(True)
        return x[:, 0], x, y[:, 0]

    expected = [False] * 3, [[False]] * 3, [True, False, False]
    assert_gives(function, [T([[False]] * 3)], expected, runner=runner, dynamic=dynamic)


@both_shapes
def test_margin_losses_pass_over_a_nan(dynamic):
    def function(x, labels):
        return F.multi_margin_loss(x, labels[:, 0]), F.multilabel_margin_loss(x, labels)

    inputs = T([[0.0, 0, 0.5, NAN]]), T([[0, 2, -1, 1]])
    assert_gives(function, inputs, [0.625, 0.375], dynamic=dynamic)


@both_shapes
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_bytes_has_the_bits_of_eager_torch(mode, antialias, dynamic):
    def function(x):
        return F.interpolate(x, (5, 23), mode=mode, antialias=antialias)

    x = wb.Draw(0).integers([1, 3, 13, 9], 0, 255).byte()
    assert_same(compiled(function, x, dynamic=dynamic)(x), function(x))


def test_a_transposed_convolution_whose_padding_cuts_into_its_input():
    def function(x, weight):
        return F.conv_transpose1d(x, weight, stride=2, padding=1)

    run = compiled(function, torch.ones(1, 1, 4), torch.ones(1, 2, 3), dynamic=[[2], [2]])
    assert run(T([[[1.0, 2, 3]]]), T([[[1.0], [10]]])).tolist() == [[[0, 2, 0], [0, 20, 0]]]


@each_target
def test_an_infinite_weight_of_a_transposed_convolution_meets_no_zero(target):
    def function(x, weight):
        return F.conv_transpose1d(x, weight, stride=2)

    inputs = T([[[1.0, 2, 3]]]), T([[[1, INF]]])
    assert_gives(function, inputs, [[[[1, INF, 2, INF, 3, INF]]]], target=target)


@each_target
def test_attention_in_ir_gives_zero_for_a_row_that_is_all_masked(target):
    text = """!t = !torch.vtensor<[1,2,2],f32>
    !mask = !torch.vtensor<[1,2,2],i1>
    func.func @f(%x: !t, %mask: !mask) -> !t {
      %p = torch.constant.float 0.0
      %no = torch.constant.bool false
      %none = torch.constant.none
      %y = torch.aten.scaled_dot_product_attention %x, %x, %x, %mask, %p, %no, %none, %no
        : !t, !t, !t, !mask, !torch.float, !torch.bool, !torch.none, !torch.bool -> !t
      return %y : !t
    }"""
    x, mask = T([[[1.0, 2], [3, 4]]]), T([[[False, True], [False, False]]])
    assert wb.emit(text, target=target).compile()(x, mask).tolist() == [[[3, 4], [0, 0]]]


def test_a_size_that_a_later_op_pins_is_static_in_the_ops_before_it():
    def function(x):
        y = x + x
        return y.unbind(0)[-1], y[None], y.flip(0)

    run = compiled(function, torch.ones(3, 5), dynamic=True)
    assert_same(run(x := torch.arange(6.0).reshape(3, 2)), function(x))
    with pytest.raises(wb.WorkbenchError, match="== 3"):
        run(x.T)


def test_a_pinned_size_from_data_meets_our_own_check_first():
    run = compiled(lambda x, y: x + y.unique(), torch.ones(3), torch.arange(3.0))
    with pytest.raises(wb.WorkbenchError, match="a run-time check failed"):
        run(torch.ones(3), T([1.0, 1, 2]))


@each_target
def test_a_constant_bool_has_no_sign(target):
    assert_gives(lambda x: x.isfinite().signbit(), [T([3])], [[False]], target=target)


def test_a_softmax_along_a_missing_dimension_is_an_error_at_once():
    with pytest.raises(wb.WorkbenchError, match="out of range"):
        wb.emit(lambda x: torch.ops.aten._softmax(x, -8, False), torch.ones(2, 3), timeout=10)


@both_shapes
def test_a_block_of_rank_zero_does_not_widen_the_others(dynamic):
    inputs = T([-2.5, 2]).half(), T(1.5).bfloat16()
    got = compiled(torch.block_diag, *inputs, dynamic=dynamic)(*inputs)
    assert_same(got, T([[-2.5, 2, 0], [0, 0, 1.5]]).half())


@both_shapes
def test_the_multilabel_loss_of_one_example_has_rank_zero(dynamic):
    def function(x, classes):
        return F.multilabel_margin_loss(x, classes, reduction="none")

    assert_gives(function, [T([0.5, 1, 3]), T([1, -1, 0])], [3.5 / 3], dynamic=dynamic)


@both_shapes
def test_a_split_at_places_from_data(dynamic):
    inputs = torch.arange(6), T([2, -1, 1, 9])
    expected = [0, 1], [2, 3, 4], [], [1, 2, 3, 4, 5], []
    assert_gives(torch.tensor_split, inputs, expected, dynamic=dynamic)
    with pytest.raises(wb.WorkbenchError, match="number of results"):
        wb.emit(torch.tensor_split, torch.arange(6), T(2), dynamic=dynamic)


def test_the_norm_of_what_turns_out_to_be_one_element():
    run = compiled(torch.linalg.norm, torch.ones(3).double(), dynamic=True)
    assert run(T([-1e-250], dtype=torch.float64)) == 1e-250
    assert run(T([3.0, 4]).double()) == 5


def test_a_masked_add_to_what_turns_out_to_be_empty():
    def function(x, mask, index):
        return torch.ops.aten._unsafe_masked_index_put_accumulate(x, mask, [index], mask * 5.0)

    rest = T([True, False]), T([-1, 9])
    run = compiled(function, torch.ones(3), *rest, dynamic=True)
    assert_same(run(torch.ones(3), *rest), T([1.0, 1, 6]))
    assert_same(run(torch.ones(0), *rest), torch.ones(0))


@both_shapes
def test_strides_into_an_argument_that_is_not_in_order_are_refused(dynamic):
    def function(x):
        return (x + 0).as_strided((2, 2), (1, 2))

    x = torch.arange(6.0).reshape(2, 3).T
    with pytest.raises(wb.WorkbenchError, match="input 0 by its strides"):
        wb.emit(function, x, dynamic=dynamic)
    run = compiled(function, x.contiguous(), dynamic=dynamic)
    assert_same(run(x.contiguous()), T([[0.0, 1], [3, 4]]))
    with pytest.raises(wb.WorkbenchError, match="input 0 by its strides"):
        run(x)


def test_only_a_given_offset_needs_an_argument_to_start_its_storage():
    x = torch.arange(9.0)[3:]
    assert_gives(lambda x: x.as_strided([2], [2]), [x], [[3, 5]])
    with pytest.raises(wb.WorkbenchError, match="by its storage offset"):
        wb.emit(lambda x: x.as_strided([2], [2], 3), x)


@both_shapes
def test_strides_into_a_transposed_temporary_are_correct_or_refused(dynamic):
    x = torch.arange(6.0).reshape(2, 3)
    for function in [
        lambda x: x.T.as_strided((2, 2), (1, 2)),
        lambda x: (x.T + 0).as_strided((2, 2), (1, 2)),
    ]:
        if dynamic:
            with pytest.raises(wb.WorkbenchError, match="contiguous"):
                wb.emit(function, x, dynamic=True)
        else:
            assert_gives(function, [x], [[[0, 2], [1, 3]]])


def test_a_product_of_two_long_vectors_keeps_its_digits():
    inputs = torch.full((1, 20_000), 0.1), torch.ones(20_000, 1)
    assert float(compiled(torch.mm, *inputs)(*inputs)) == pytest.approx(2000, rel=1e-5)


def test_the_gradient_of_dropout_multiplies_by_its_mask_first():
    inputs = T([2**63 - 1]), T([2], dtype=torch.int8)
    assert_gives(lambda *xs: torch.ops.aten.native_dropout_backward(*xs, 1.0), inputs, [[-2.0]])


def test_a_dynamic_convolution_of_no_channels():
    def function(x, weight):
        return F.conv2d(x, weight, padding=(1, 0), dilation=(2, 3))

    assert_matches_eager(function, torch.ones(1, 0, 1, 1), torch.ones(2, 0, 2, 1), dynamic=True)


@each_runner
def test_a_convolution_whose_channels_turn_out_to_be_none_is_an_error(runner):
    def function(x):
        return F.conv1d(y := x[x[:, 0] > 0][None], y, padding=1)

    run = compiled(function, x := torch.ones(2, 3), runner=runner)
    assert_same(run(x), function(x))
    with pytest.raises(wb.errors.InvalidArgument, match="must have a channel"):
        run(-x)


@each_runner
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 3, 0)])
def test_a_dynamic_normalization_of_an_empty_batch(shape, runner):
    def function(x):
        return F.batch_norm(x, None, None, training=True), F.instance_norm(x)

    run = compiled(function, torch.ones(2, 3, 4), dynamic=True, runner=runner)
    assert_same(run(x := torch.ones(shape)), (x, x))


@each_runner
def test_no_values_for_an_index_of_dynamic_size(runner):
    def function(x, values):
        return x.diagonal_scatter(values, 3), x.index_put([x[0].nonzero()[:, 0]], values[:, None])

    run = compiled(function, x := torch.zeros(3, 3), none := T([]), dynamic=True, runner=runner)
    assert_same(run(x, none), (x, x))
    for other in (torch.zeros(4, 4), x + 1):
        with pytest.raises(wb.errors.InvalidArgument):
            run(other, none)


@each_target
def test_a_value_on_the_edge_between_two_bins(target):
    x, counts = T([8192.0, 22784, 56832]), [1, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    assert_gives(lambda x: x.histc(10), [x], [counts], target=target)


def test_a_depthwise_convolution_of_a_volume():
    x, weight = torch.arange(16.0).reshape(1, 2, 2, 2, 2), T([1.0, -1]).reshape(2, 1, 1, 1, 1)
    expected = [[[[[0]]], [[[-8]]]]]
    assert_gives(lambda x, w: F.conv3d(x, w, stride=2, groups=2), [x, weight], [expected])


def test_ldexp_where_the_power_of_two_would_overflow():
    assert_gives(torch.ldexp, [T([0, 2**-14]).half(), T([40, 20])], [[0, 64]])
    assert_gives(torch.ldexp, [T([2.0**-120, 2.0**120]), T([240, -240])], [[2.0**120, 2.0**-120]])


@both_shapes
def test_a_layer_norm_of_nothing_has_the_mean_zero(dynamic):
    def function(x):
        return torch.native_layer_norm(x, x.shape[1:], None, None, 1e-5)[1:]

    assert_gives(function, [torch.ones(2, 0)], [[[0], [0]], [[NAN], [NAN]]], dynamic=dynamic)


@each_runner
def test_a_size_that_is_divided_by_zero_is_an_error(runner):
    def function(x, y):
        return x.new_ones(x.shape[0] // y.shape[0])

    run = compiled(function, torch.ones(7), torch.ones(3), dynamic=True, runner=runner)
    assert_same(run(torch.ones(9), torch.ones(2)), torch.ones(4))
    with pytest.raises(wb.errors.InvalidArgument, match="divided by zero"):
        run(torch.ones(7), torch.ones(0))


@each_runner
def test_differences_along_a_size_that_depends_on_data(runner):
    def function(x):
        return x[x > 0].diff(), x[x > 0].diff(2, prepend=x[:1]), (x[x > 4] > 5).diff()

    run = compiled(function, T([1, -2, 5, 7]), runner=runner)
    assert [y.tolist() for y in run(T([1, -2, 5, 7]))] == [[4, 2], [4, -2], [True]]
    assert [y.tolist() for y in run(T([0, -2, 5, 0]))] == [[], [], []]
    assert [y.tolist() for y in run(T([0, -2, 0, 0]))] == [[], [], []]


@each_runner
def test_the_distinct_values_of_one_element(runner):
    def function(x):
        only = x.argmin().unique()
        return torch.cat([only, only]), only.median(-1)[0]

    assert_gives(function, [T([3.0, 1, 2])], [[1, 1], 1], runner=runner)


@each_target
def test_a_constant_of_floats_is_compared_with_a_bool(target):
    def function(x):
        return torch.full([2], 3.0) <= True, T([1.0, -0.5]).half() > False, x.new_ones(()) == True  # noqa: E712

    assert_gives(function, [T([1.0])], [[False, False], [True, False], True], target=target)


@each_runner
def test_a_size_wraps_to_the_dtype_that_it_meets(runner):
    def function(x, y):
        return x < y.shape[0], x.char() % y.shape[0], x == -y[:2].sum().item()

    inputs = [T([43, 44, 254], dtype=torch.uint8), torch.ones(300, dtype=torch.int64)]
    expected = [[True, False, False], [43, 0, 42], [False, False, True]]
    assert_gives(function, inputs, expected, runner=runner, dynamic=True)


@both_shapes
def test_a_reduction_meets_itself_along_another_dimension(dynamic):
    def function(x):
        a, b, c, d = x.sum(1), x.amax(1), x.amin(1), x.prod(1)
        return (
            a[:, None] * a,
            b[:, None].view(torch.float64).view(torch.int64) + b,
            F.pad(c[:, None], (0, 0)) + c,
            (x + d[:, None])[:, 0] + d[:, None],
        )

    x = torch.arange(185).reshape(37, 5) % 7 + 1
    run = compiled(function, x, runner="iree", dynamic=dynamic)
    for got, wanted in zip(run(x), function(x), strict=True):
        assert_same(got, wanted)


@each_runner
@both_shapes
@pytest.mark.parametrize("op", [torch.floor_divide, torch.remainder, torch.fmod])
def test_a_division_of_integers_by_zero_is_an_error(op, runner, dynamic):
    x = T([7, -7, 7], dtype=torch.int8)
    run = compiled(op, x, x, runner=runner, dynamic=dynamic)
    assert_same(run(x, x // 2), op(x, x // 2))
    with pytest.raises(wb.errors.InvalidArgument, match="divided by zero"):
        run(x, x.relu())


def test_no_spare_lane_divides_where_iree_merges_loops():
    def function(x):
        return (means := F.avg_pool1d(x[None], 2)), means[:, -1]

    assert_gives(function, [T([1, 3, 5, 9])], [[[2, 7]], [7]], runner="iree", dynamic=True)


@both_shapes
def test_a_gather_of_dynamic_size_from_a_column_that_zero_is_added_to(dynamic):
    def function(x, i):
        return (x[:, 1] + torch.arange(1))[i[i > 0]], x.unique()

    x = torch.arange(160).reshape(80, 2) % 3
    assert_gives(function, [x, T([0, 3, 2])], [[1, 2], [0, 1, 2]], runner="iree", dynamic=dynamic)


@pytest.mark.parametrize("value", [True, -1, -0.375])
def test_a_write_to_the_clone_of_a_constant_leaves_the_constant(value):
    def function(x):
        copy = (whole := x.new_full(x.shape, value, dtype=T(value).dtype)).clone()
        copy[1:] = 0
        return whole, copy

    expected = [[value] * 3, [value, 0, 0]]
    assert_gives(function, [torch.ones(3)], expected, runner="iree", dynamic=True)
