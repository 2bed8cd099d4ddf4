"""Repairs of what upstream lowers wrongly or not at all. Each target's record names its own.

Each has a case in tests/worker/test_repairs.py that fails once upstream no longer needs it.
"""

from collections.abc import Callable, Collection, Iterable

from torch_mlir import ir

from workbench.targets import Target
from workbench.worker import steps
from workbench.worker.ir import mlir
from workbench.worker.repairs import (
    arithmetic,
    broadcasting,
    comparisons,
    division,
    extremes,
    folding,
    in_tosa,
    indices,
    long_sums,
    loops,
    powers,
    promotion,
    shapes,
    widening,
)

# A repair looks at one op. It edits it in place, or returns the value that replaces its result.
Repair = Callable[[ir.Operation], ir.Value | None]

MEND_WRONG_VALUES = {
    comparisons.compare_narrow,
    arithmetic.negate_integer,
    arithmetic.add_int64_in_tosa,
    arithmetic.product_with_zero,
    arithmetic.series_near_zero,
    division.floor_divide_integer,
    division.floor_divide_float,
    division.exact_fmod,
    division.sign_of_remainder,
    division.truncate_quotient,
    extremes.keep_nan,
    extremes.keep_infinity,
    powers.power_of_any_base,
    powers.power_as_root,
    powers.root_of_minus_infinity,
    powers.inverse_hyperbolic,
    promotion.common_dtype,
    arithmetic.shift_past_the_width,
    widening.narrow_integers,
    widening.totals_in_float32,
    widening.products_in_float32,
    widening.steps_in_float32,
    widening.factor_in_float32,
    widening.quotient_in_float32,
}
ONE_WIDE_DTYPE: list[Repair] = [
    widening.factor_in_float32,
    promotion.common_dtype,
    widening.totals_in_float32,
    widening.steps_in_float32,
    widening.narrow_integers,
]
BEFORE_FOLDING: list[Repair] = [
    *ONE_WIDE_DTYPE,
    comparisons.equal_to_itself,
    division.exact_fmod,
    powers.power_as_root,
    folding.divide_negative_constant,
    indices.check_before_it_folds,
]
AFTER_TOSA: list[Repair] = [
    in_tosa.narrow_constant,
    in_tosa.late_constant,
    in_tosa.cast_by_detour,
    in_tosa.int64_to_float,
    in_tosa.drop_idle_cast,
    in_tosa.gather_int64,
]


def before_folding(module: ir.Module) -> list[str]:
    """Before each round of the torch pipeline, of what its own rewrites get wrong."""
    return apply(module, BEFORE_FOLDING)


def in_torch(module: ir.Module, target: Target, may_broadcast: Collection[str]) -> list[str]:
    """For the `torch` stage itself, which people take to their own compiler."""
    for loop in mlir.walk(module, "torch.prim.Loop", order=ir.WalkOrder.POST_ORDER):
        with ir.InsertionPoint(loop), loop.location:
            loops.honoured_form(loop)
    for gather in mlir.walk(module, *indices.GATHERS):
        with ir.InsertionPoint(gather), gather.location:
            indices.check_range(gather)
    broadcasting.stretch_ones(module, () if target.is_static else may_broadcast)
    long_sum = long_sums.sum_in_padded_blocks if target.is_static else long_sums.sum_in_blocks
    # The first are for the ops that the last round made.
    return apply(module, [*ONE_WIDE_DTYPE, arithmetic.shift_past_the_width, long_sum])


def before_lowering(module: ir.Module, target: Target) -> list[str]:
    shapes.drop_shape_hints(module)
    applied = apply(module, [steps.resolve(f"repairs.{name}") for name in target.repairs])
    mlir.erase_unused(module)
    return applied


def after_tosa(module: ir.Module, asked_for_float64: bool) -> None:
    mlir.run_passes(module, "func.func(tosa-arith-const-to-tosa-const)")
    if not asked_for_float64:
        in_tosa.narrow_float64(module)
    apply(module, AFTER_TOSA)
    mlir.erase_unused(module)
    mlir.run_passes(module, "cse")


def apply(module: ir.Module, repairs: Iterable[Repair]) -> list[str]:
    """Returns the names of the repairs of wrong values that found something to mend."""
    applied = []
    ops = mlir.walk(module)
    for repair in repairs:
        replaced = False
        for op in ops:
            if op.name.startswith("torch.constant.") or not len(op.results):
                continue
            with ir.InsertionPoint(op), op.location:
                replacement = repair(op)
            if replacement is not None:
                op.result.replace_all_uses_with(replacement)
                op.erase()
                replaced = True
        count, ops = len(ops), mlir.walk(module)
        if repair in MEND_WRONG_VALUES and (replaced or len(ops) != count):
            applied.append(repair.__name__)
    return applied
