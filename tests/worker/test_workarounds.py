"""Each workaround makes its case correct, and is still needed: without it, the case fails.

When the second test of a case fails, upstream has been fixed. Delete the workaround.
"""

import math
import re

import iree.compiler
import pytest
import stock
import torch
import torch.nn.functional as F
from helpers import (
    T,
    assert_matches_eager,
    assert_same,
    compiled,
    each_runner,
    each_target,
    emitted_without,
    onnx_model,
)
from torch_mlir import fx

import workbench as wb
from workbench import errors
from workbench.support.process import jobs
from workbench.worker import workarounds

I32 = T([-(2**31) + 1, 2**31 - 1, 2**30 + 1, -7], dtype=torch.int32)
I64 = T([-(2**63) + 1, 2**63 - 2, 2**62 + 1, -7])
U8 = T([200, 1, 255], dtype=torch.uint8)
FLAGS = T([True, False])
ONES = torch.ones(2, 4096).half()
DYNAMIC, IREE = {"dynamic": True}, {"runner": "iree"}


def gather(x):
    return torch.embedding(x[:, None], T([1, 0]))


def growing(x):
    return wb.loop(lambda i, v: (True, [torch.cat([v, v])], []), [x], count=2)


def with_rows(x):
    """IREE alone numbers its iterations 0, 0, 2."""

    def body(iteration, v):
        return (v + v).sum() < 20, [v + v], [v, iteration]

    return wb.loop(body, [x], count=x.sum().long(), condition=x.sum() < 20)


def scattered(x):
    y, z, i = x + 1, x * 10, T([2, 0, 1])
    return y.scatter_add(0, i, z), z.cumsum(0), y.cumsum(0).cumsum(0)


def counted_twice(x):
    def places(keys):
        marks = (keys & 15)[:, None] == torch.arange(16, dtype=torch.int32)[:, None]
        return torch.nonzero_static(marks, size=x.numel())

    found = places(x).T
    with wb.upstream():
        moved = torch.embedding(x.reshape(x.numel(), 1), found[0] * x.shape[1] + found[2])
    return places(moved.reshape(x.shape))


def distances(x):
    squares = (x * x).sum(1)
    return squares[:, None] + squares


def added_to_a_column(x):
    y = x.clone()
    y[:, 0] += 9
    return y


def shifted_down(x):
    y = x.clone()
    y[1:] = x[:-1]
    return y


def filled_columns(x):
    rows = torch.arange(x.shape[0])[:, None].expand(-1, 2)
    return x.index_put([rows, x[0, :2].long()], x.new_full((), 2.0))


def rotated(x):
    z, turns = torch.view_as_complex(x), T([1j, -1])
    return torch.view_as_real((z * turns.conj() + 2j) / turns)


def near_zero(x):
    functions = torch.expm1, torch.log1p, torch.sinh, torch.asinh, torch.atanh
    return [f(x).float() for f in functions]


def dilated(x, groups=2):
    weight = torch.arange(48.0 / groups).reshape(2, -1, 2, 3)
    return torch.conv2d(x, weight, stride=(1, 2), padding=1, dilation=(2, 3), groups=groups)


def strided_gather(x):
    return x[:, 1][x[:, 0].long()]


CAST_MLIR = """func.func @f(%x: !torch.vtensor<[4],si32>) -> !torch.vtensor<[?],si32> {
  %0 = torch.tensor_static_info_cast %x : !torch.vtensor<[4],si32> to !torch.vtensor<[?],si32>
  return %0 : !torch.vtensor<[?],si32>
}"""
HINTED_MLIR = """func.func @f(%x: !torch.vtensor<[?],si32>) -> !torch.vtensor<[?],si32> {
  %s = torch.symbolic_int "s0" {min_val = 2, max_val = 100} : !torch.int
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],si32>
  return %x : !torch.vtensor<[?],si32>
}"""
SLICE_MLIR = """!whole = !torch.vtensor<[?,2,?],f32>
!half = !torch.vtensor<[?,1,?],f32>
func.func @f(%x: !half) -> !half {
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %minus = torch.aten.neg %x : !half -> !half
  %both = torch.prim.ListConstruct %x, %minus : (!half, !half) -> !torch.list<vtensor>
  %y = torch.aten.cat %both, %1 : !torch.list<vtensor>, !torch.int -> !whole
  %z = torch.aten.relu %y : !whole -> !whole
  %r = torch.aten.slice.Tensor %z, %1, %0, %1, %1
    : !whole, !torch.int, !torch.int, !torch.int, !torch.int -> !half
  return %r : !half
}"""
WITH_A_NAN = torch.arange(200.0).index_fill(0, T(13), math.nan).reshape(1, 4, 5, 10)
HALF, I8, SUBNORMAL = T([0.1, 0.2]).half(), T([-56, 3], dtype=torch.int8), T([1e-40, -0.0])

