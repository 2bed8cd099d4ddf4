"""Type promotion, spelled out in the torch dialect, so that upstream sees operands of one dtype."""

import numpy as np
from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import create, integer, producer_of, real
from workbench.worker.ir import mlir
from workbench.worker.ir.values import (
    FLOATS,
    HALVES,
    constant_of,
    dtype_of,
    retyped,
    tensor_of,
    type_of,
)
from workbench.worker.workarounds.declaring import Phase, workaround

_SCALINGS = "aten.mul.Tensor aten.mul.Scalar aten.div.Tensor* aten.div.Scalar*"
_PROMOTING = primitives.ELEMENTWISE - primitives.LOGICAL | {"aten.where.self"}


@workaround(Phase.DTYPES, _SCALINGS, reported=True)
def factor_in_float32(op: ir.Operation) -> ir.Value | None:
    """A single factor or divisor is rounded to 16 bits first, so `x / 100_000` is 0."""
    (x, factor, *mode), dtype = op.operands, dtype_of(op.result)
    if dtype not in HALVES or type_of(factor).shape:
        return None
    if dtype_of(factor) in (dtype, "unknown") or dtype_of(x) == "unknown":
        return None
    x = tensor_of(tensor_of(x, dtype), "float32")
    factor = tensor_of(factor, "float32") if dtype_of(factor) else factor
    return tensor_of(create(op.name, retyped(op.result, "float32"), x, factor, *mode), dtype)


@workaround(Phase.DTYPES, {*_PROMOTING, "aten.cat", "aten.any", "aten.all"}, reported=True)
def common_dtype(op: ir.Operation) -> None:
    """With mixed dtypes, true counts as -1 and a uint8 of 128 as -128, and rank 0 never narrows."""
    if (name := mlir.op_name(op)) == "aten.cat":
        _of_a_list(op)
    if name in ("aten.any", "aten.all") and _is_real(op.operands[0]):
        op.operands[0] = tensor_of(op.operands[0], "bool")
    if name not in _PROMOTING:
        return
    operands = dict(list(enumerate(op.operands))[name == "aten.where.self" :])
    given = [x for x in operands.values() if type_of(x).dtype != "unknown" or _is_tensor(x)]
    if not all(map(_is_real, [*given, op.result])):
        return
    dtype = _promoted(*given) if name in primitives.COMPARISONS else dtype_of(op.result)
    for position, x in operands.items():
        if x in given and not _is_a_count(name, position, x):
            op.operands[position] = _number(x, dtype) if type_of(x).scalar else tensor_of(x, dtype)


def _is_a_count(name: str, position: int, x: ir.Value) -> bool:
    """An exponent, or an `alpha` of 1, for which upstream has a shorter lowering."""
    is_alpha = position == 2 and name.startswith(("aten.add", "aten.sub", "aten.rsub"))
    return (name, position) == ("aten.pow.Tensor_Scalar", 1) or (is_alpha and constant_of(x) == 1)


def _is_tensor(x: ir.Value) -> bool:
    return "tensor" in str(x.type)


def _is_real(x: ir.Value) -> bool:
    return not type_of(x).dtype.startswith(("complex", "unknown"))


def _of_a_list(op: ir.Operation) -> None:
    listed = producer_of(op.operands[0])
    if not (listed and listed.name == "torch.prim.ListConstruct"):
        return
    parts, dtype = list(listed.operands), dtype_of(op.result)
    if all(map(_is_real, [*parts, op.result])) and {*map(dtype_of, parts)} != {dtype}:
        converted = [tensor_of(x, dtype) for x in parts]
        op.operands[0] = create(listed.name, listed.result.type, *converted)


def _number(x: ir.Value, dtype: str) -> ir.Value:
    """Upstream folds an integer beside floats as unsigned, and does not wrap it to a narrow one."""
    if not isinstance(number := constant_of(x), int):
        return _computed(x, dtype) if str(x.type) == "!torch.int" else x
    if dtype in FLOATS:
        return real(number)
    wrapped = int(number if dtype == "uint64" else np.int64(number).astype(dtype))
    return x if wrapped == number and type_of(x).dtype == "int64" else integer(wrapped)


def _computed(x: ir.Value, dtype: str) -> ir.Value:
    """An integer that is no constant, or is not yet folded to one."""
    if dtype in FLOATS:
        return create("torch.aten.Float.Scalar", "!torch.float", x)
    if dtype == "bool" or (limits := np.iinfo(dtype)).bits == 64:
        return x

    def step(name: str, *operands: ir.Value) -> ir.Value:
        return create(f"torch.aten.{name}.int", x.type, *operands)

    period = integer(2**limits.bits)
    turns = step("floordiv", step("sub", x, integer(limits.min)), period)
    return step("sub", x, step("mul", turns, period))


def _promoted(*given: ir.Value) -> str:
    """The highest kind wins. Within it, a tensor outranks one of rank 0, and that a number."""

    def rank(x: ir.Value) -> tuple[int, int]:
        shape, dtype, is_number = type_of(x)
        kind = 2 if dtype in FLOATS else int(dtype != "bool")
        return kind, 0 if is_number else 1 + bool(shape)

    highest = max(map(rank, given))
    dtypes = {type_of(x).dtype for x in given if rank(x) == highest}
    if highest == (2, 0):
        return "float32"
    if "bfloat16" in dtypes and len(dtypes) > 1:
        dtypes = dtypes - {"bfloat16"} | {"float32"}
    return dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes).name
