"""Repairs for primitives that upstream lowers wrongly or not at all. They run in the worker.

Each has a test in tests/test_workarounds.py that fails once upstream no longer needs it.
"""

from collections.abc import Callable, Iterable

from torch_mlir import ir

from workbench.compiler.workarounds import arithmetic, in_tosa, loops, shapes
from workbench.runtime import mlir

# A repair looks at one op. It edits it in place, or returns the value that replaces its result.
Repair = Callable[[ir.Operation], ir.Value | None]

# In order: a repair may make ops that a later one has to mend.
_BEFORE: dict[str, list[Repair]] = {
    "linalg": [
        shapes.empty_result,
        arithmetic.zero_by_bits,
        arithmetic.compare_narrow,
        arithmetic.widen_uint8,
        arithmetic.negate_integer,
        arithmetic.floor_divide_integer,
        shapes.bitcast_in_linalg,
        shapes.reshape_in_linalg,
        loops.local_result,
    ],
    "tosa": [
        shapes.empty_result_in_tosa,
        shapes.shape_cast_in_tosa,
        arithmetic.compare_narrow,
        arithmetic.widen_uint8,
        arithmetic.negate_integer,
        arithmetic.floor_divide_integer,
        shapes.uint8_constant_in_tosa,
        arithmetic.compare_without_64_bits,
        arithmetic.add_int64_in_tosa,
    ],
    "stablehlo": [
        shapes.empty_result_in_stablehlo,
        arithmetic.zero_by_bits,
        arithmetic.compare_narrow,
        arithmetic.floor_divide_integer,
    ],
}
_OF_WRONG_VALUES = {
    arithmetic.compare_narrow,
    arithmetic.widen_uint8,
    arithmetic.negate_integer,
    arithmetic.floor_divide_integer,
    arithmetic.add_int64_in_tosa,
}
_AFTER_TOSA: list[Repair] = [
    in_tosa.narrow_constant,
    in_tosa.late_constant,
    in_tosa.cast_by_detour,
    in_tosa.drop_idle_cast,
    in_tosa.gather_int64,
]


def in_torch(code: bytes) -> bytes:
    """For the `torch` stage itself, which people take to their own compiler."""
    with mlir.opened(code) as module:
        for loop in mlir.walk(module, "torch.prim.Loop", order=ir.WalkOrder.POST_ORDER):
            with ir.InsertionPoint(loop), loop.location:
                loops.honoured_form(loop)
        return mlir.save(module)


def before_lowering(code: bytes, target: str) -> tuple[bytes, list[str]]:
    """Also the names of the repairs of arithmetic that found something to mend."""
    with mlir.opened(code) as module:
        for hint in mlir.walk(module, "torch.bind_symbolic_shape"):  # only IREE can lower these
            hint.erase()
        applied = _apply(module, _BEFORE[target])
        mlir.erase_unused(module)
        return mlir.save(module), [r.__name__ for r in applied if r in _OF_WRONG_VALUES]


def after_tosa(code: bytes, asked_for_float64: bool) -> bytes:
    with mlir.opened(code) as module:
        mlir.run_passes(module, "func.func(tosa-arith-const-to-tosa-const)")
        results = (str(result.type) for op in mlir.walk(module) for result in op.results)
        # TOSA has no float64, yet upstream computes a variance in it.
        if not asked_for_float64 and any(result.endswith("f64>") for result in results):
            mlir.run_passes(module, "func.func(tosa-narrow-f64-to-f32{aggressive-rewrite})")
        _apply(module, _AFTER_TOSA)
        mlir.erase_unused(module)
        mlir.run_passes(module, "cse")
        return mlir.save(module)


def _apply(module: ir.Module, repairs: Iterable[Repair]) -> list[Repair]:
    applied = []
    ops = mlir.walk(module)
    for repair in repairs:
        replaced = False
        for op in ops:
            if not len(op.results):
                continue
            with ir.InsertionPoint(op), op.location:
                replacement = repair(op)
            if replacement is not None:
                op.result.replace_all_uses_with(replacement)
                op.erase()
                replaced = True
        count, ops = len(ops), mlir.walk(module)
        if replaced or len(ops) != count:
            applied.append(repair)
    return applied