# By workaround and target: a function or an identity in MLIR, its input, and options.
CASES = {
    "slice_to_zero stablehlo": (lambda x: x.tensor_split(x[:1]), T([0, 5]), {}),
    "hide_factors tosa": (lambda x: (T([0.0]) / x).isnan(), T([0, math.nan, -2]), {}),
    "hide_factors tosa mean": (lambda x: x[:0].nanmean().isnan(), T([1.0]), {}),
    "hide_factors tosa late": (
        lambda x: [y.isnan() for y in (x.max(1)[1] / 0, torch.arange(1) * x)],
        T([[math.inf]]),
        {},
    ),
    "equal_branches linalg constants": (
        lambda x: x.masked_fill(torch.full_like(x.sum(), 0.5) > 0, 1),
        T([2.0, 3]),
        DYNAMIC,
    ),
    "depthwise_in_float32 tosa": (
        lambda x: torch.conv2d(x, x.new_full((2, 1, 1, 1), 2), -x.flatten(), groups=2),
        torch.full((1, 2, 1, 1), 4e4).half(),
        {},
    ),
    "keep_small_results linalg float64": (near_zero, T([1e-12, -3e-7, 0.06, 0.07]).double(), IREE),
    "keep_small_results stablehlo": (near_zero, T([1e-12, -3e-7, 0.06, 0.07]).double(), IREE),
    "convolve_tap_by_tap stablehlo": (lambda x: dilated(x, 1), WITH_A_NAN, {}),
    "convolve_groups_tap_by_tap stablehlo": (dilated, WITH_A_NAN, IREE),
    "quotient_to_be_rounded tosa floor": (lambda x: x // 7, torch.arange(999.0) * 7 + 4e7, {}),
    "empty_result linalg": (lambda x: x.view(0, 5).T.reshape(5, 2, 0), torch.ones(0), {}),
    "empty_result_in_tosa tosa": (lambda x: x[:0] + 1, I32, {}),
    "empty_result_in_stablehlo stablehlo": (lambda x: x[:0].flip(0), U8, {}),
    "bitcast_in_linalg linalg": (lambda x: x.view(torch.float32), I32, DYNAMIC),
    "reshape_in_linalg linalg": (
        lambda x: x.reshape(1, math.prod(x.shape), 1),
        torch.ones(3, 4, 5, 2),
        DYNAMIC,
    ),
    "shape_cast_in_tosa tosa": (CAST_MLIR, I32, {}),
    "drop_shape_hints linalg": (HINTED_MLIR, I32, {}),
    "uint8_constant_in_tosa tosa": (lambda x: torch.cat([x, U8]), U8, {}),
    "trivial_reduction linalg": (lambda x: (x[0] < 0).sum(0) * x, I64 // 2**61, {}),
    "trivial_reduction tosa": (lambda x: x[:0].sum(dtype=torch.int32), I32, {}),
    "trivial_reduction stablehlo": (lambda x: x[:0].sum(dtype=torch.int32), I32, {}),
    "equal_to_itself linalg": (lambda x: x == x, T([1, math.nan]), {}),
    "common_dtype linalg constant": (
        lambda x: [x + (x.new_full((), n) > 2) for n in (1, 3, -1)],
        T([1.0]),
        {},
    ),
    "divide_negative_constant linalg": (
        lambda x: (x + T([-1, 1]) % 3, x + (T([2.5, 1]) - 2) % -2, x + T([-7, 7]) // 2),
        T([0, 0]),
        {},
    ),
    "power_as_root linalg": (lambda x: (x**0.5).isnan(), T([-math.inf]), {}),
    "power_inside_its_domain tosa root": (lambda x: x.sqrt().isnan(), T([-math.inf, 4]), {}),
    "shift_past_the_width linalg": (lambda x: (x << x, x >> x), T([70, -1]), {}),
    "sum_in_blocks linalg": (lambda x: x.expand(2**25).sum(), T([1.0]), {}),
    "fence_constant_terms linalg": (
        lambda x: (~x.T.isnan()).int().sum(1, dtype=torch.int32),
        torch.ones(65, 2, dtype=torch.int8),
        IREE,
    ),
    "count_every_term linalg": (lambda x: (x == x).sum(), I64, DYNAMIC | IREE),
    "count_every_term linalg filled": (lambda x: x.isfinite().sum(), I64, DYNAMIC | IREE),
    "count_every_term linalg flipped": (
        lambda x: (x.flip(-1) == x).sum(),
        torch.ones(20, 1, dtype=torch.int64),
        IREE,
    ),
    "fence_pooled_terms linalg": (
        lambda x: torch.avg_pool1d((x == x).float(), 17),
        torch.ones(3, 35, dtype=torch.int64),
        IREE,
    ),
    "count_every_term linalg of one": (
        lambda x: (x.argmax(-1) > -2).sum(),
        torch.ones(4, 1),
        IREE,
    ),
    "reduce_angles linalg": (lambda x: (x.sin() * 100).round(), T([1e7]), IREE),
    "keep_small_results linalg": (torch.sinh, T([1e-20]), IREE),
    **{
        f"power_of_any_base {target}": (lambda x: (x**4, x**x), T([-1.0, 0]), IREE)
        for target in ("linalg", "tosa", "stablehlo")
    },
    "keep_nan linalg": (
        lambda x: [y.isnan() for y in (x.maximum(x.flip(0)), x.minimum(x.flip(0)))],
        T([math.nan, 1]),
        {},
    ),
    "quotient_to_be_rounded tosa": (lambda x: (x / x).floor(), T([41.0, 7]), {}),
    "erf_of_float64 linalg": (lambda x: x.erf().float(), T([-7, 0.3, 5.9]).double(), IREE),
    **{
        f"complex_as_pairs {target}": (rotated, torch.arange(8.0).reshape(2, 2, 2), {})
        for target in ("tosa", "stablehlo")
    },
    "complex_result stablehlo": (lambda x: torch.complex(x, -x), T([1.0, 2]), {}),
    "pad_in_int32 tosa": (lambda x: torch.nn.functional.pad(x, (1, 0), value=3), I8.short(), {}),
    "unsigned_constant_result stablehlo": (lambda x: (x, U8[0].clone()), I8, {}),
    "reshape_in_linalg linalg rank 0": (lambda x: x[x > 1].unsqueeze(1).view(()), T([1, 2]), {}),
    "keep_infinity tosa": (torch.relu, T([math.inf, -1]), {}),
    "inverse_hyperbolic linalg": (lambda x: x.asinh().isinf(), T([-1e5, 1e20]), IREE),
    "high_power linalg": (lambda x: x ** (2**32 + 2), T([-1, 0.5]), {}),
    "common_dtype linalg negative": (
        lambda x: [x + y for c in [T([3.0, -2])] for y in (c * -2, c + -1, c.sub(c, alpha=-2))],
        T([0.0, 0]),
        {},
    ),
    "common_dtype linalg wrapped": (lambda x: (x // -2, x % -2, x.fmod(-2)), U8, {}),
    "common_dtype linalg": (lambda x: x < T([-2, 3]), FLAGS, {}),
    **{
        f"common_dtype {target} uint8": (
            lambda x: (x < T(-2), x // T(-2), x.maximum(T(-2))),
            U8,
            {},
        )
        for target in ("linalg", "tosa", "stablehlo")
    },
    "common_dtype linalg number": (
        lambda x: (x < -2, x > 0, x.int() < 2**33),
        FLAGS,
        {},
    ),
    "common_dtype stablehlo number": (lambda x: (x == 3, x < 3), FLAGS, {}),
    "common_dtype tosa fraction": (lambda x: (x / 0.5, x // 2.5), T([-7, 2]), {}),
    "narrow_integers linalg": (lambda x: (x - 100, x.max()), I8, {}),
    "narrow_integers tosa": (
        lambda x: (x - 100, x * x, x < T(2), x.short().abs()),
        I8,
        {},
    ),
    "narrow_integers tosa bools": (lambda x: (x.max(), x & FLAGS.max()), FLAGS, {}),
    "narrow_integers stablehlo constant": (
        lambda x: x + (U8.flip(0) > U8) + (T(3) < U8),
        U8,
        {},
    ),
    "common_dtype stablehlo bools": (
        lambda x: x | (T([True, True]) > FLAGS),
        FLAGS,
        {},
    ),
    "narrow_integers linalg trues": (lambda x: x + True, FLAGS, {}),
    "narrow_integers stablehlo trues": (lambda x: x + x, FLAGS, {}),
    "common_dtype stablehlo any": (lambda x: (x.any(), x.all()), U8, {}),
    "narrow_integers tosa trues": (lambda x: (x * ~x, x + ~x), FLAGS, {}),
    "product_with_zero tosa": (
        lambda x: [y.isnan() for y in (x * 0, torch.zeros(2, 3) * x, x.half() * torch.zeros(3))],
        T([math.inf, math.nan, -1]),
        {},
    ),
    "series_near_zero tosa": (lambda x: (x.expm1(), x.log1p()), T([1e-20]), {}),
    "reciprocal_of_zero linalg": (lambda x: 1 / x, T([2, -0.0]), {}),
    "scatter_rows linalg": (lambda x: x.index_put([x[x > 9]], x[0]), T([1, 2]), {}),
    "index_of_nan linalg": (lambda x: x.argmax(), T([1, math.nan, 2, math.nan]), {}),
    "negate_integer linalg": (torch.neg, I32, {}),
    "negate_integer tosa": (torch.neg, I64, {}),
    "floor_divide_integer linalg": (lambda x: (x // 3, x % -7), I64, {}),
    "floor_divide_integer tosa": (lambda x: (x // 3, x % -7), I32, {}),
    "floor_divide_integer stablehlo": (lambda x: (x // 3, x % -7), I32, {}),
    **{
        f"floor_divide_integer {target} int8": (
            lambda x: (x // 3, x % -7, x % x.flip(0)),
            T([1, -128, 127, -2], dtype=torch.int8),
            {},
        )
        for target in ("linalg", "tosa", "stablehlo")
    },
    **{
        f"{workaround} {target}": (function, T([7, -20, 41.0]), {})
        for workaround, function, names in [
            ("exact_fmod", lambda x: x.fmod(x * 0 + 0.1), ["linalg", "tosa", "stablehlo"]),
            ("floor_divide_float", lambda x: x // 0.1, ["linalg", "tosa", "stablehlo"]),
            ("sign_of_remainder", lambda x: x % -3, ["tosa", "stablehlo"]),
            ("long_division", lambda x: x % 0.1, ["tosa"]),
            ("truncate_quotient", lambda x: x.div(41, rounding_mode="trunc"), ["tosa"]),
        ]
        for target in names
    },
    "steps_in_float32 linalg": (torch.sigmoid, T([-12.0]).half(), {}),
    "factor_in_float32 linalg": (lambda x: x * 1e5, HALF, {}),
    "quotient_in_float32 tosa": (lambda x: x / x, HALF / 1e4, {}),
    "zero_by_bits linalg": (lambda x: x != 0, SUBNORMAL, IREE),
    "zero_by_bits stablehlo": (lambda x: x != 0, SUBNORMAL, IREE),
    "narrow_integers linalg uint8": (lambda x: (x.sum(), x > 100, x + x), U8, {}),
    "narrow_integers tosa uint8": (lambda x: (x.int(), x.float().byte()), U8, {}),
    "compare_in_float32 linalg": (
        lambda x: (x == 0.1, x > 0.3, T([0.1]) <= 0.1),
        T([0.1, 0.3]),
        {},
    ),
    "compare_narrow linalg": (lambda x: x == 0.1, HALF, {}),
    "common_dtype tosa wrapped": (lambda x: x == 200, I8, {}),
    "compare_narrow tosa": (lambda x: x == 0.1, HALF, {}),
    "compare_narrow stablehlo": (lambda x: x == 1 + 2**-11 + 2**-30, HALF * 10, {}),
    "add_int64_in_tosa tosa": (lambda x: (x + 1, 5 - x, x.sub(x[:1], alpha=3)), I64, {}),
    "narrow_integers stablehlo uint8": (lambda x: (x[1:2].amax(), x[:1].amin()), U8, {}),
    "narrow_integers stablehlo bools": (
        lambda x: (x.amax(1), x.amin(1), x.max(1)[0], x[0].max(), x[1].min()),
        T([[False, False], [True, True], [False, True]]),
        {},
    ),
    **{
        f"totals_in_float32 {target}": (lambda x: (x.sum(), (x * 99).mean()), ONES, {})
        for target in ("linalg", "tosa", "stablehlo")
    },
    "products_in_float32 stablehlo": (lambda x: x @ x.T, ONES, {}),
    "int64_to_float tosa": (lambda x: x.float(), I64, {}),
    "late_constant tosa": (lambda x: torch.cat([x, U8]), U8, {}),
    "cast_by_detour tosa": (lambda x: x.long(), I8, {}),
    "gather_int64 tosa": (gather, I64, {}),
    "local_result linalg": (lambda x: wb.branch(x[0] > 0, lambda: I32, lambda: x), I32, {}),
    "honoured_form linalg": (growing, I32, {}),
    "pass_values_by_globals linalg": (with_rows, T([1.0, 2]), IREE),
    **{
        f"keep_what_is_overwritten linalg {name}": (
            lambda x, make=make: (y := x + 1).slice_scatter(make(y[:-1]), 0, 1),
            torch.arange(300.0).reshape(100, 3),
            IREE,
        )
        for name, make in {
            "doubled": lambda y: y * 2,
            "scanned": lambda y: y.cumsum(0),
            "multiplied": lambda y: y @ torch.ones(3, 3),
        }.items()
    },
    **{
        f"slice_for_windows_of_one linalg {name}": (
            lambda x, step=step: (y := x + 1, z := y.abs(), step(z)),
            torch.arange(16.0).reshape(4, 4),
            IREE,
        )
        for name, step in {
            "average": lambda z: F.avg_pool1d(z[None], 1, 2),
            "maximum": lambda z: F.max_pool2d(z[None], 1, 2).neg(),
            "convolution": lambda z: F.conv1d(z[:, None], torch.ones(1, 1, 1), stride=2),
        }.items()
    },
    "keep_what_is_overwritten linalg gathered": (
        lambda x: shifted_down(x[:, T([2, 0])]),
        torch.arange(9.0).reshape(3, 3),
        DYNAMIC | IREE,
    ),
    "keep_what_is_overwritten linalg shifted": (
        lambda x: (y := x + 1).slice_scatter(y[:-1], 0, 1),
        torch.arange(12.0).reshape(4, 3),
        DYNAMIC | IREE,
    ),
    "keep_what_is_overwritten linalg scattered": (
        lambda x: (y := x + 1).index_add(0, torch.arange(1, 6), y[:-1]),
        torch.arange(6.0),
        IREE,
    ),
    "write_to_own_tensor linalg": (
        counted_twice,
        (torch.arange(12).int() * 7 % 23).reshape(4, 3),
        DYNAMIC | IREE,
    ),
    "crop_to_one_window linalg": (
        lambda x: (torch.max_pool2d(x, 2), torch.conv2d(x, x[None, :, 1:, 1:], stride=2)),
        torch.arange(9.0).reshape(1, 3, 3),
        IREE,
    ),
    "crop_to_one_window linalg volume": (
        lambda x: torch.max_pool3d(x, 2),
        torch.arange(27.0).reshape(1, 3, 3, 3),
        IREE,
    ),
    "count_in_integers linalg": (
        lambda x: torch.arange(x.shape[0], dtype=torch.float64),
        I32,
        DYNAMIC | IREE,
    ),
    "unsigned_constant_result linalg": (lambda x: (x + 1, U8), I32, {}),
    "equal_branches linalg": (lambda x: torch.where(x[:, None] > 0, x, x), I32, {}),
    "equal_branches linalg of a maximum": (
        lambda x: torch.where(x[:, None] > 0, y := x.maximum(x), y.clone()),
        I32,
        {},
    ),
    "sum_of_no_products linalg": (lambda x: x @ x.mT, torch.ones(4, 0), IREE),
    "cat_of_nothing linalg": (lambda x: torch.cat([x[:, :0]] * 2, 1), torch.ones(3, 2), DYNAMIC),
    "product_with_a_mask stablehlo": (lambda x: (x > 0).int() * x, T([math.nan, -3, 2]), IREE),
    "pad_of_nothing tosa": (lambda x: torch.constant_pad_nd(x[:0], [1, 1], 7), I32, {}),
    "plain_options tosa": (lambda x: torch.ops.aten.slice(x, 0, None, -1), I32, {}),
    "plain_options stablehlo": (lambda x: x.div(x, rounding_mode=None), HALF, {}),
    "clamp_of_integers tosa": (lambda x: (x.relu(), x.clamp(-3, 2**30)), I32, {}),
    "float_to_int64 tosa": (lambda x: x.long(), T([-2.7, 3e10, -9.1e17, -(2.0**63)]), {}),
    "broadcast_shift stablehlo": (lambda x: x[:1] << T([1, 2], dtype=x.dtype), I32, {}),
    "index_of_integer tosa": (lambda x: x.argmax(), T([2**30, 2**30 + 1], dtype=torch.int32), {}),
    "index_of_float stablehlo": (lambda x: x.max(0)[1], T([math.nan, 0]), {}),
    "flatten_of_nothing linalg": (lambda x: x.repeat(0, 2), torch.ones(2, 3), DYNAMIC),
    "drop_idle_reshape stablehlo": (lambda x: x.index_fill(0, T([0]), x[1]), U8, {}),
    **{
        f"split_outer_products {target}": (distances, torch.arange(12.0).reshape(4, 3), IREE)
        for target in ("linalg", "tosa", "stablehlo")
    },
    "scatter_slice_by_cat stablehlo": (
        lambda x: torch.nn.functional.pad(x, (1, 2), "circular"),
        ONES[:, :3],
        {},
    ),
    "extreme_of_infinities tosa": (
        lambda x: (x.amax(1), x.amin(1), torch.max_pool2d(x[None], (1, 2))),
        T([[-math.inf] * 2, [math.inf] * 2, [1, -math.inf]]),
        {},
    ),
    "copy_strided_table linalg": (
        added_to_a_column,
        torch.arange(15.0).reshape(3, 5),
        DYNAMIC | IREE,
    ),
    "gather_strided_slices linalg": (
        lambda x: (wide := x.long()).slice_scatter(-wide[::2], step=2),
        torch.arange(9, dtype=torch.int32),
        IREE,
    ),
    "pad_unsigned_as_signed linalg": (
        lambda x: torch.nn.functional.pad(x, (1, -2), value=200),
        torch.ones(2, 2, 2, dtype=torch.uint8),
        {},
    ),
    "steps_through_a_constant linalg": (lambda x: x + T([1, 2, 3, 4, 5])[1::3], I32[:1], {}),
    "angle_of_zeros linalg": (lambda x: x.atan2(x.abs()), torch.zeros(2), IREE),
    "copy_strided_table linalg gathered": (strided_gather, torch.ones(50, 4), DYNAMIC | IREE),
    "hide_constant_sizes linalg": (
        lambda x: torch.searchsorted(*[x[x == x]] * 2),
        T([7]).short(),
        IREE,
    ),
    "store_widened_updates linalg": (
        lambda x: torch.zeros(5003).long().scatter(0, torch.arange(5003).flip(0), x.long() - 1),
        torch.arange(5003).int(),
        IREE,
    ),
    "fence_operands linalg": (filled_columns, torch.ones(5, 3), DYNAMIC | IREE),
    "sum_in_blocks tosa": (lambda x: x.expand(2**25).sum(), T([1.0]), {}),
    "state_aliasing linalg": (scattered, T([1.0, 2, 3]), {}),
    "copy_slices_with_gaps linalg": (SLICE_MLIR, torch.arange(4.0).reshape(2, 1, 2), {}),
    "call_the_c_library linalg": (lambda x: (x.expm1(), x.log1p()), T([1e-20]), {}),
}
# What a case raises without its workaround. Any other gives a wrong result.
ERRORS = {
    case: kind
    for kind, cases in {
        errors.Crash: "empty_result linalg; narrow_integers linalg; broadcast_shift; "
        "drop_idle_reshape; steps_through_a_constant; sum_of_no_products",
        errors.InvalidArgument: "reshape_in_linalg; reciprocal_of_zero",
        errors.Refusal: "shape_cast_in_tosa; complex_as_pairs tosa",
        errors.NoLowering: """empty_result_in_tosa; uint8_constant_in_tosa; trivial_reduction tosa;
            bitcast_in_linalg; drop_shape_hints; local_result; narrow_integers tosa;
            narrow_integers tosa bools; narrow_integers tosa trues; int64_to_float; cast_by_detour;
            gather_int64; copy_strided_table linalg gathered; fence_operands;
            empty_result_in_stablehlo; store_widened_updates; fence_constant_terms;
            crop_to_one_window; count_in_integers; unsigned_constant_result; equal_branches;
            pad_of_nothing; plain_options; clamp_of_integers; float_to_int64;
            compare_narrow tosa; complex_result; pad_in_int32; complex_as_pairs stablehlo;
            erf_of_float64; cat_of_nothing""",
        errors.WorkbenchError: """trivial_reduction stablehlo; negate_integer tosa; late_constant;
            honoured_form; state_aliasing; scatter_rows; flatten_of_nothing;
            scatter_slice_by_cat; reshape_in_linalg linalg rank 0;
            sign_of_remainder tosa; crop_to_one_window linalg volume""",
    }.items()
    for case in re.split(r";\s+", cases)
}
# A value that is mixed up may be a buffer's size, and IREE then stops.
MAY_OVERRUN = {"pass_values_by_globals linalg"}
# These are correct without the workaround that they name. Its other cases are not.
COVERED_TWICE = {
    *("common_dtype linalg", "narrow_integers linalg uint8", "count_every_term linalg of one"),
    *(f"common_dtype stablehlo {kind}" for kind in ("number", "bools", "any")),
    *(f"floor_divide_integer {target} int8" for target in ("linalg", "tosa")),
}
TESTED_APART = {
    *("compare_without_64_bits", "narrow_constant", "align_carried_values", "skip_if_idle"),
    *("gather_by_formulas", "drop_checks_in_kernels", "check_allocations", "check_range"),
    *("check_before_it_folds", "view_of_nothing", "tail_of_gelu"),
    *("convert_numbers_now", "write_to_a_copy", "sum_by_square_roots"),
    *("reveal_equal_tensors", "check_divisor", "concatenate_by_slices", "resize_in_tosa"),
    *("power_by_products", "power_inside_its_domain", "give_parts_own_kernels"),
    *("index_by_vectors", "product_in_int32", "show_factors"),
    *("gather_whole_vectors", "multiply_by_vectors", "peel_dynamic_loops"),
    *("divide_spare_lanes_by_one", "refuse_dynamic_regions", "check_channels"),
    "disguise_equal_tensors",
}
each_case = pytest.mark.parametrize("case", CASES)
pytestmark = pytest.mark.filterwarnings("ignore::workbench.errors.SubnormalWarning")


def assert_correct(case, disabled=""):
    (source, x, options), target = CASES[case], case.split()[1]
    program = emitted_without(disabled, source, x, target=target, dynamic="dynamic" in options)
    results = program.compile(options.get("runner", "jit"))(x)
    assert_same(results, source(x) if callable(source) else x)


@pytest.mark.parametrize("function", [lambda x: x * 2 + 1, torch.sum], ids=["elementwise", "sum"])
def test_stock_iree_peels_a_dynamic_loop(function):
    def is_peeled(disabled):
        program = emitted_without(disabled, function, I32, dynamic=True)
        flags = [*stock.DEVICE[:2], "--iree-llvmcpu-target-triple=x86_64-linux-gnu"]
        flags += ["--iree-llvmcpu-target-cpu=haswell", "--compile-to=executable-configurations"]
        return b"enable_loop_peeling" in iree.compiler.compile_str(program.mlir, extra_args=flags)

    assert is_peeled("") and not is_peeled("peel_dynamic_loops")
    run = stock.Compiled(wb.emit(function, I32, dynamic=True))
    for length in (1, 6, 67):
        assert_same(run(x := torch.arange(length, dtype=torch.int32)), function(x))


@each_target
@pytest.mark.parametrize("twin", [torch.clone, torch.sum, torch.max])
def test_where_of_scalars_that_turn_out_equal_has_the_conditions_shape(target, twin):
    def function(x, mask):
        return torch.where(mask, twin(x), x).sum(0), torch.where(mask, 2, 2).sum(0)

    inputs = T(2.0), T([True, False, True])
    assert_same(compiled(function, *inputs, target=target)(*inputs), (T(6.0), T(6)))


def test_where_broadcasts_complex_branches():
    def function(x, mask):
        return torch.where(mask, z := torch.complex(x, -x), z.clone()).imag.sum(0)

    inputs = T([2.0]), T([True, False, True])
    assert_same(compiled(function, *inputs)(*inputs), T(-6.0))


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda y, n: wb.branch(n == 0, lambda: [y], lambda: [y * 2])[0],
        lambda y, n: wb.loop(lambda _, z: (True, [z * 2], []), [y], count=n)[0][0],
    ],
    ids=["branch", "loop"],
)
def test_a_tensor_outlasts_the_region_that_passes_it_on(passed_on):
    def function(x, n):
        return (y := x + 1), passed_on(y, n) + x

    run = wb.emit(function, x := T([1.0, 2]), T(0)).compile("iree")
    assert_same(run(x, T(0)), (T([2.0, 3]), T([3.0, 5])))
    assert_same(run(x, T(1)), (T([2.0, 3]), T([5.0, 8])))


def test_a_selection_outlasts_its_broadcast():
    run = wb.emit(lambda x: (y := x[x > 0], y + x), x := T([1.0, 2])).compile("iree")
    assert_same(run(x), (x, T([2.0, 4])))


def test_a_product_with_zero_has_its_sign_on_tosa():
    def function(x):
        return x * 0.0, x * -0.0, torch.full((2,), -0.0) * x

    x = T([2.0, -3])
    for got, wanted in zip(compiled(function, x, target="tosa")(x), function(x), strict=True):
        assert_same(got.signbit(), wanted.signbit())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_log1p_and_expm1_keep_their_digits_on_tosa(dtype):
    def function(x):
        return x.log1p(), x.expm1()

    sizes = torch.cat([torch.logspace(-7, 1, 99), T([0, 0.2499, 0.25, 1, math.inf, math.nan])])
    x = torch.cat([sizes, -sizes]).to(dtype)
    close = {"rtol": 4 * torch.finfo(dtype).eps, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(compiled(function, x, target="tosa")(x), function(x), **close)


@each_target
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_long_sums_of_16_bit_floats(target, dtype):
    def function(x):
        image, large = x.reshape(1, 2, 64, 64), x * 64
        return (
            x.sum(1),
            x.int().sum(1, dtype=dtype),
            large.mean(1),
            torch.var_mean(large),
            torch.nn.functional.l1_loss(large, x * 32),
            torch.nn.functional.avg_pool2d(image * 64, 64),
            torch.conv2d(image, image),
            x[None] @ x.T[None],
        )

    program = wb.emit(function, x := ONES.to(dtype), target=target)
    assert "totals_in_float32" in program.repairs
    assert_same(program.compile()(x), function(x))


@each_target
@each_runner
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_remainders_and_rounded_quotients_of_floats_are_exact(target, runner, dtype):
    def function(a, b):
        # Eager torch rounds each step of a 16-bit `//`, and can be off by more than that gives.
        floors = a.float() // b, a // 0.1
        return a.fmod(b), a.fmod(0.1), a % b, a % -0.1, *floors, a.div(b, rounding_mode="trunc")

    sizes = T([0, 0.1, 0.3, 1, 1.9919077, 3, 7, 20, 41, 777.7, 6e4, math.inf, math.nan])
    b = torch.cat([sizes, -sizes]).to(dtype)
    got = compiled(function, a := b[:, None], b, target=target, runner=runner)(a, b)
    torch.testing.assert_close(got, function(a, b), rtol=0, atol=0, equal_nan=True)


@each_target
@each_runner
def test_powers_of_every_base(target, runner):
    def function(x, y):
        whole = y.nan_to_num(7, 8, -8).int()
        numbers = [x**n for n in (-4, -3, 4, 5.0, 300, 50_001)]
        return x**y, x**whole, (-2) ** y, 0**y, 1**y, *numbers

    sizes = T([0, 0.5, 0.99999994, 1, 1.0001, 2, 3, 7.3, 50_001, math.inf, math.nan])
    y = torch.cat([sizes, -sizes])
    got = compiled(function, x := y[:, None], y, target=target, runner=runner)(x, y)
    wanted = function(x, y)
    torch.testing.assert_close(got, wanted, rtol=2e-5, atol=1e-37, equal_nan=True)
    assert_same(got[0][wanted[0] == 0].signbit(), wanted[0][wanted[0] == 0].signbit())


@each_runner
def test_a_size_as_an_exponent(runner):
    x = T([-1.5, 2, 0.5])
    assert_same(
        compiled(lambda x: x ** x.shape[0], x, runner=runner, **DYNAMIC)(x).round(decimals=3), x**3
    )


@each_target
@each_runner
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_extremes_and_clamps_keep_nan_and_infinity(target, runner, dtype):
    def function(x, y):
        functional = torch.nn.functional
        of_two = x.maximum(y), x.minimum(y), x.clamp_min(y), x.clamp_max(y), x.clamp(y, y + 1)
        clamped = x.clamp(min=0), x.clamp(max=1.5), x.clamp(-1, 1), x.clamp(min=y), x.clamp(max=y)
        return *of_two, *clamped, x.relu(), functional.relu6(x), functional.hardtanh(x)

    y = T([math.nan, -math.inf, -2, 0.5, 7, math.inf]).to(dtype)
    got = compiled(function, x := y[:, None].repeat(1, 6), y, target=target, runner=runner)(x, y)
    torch.testing.assert_close(got, function(x, y), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("target", ["linalg", "stablehlo"])
def test_atan2_of_zeros_and_infinities_on_iree(target):
    sizes = T([0, 0.5, 7, math.inf, math.nan])
    x = torch.cat([sizes, -sizes])
    got = compiled(torch.atan2, y := x[:, None], x, target=target, **IREE)(y, x)
    torch.testing.assert_close(got, y.atan2(x), equal_nan=True)


@each_target
def test_iree_keeps_the_many_numbers_of_a_long_sum_apart(target):
    def function(x):
        polynomial = x
        for n in range(45):
            polynomial = polynomial * x + n / 7
        return polynomial.sum(1)

    x = torch.linspace(0, 1, 12).reshape(4, 3)
    torch.testing.assert_close(compiled(function, x, target=target, **IREE)(x), function(x))


@each_runner
def test_asinh_and_acosh_far_from_zero(runner):
    def function(x):
        return x.asinh(), x.acosh()

    sizes = torch.cat([torch.logspace(0, 38, 39), T([0, 0.5, math.inf, math.nan])])
    got = compiled(function, x := torch.cat([sizes, -sizes]), runner=runner)(x)
    torch.testing.assert_close(got, function(x), rtol=1e-6, atol=0, equal_nan=True)


@each_target
def test_a_remainder_is_exact_at_a_large_quotient(target):
    a = torch.logspace(0, 12, 500)
    assert_matches_eager(lambda a: (a % 0.1, (-a).fmod(2 * math.pi)), a, target=target)


def test_a_remainder_on_tosa_is_exact_at_any_quotient():
    """Eager torch's own float32 kernel gives NaN once the quotient overflows."""
    sizes = torch.cat([torch.logspace(-44, 38, 60), T([torch.finfo().max, 1, 3, 0, math.inf])])
    a, b = sizes[:, None], sizes
    got = compiled(lambda a, b: (a.fmod(b), a.fmod(3)), a, b, target="tosa")(a, b)
    wanted = a.double().fmod(b.double()).float(), a.double().fmod(3).float()
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


def test_a_view_of_nothing_keeps_a_dynamic_size():
    wb.decomposition("onnx.Flatten")(lambda x, *, axis: x.reshape(0, x.shape[3]))
    graph = "g (float[0,0,1,n,1] x) => (float[?,?] y) { z = Relu(x) y = Flatten<axis = 3>(z) }"
    runs = [emitted_without(name, onnx_model(graph)).compile() for name in ("", "view_of_nothing")]
    assert [run(torch.ones(0, 0, 1, 2, 1)).shape for run in runs] == [(0, 2), (0, 0)]


@each_target
@pytest.mark.parametrize("x", [I64, I32, I8, U8], ids=lambda x: str(x.dtype))
def test_fmod_of_integers(target, x):
    assert_matches_eager(lambda x: (x.fmod(3), x.fmod(x.flip(0))), x, target=target)


@each_target
def test_16_bit_floats_are_rounded_once(target):
    def function(x, scale):
        functional = torch.nn.functional
        scaled = x * 1e5, x * 1e-8, x / 100_000, 1e5 / x, x * scale, x / scale
        steps = x.sigmoid(), functional.elu(x), functional.selu(x), functional.leaky_relu(x, 1e-8)
        return *scaled, *steps, x.round(decimals=2), torch.logaddexp2(x, x.flip(0))

    inputs = T([-1778, -11.5, -1e-3, 1e-4, 0.003, 1.778, 1000]).half(), T(1e5)
    got = compiled(function, *inputs, target=target)(*inputs)
    torch.testing.assert_close(got, function(*inputs), rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("target", ["linalg", "stablehlo"])
def test_a_number_before_a_float64_keeps_its_digits(target):
    def function(x):
        return 0.1 - x, 7.3 % x, 1e10 / 3 // x, torch.div(0.1, x), torch.isin(7.3, x)

    assert_matches_eager(function, T([7.3, 3], dtype=torch.float64), target=target)


@pytest.mark.parametrize("case", ["common_dtype linalg negative", "narrow_integers linalg uint8"])
def test_a_program_names_a_workaround_that_was_made_before_folding(case):
    function, x, _ = CASES[case]
    assert case.split()[0] in wb.emit(function, x).repairs


def test_empty_vectors_are_joined_along_any_dimension():
    assert_matches_eager(lambda x: torch.cat([x[:0], x[:0]], 2), I32)


def test_functions_of_a_constants_sign():
    functions = torch.sign, torch.trunc, torch.frac, torch.nn.functional.softshrink
    assert_matches_eager(lambda x: [x + f(T([1.5, -2.5])) for f in functions], T([0.0, 0]))


@pytest.mark.parametrize(
    "options",
    [
        {"size": (8, 3)},
        {"scale_factor": 2.0, "mode": "bilinear"},
        {"size": (3, 16), "mode": "bilinear", "align_corners": True},
    ],
)
def test_an_upsampling_is_tosas_own_op(options):
    def function(x):
        return torch.nn.functional.interpolate(x, **options)

    program = wb.emit(function, x := torch.rand(1, 2, 5, 7), target="tosa")
    assert "tosa.resize" in program.mlir
    torch.testing.assert_close(program.compile()(x), function(x))


def test_a_slice_with_steps_is_written_on_stablehlo():
    assert_matches_eager(lambda x: x.slice_scatter(x[:2], 0, 1, 4, 2), I32, target="stablehlo")


def test_a_square_on_tosa_is_no_power():
    assert "tosa.pow" not in wb.emit(lambda x: x**2, HALF, target="tosa").mlir


def test_every_workaround_has_a_case():
    tested = {case.split()[0] for case in CASES.keys() - COVERED_TWICE} | TESTED_APART
    assert tested == workarounds.declared.keys()


@each_case
def test_correct_with_the_workaround(case):
    assert_correct(case)


@pytest.mark.slow  # only a new release of a compiler changes the outcome
@pytest.mark.parametrize("case", [case for case in CASES if case not in COVERED_TWICE])
def test_it_fails_without_the_workaround(case):
    name = case.split()[0]
    kind = ERRORS.get(case) or ERRORS.get(name, AssertionError)
    kinds = (kind, errors.WorkbenchError) if case in MAY_OVERRUN else (kind,)
    with pytest.raises(kinds) as raised:
        assert_correct(case, disabled=name)
    assert raised.type in kinds


@each_runner
def test_the_first_extreme_or_nan_of_long_rows(runner):
    x = wb.Draw(0).integers([70, 301], -9, 9).float()
    x[3, 200:], x[4], x[5] = math.nan, -math.inf, math.inf
    assert_matches_eager(
        lambda x: (*x.max(1), x.argmin(0), (x > 8).byte().argmax(1)), x, runner=runner
    )


@each_runner
def test_a_large_product_of_integers_wraps_around(runner):
    a, b = (wb.Draw(0).integers(shape, -(2**20), 2**20).int() for shape in ([130, 771], [771, 90]))
    assert_matches_eager(
        lambda a, b: (a @ b, a[None] @ b[None], a.long() @ b.long()), a, b, runner=runner
    )


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_iree_multiplies_integers_of_dynamic_sizes(dtype):
    x = torch.arange(20, dtype=dtype).reshape(4, 5)
    assert_matches_eager(lambda x: x @ x.mT, x, runner="iree", dynamic=True)


def test_iree_writes_a_part_at_an_odd_offset():
    model = onnx_model("g (float[a, b, c] x, int64[2] axes) => (y) { y = ReduceMax(x, axes) }", 19)
    x = torch.arange(105.0).reshape(3, 5, 7)
    assert_same(wb.emit(model).compile("iree")(x, T([-1, 0])), x.amax([0, 2], keepdim=True))


def test_iree_compiles_a_chain_of_gathers_of_one_number():
    run = wb.emit(torch.bucketize, T(1.5), torch.arange(5.0)).compile("iree", timeout=30)
    assert_same(run(T(1.5), torch.arange(5.0)), T(2))


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
def test_unsigned_values_to_pad_with(target):
    def function(x):
        pad = torch.nn.functional.pad
        return pad(x, (1, -1), value=200), pad(x > 3, (0, 1), value=2)

    x = T([1, 2], dtype=torch.uint8)
    got = wb.emit(function, x, target=target).compile("jit")(x)
    assert [y.tolist() for y in got] == [[200, 1], [False, False, True]]


def test_a_divisor_that_stablehlo_would_ignore():
    def pooled(x):
        return torch.nn.functional.avg_pool3d(x, 2, divisor_override=3)

    x = torch.ones(1, 1, 2, 2, 2)
    assert_matches_eager(pooled, x, target="stablehlo")
    assert compiled(pooled, x, target="stablehlo", decompose=False)(x) != pooled(x)


def test_a_broadcast_that_may_be_idle_is_under_a_branch():
    def has_branch(disabled):
        return "cf.cond_br" in emitted_without(disabled, torch.add, I32, I32, dynamic=True).mlir

    assert has_branch("") and not has_branch("skip_if_idle")


def test_the_jit_copies_a_loops_buffers_unless_they_are_aligned():
    def copies(disabled):
        code = (
            emitted_without(disabled, with_rows, T([1.0, 2])).compile()._steps[-1].build.artifact[0]
        )
        return jobs.call("ir.printing.to_text", code, {}, stage="test").count(
            "call @workbench_malloc"
        )

    assert copies("align_carried_values") > copies("")


@pytest.mark.parametrize(
    ("workaround", "function"),
    [
        ("compare_without_64_bits", lambda x: x < 3),
        ("narrow_constant", lambda x: x + torch.arange(4, dtype=torch.int32)),
    ],
)
def test_int32_needs_no_tosa_extension(workaround, function):
    assert wb.emit(function, I32, target="tosa").tosa.extensions == ()
    assert emitted_without(workaround, function, I32, target="tosa").tosa.extensions == ("int64",)


@pytest.mark.parametrize(
    ("workaround", "x", "index"),
    [("check_range", I32, T([4, 0])), ("check_before_it_folds", I32[:1], T([1]))],
)
def test_an_index_out_of_range_is_noticed(workaround, x, index):
    def run(disabled):
        program = emitted_without(disabled, lambda x, i: x.index_select(0, i), x, index)
        return program.compile("iree")(x, index)

    with pytest.raises(errors.InvalidArgument, match="out of range"):
        run("")
    assert run(workaround).shape == index.shape


@each_target
@each_runner
def test_an_empty_uint8_result(target, runner):
    assert_matches_eager(lambda x, i: x[i], U8, I64[:0], target=target, runner=runner)


@pytest.mark.parametrize("shape", ["1,576", "?,?"])
def test_a_wide_reflection_on_iree(shape):
    """Whether it fails without `gather_by_formulas` depends on the processor's vector width."""
    graph = f"""g (float[{shape}] x) => (float[?,?] y) <int64[4] pads = {{0, 2, 0, 64}}> {{
        y = Pad<mode = "reflect">(x, pads)
    }}"""
    x = torch.arange(576.0)[None]
    expected = torch.nn.functional.pad(x, (2, 64), "reflect")
    assert_same(compiled(onnx_model(graph, opset=19), x, **IREE)(x), expected)


def test_views_of_an_empty_batch_beside_dynamic_sizes():
    graph = """g (float[0, 1, a] x, float[1, b, a] w, float[1, b, c] r) => (y, h) {
        y, h = LSTM<hidden_size = 7, layout = 1>(x, w, r)
    }"""
    inputs = torch.ones(0, 1, 2), torch.ones(1, 28, 2), torch.ones(1, 28, 7)
    expected = torch.ones(0, 1, 1, 7), torch.ones(0, 1, 7)
    assert_same(wb.emit(onnx_model(graph, opset=19)).compile()(*inputs), expected)
    assert_matches_eager(lambda x: x.view(2, 0), torch.ones(0, 3, dtype=torch.complex64))


def test_a_view_of_nothing_with_dynamic_sizes():
    assert_matches_eager(
        lambda x: torch.kthvalue(x, 1, 0, True), U8.new_ones(3, 0, 2), dynamic=True
    )
    with pytest.raises(wb.WorkbenchError, match="ambiguous"):
        compiled(lambda x: x.reshape(-1, x.shape[1]), torch.ones(2, 3, 4), dynamic=True)(
            torch.ones(2, 0, 4)
        )


def test_the_tail_of_gelu_on_stablehlo():
    def error(disabled):
        run = emitted_without(disabled, torch.nn.functional.gelu, x, target="stablehlo").compile()
        return (run(x) / torch.nn.functional.gelu(x.double()) - 1).abs().max()

    x = torch.linspace(-5, -1, 50)
    assert error("") < 1e-5 and error("tail_of_gelu") > 1e-3


@each_target
def test_a_number_takes_the_dtype_of_the_tensor_it_is_compared_with(target):
    def function(u, h):
        return u == -56, u > -1, u < 300, h == 0.1, h.bfloat16() >= 0.1

    assert_matches_eager(function, U8, T([0.1, 3]).half(), target=target)


def stock_import(function, x, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return fx.export_and_import(module, x, **options).operation


def test_the_importer_still_needs_our_help():
    def asserting(x):
        torch._assert_async(x.sum() > 0, "positive")
        return x + 1

    assert "assert" not in str(stock_import(asserting, I32))
    for function, x, options in [
        (lambda x: torch.kthvalue(x, 1), T(1.0), {}),
        (lambda x: x // x.shape[0], I32, {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)}),
    ]:
        with pytest.raises(Exception, match=r"Verification failed"):
            stock_import(function, x, **options).verify()


def test_a_negative_alpha_of_bools_is_true():
    assert_matches_eager(lambda x: x.add(x, alpha=-1), FLAGS)


def test_iree_keeps_two_constant_results_apart():
    def function(x):
        ones = x.logical_and(x).cumprod(0)
        return ones.argmin(), (ones >= ones.argmin()).bitwise_or(-1), x << 3

    assert_matches_eager(function, T([[249]], dtype=torch.uint8), **IREE)
