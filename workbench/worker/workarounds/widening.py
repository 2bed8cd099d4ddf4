"""Workarounds, in the torch dialect, that do an op in a wider dtype.

Upstream is reliable on 32 and 64 bits. On fewer it reads uint8 as signed, starts a maximum of bools
from -1, rounds every step of 16-bit floats, or crashes.
"""

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import integer, producer_of
from workbench.worker.ir import mlir, values
from workbench.worker.ir.values import HALVES, constant_of, dtype_of, retyped, tensor_of
from workbench.worker.workarounds.arithmetic import ADDITIONS
from workbench.worker.workarounds.declaring import Phase, workaround

_WIDER = {**dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32"), "uint32": "int64"}
_MASKS = {"uint8": 2**8 - 1, "uint16": 2**16 - 1, "uint32": 2**32 - 1}
_ON_BOOLS = primitives.LOGICAL | primitives.BITWISE
_COMPUTING = primitives.ELEMENTWISE | primitives.REDUCTIONS | primitives.CONTRACTIONS
_CASTS = ("aten.to.dtype", "prims.convert_element_type")
# The position of the operand that names the result's dtype.
_DTYPE_OPERAND = {
    **dict.fromkeys((*_CASTS, "aten.zeros", "aten.ones", "aten.sum", "aten.prod"), 1),
    **dict.fromkeys(("aten.scalar_tensor", "aten.arange", "aten.empty.memory_format"), 1),
    **dict.fromkeys(("aten.full", "aten.full_like", "aten.arange.start", "aten.new_empty"), 2),
    "aten.empty_like": 1,
    "aten.empty_strided": 2,
    **dict.fromkeys(("aten.arange.start_step", "aten.sum.dim_IntList", "aten.prod.dim_int"), 3),
}


@workaround(
    Phase.DTYPES, "aten.sum aten.sum.* aten.prod aten.prod.* aten.avg_pool?d", reported=True
)
def totals_in_float32(op: ir.Operation) -> None:
    """16-bit floats are added up in 16 bits, where 2,048 + 1 is 2,048."""
    if "unknown" not in (dtype_of(op.operands[0]), dtype_of(op.result)):
        op.operands[0] = tensor_of(op.operands[0], dtype_of(op.result))
        _widen_halves(op)


@workaround(Phase.DTYPES, "aten.arange*", on="linalg")
def count_in_integers(op: ir.Operation) -> None:
    """The length of a dynamic `arange` of floats is computed in floats, which IREE's VM lacks."""
    bounds = list(op.operands)[: _DTYPE_OPERAND.get(mlir.op_name(op), 0)]
    is_whole = all(str(bound.type) == "!torch.int" for bound in bounds)
    if is_whole and None in map(constant_of, bounds) and dtype_of(op.result) in values.FLOATS:
        _widen(op, dtype_of(op.result), "int64")


@workaround(Phase.DTYPES, [*ADDITIONS, "aten.sigmoid", "aten.gelu", "aten.arange*"], reported=True)
def steps_in_float32(op: ir.Operation) -> None:
    """Each step is rounded to 16 bits, where e¹² is infinite. Torch rounds these ops once."""
    if mlir.op_name(op) not in ADDITIONS or constant_of(op.operands[2]) != 1:
        _widen_halves(op)


@workaround(Phase.DTYPES, {*_CASTS, *primitives.CREATIONS, *_COMPUTING}, reported=True)
def narrow_integers(op: ir.Operation) -> None:
    """Below 32 bits, unsigned integers are read as signed, and arithmetic fails or crashes."""
    name, dtypes = mlir.op_name(op), {*map(dtype_of, [*op.operands, *op.results])}
    if name in ("aten.any", "aten.all"):  # whose operand is bool by now
        return _widen(op, "uint8", "bool")
    if name in _CASTS:
        narrow = _of_a_cast(op)
    elif name in primitives.CREATIONS:
        narrow = dtypes if "arange" in name else dtypes & _MASKS.keys()
    elif "unknown" not in map(dtype_of, op.results):
        narrow = dtypes - {"bool"} if name in _ON_BOOLS or _is_test_for_zero(op) else dtypes
    else:
        return
    for dtype in sorted(narrow & _WIDER.keys()):
        _widen(op, dtype, _WIDER[dtype])


def _is_test_for_zero(op: ir.Operation) -> bool:
    return op.name == "torch.aten.ne.Scalar" and constant_of(op.operands[1]) == 0


def _of_a_cast(op: ir.Operation) -> set[str]:
    """From unsigned it extends the sign. To it, it stops at the signed range, or folds wrongly."""
    old, new = dtype_of(op.operands[0]), dtype_of(op.result)
    if old == new or "unknown" in (old, new):
        return set()
    if old in _MASKS and not all(_is_mask(use.owner.operation, old) for use in op.result.uses):
        return {old, new} & _MASKS.keys()
    if new in _MASKS and not _is_mask(producer_of(op.operands[0]), new):
        return {new}
    return {new} if "float" in old and new != "bool" else set()


def _is_mask(op: ir.Operation | None, dtype: str) -> bool:
    is_and = op is not None and op.name == "torch.aten.bitwise_and.Scalar"
    return is_and and constant_of(op.operands[1]) == _MASKS[dtype]  # type: ignore[union-attr]


@workaround(Phase.REWRITING, primitives.CONTRACTIONS, on="stablehlo", reported=True)
def products_in_float32(op: ir.Operation) -> None:
    """A matrix product or a convolution of 16-bit floats adds up in 16 bits."""
    _widen_halves(op)


@workaround(Phase.REWRITING, "aten.convolution", on="tosa", fault="MLIR", reported=True)
def depthwise_in_float32(op: ir.Operation) -> None:
    """A depthwise convolution of 16-bit floats adds up in 16 bits, whatever its `acc_type` is."""
    if constant_of(op.operands[8]) != 1:
        _widen_halves(op)


@workaround(Phase.REWRITING, "aten.div.*", on="tosa", reported=True)
def quotient_in_float32(op: ir.Operation) -> None:
    """A division multiplies by the reciprocal, which in 16 bits is inexact, or infinite."""
    _widen_halves(op)


@workaround(Phase.DTYPES, "aten.constant_pad_nd")
def pad_unsigned_as_signed(op: ir.Operation) -> None:
    """The value to pad with is cast as signed, so that 200.0 is no uint8 and 1.0 is not true."""
    if (dtype := dtype_of(op.result)) in (*_MASKS, "bool") and constant_of(op.operands[2]) != 0:
        if dtype == "bool" and constant_of(op.operands[2]) is not None:
            op.operands[2] = integer(1)
        _widen(op, dtype, _WIDER[dtype])


@workaround(Phase.REWRITING, "aten.constant_pad_nd", on="tosa")
def pad_in_int32(op: ir.Operation) -> None:
    """A pad of int16 has no lowering."""
    _widen(op, "int16", "int32")


def _widen_halves(op: ir.Operation) -> None:
    if (dtype := dtype_of(op.result)) in HALVES:
        _widen(op, dtype, "float32")


def _widen(op: ir.Operation, narrow: str, wide: str) -> None:
    """The users of its results get them converted back."""
    for position, x in enumerate(op.operands):
        if dtype_of(x) == narrow:
            x = values.converted(x, wide)
            op.operands[position] = values.masked(x, _MASKS[narrow]) if narrow in _MASKS else x
    name = mlir.op_name(op)
    for result in [] if name in primitives.COMPARISONS | primitives.LOGICAL else op.results:
        if dtype_of(result) != narrow:
            continue
        if name in _DTYPE_OPERAND:
            op.operands[_DTYPE_OPERAND[name]] = values.dtype_number(wide)
        result.set_type(retyped(result, wide))
        users = [(use.owner, use.operand_number) for use in result.uses]
        with ir.InsertionPoint.after(op):
            back = values.masked(result, _MASKS[narrow]) if narrow in _MASKS else result
            back = values.converted(back, narrow)
        for user, position in users:
            user.operands[position] = back
