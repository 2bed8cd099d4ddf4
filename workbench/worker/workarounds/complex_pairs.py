"""Complex tensors as pairs of real ones, on the targets for which upstream lowers no complex op.

Each op is replaced by an `aten.complex` of its two parts, which its users then take apart.
"""

from torch_mlir import ir

from workbench.support.common import primitives
from workbench.support.common.build import create, integer, producer_of, real
from workbench.worker.ir import mlir, values
from workbench.worker.ir.expressions import Tensor, aten, where
from workbench.worker.ir.values import PARTS, constant_of, dtype_of, tensor_of, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

Pair = tuple[Tensor, Tensor]
_LINEAR = primitives.MOVES - {"aten.constant_pad_nd"} | {"aten.neg"}
_SUMS = ("aten.sum", "aten.sum.dim_IntList")


@workaround(Phase.REWRITING, "aten.*", on="tosa stablehlo")
def complex_as_pairs(op: ir.Operation) -> ir.Value | None:
    """No op on complex numbers has a lowering."""
    if len(op.results) != 1 or not any("complex" in str(x.type) for x in [*op.operands, op.result]):
        return None
    name, result = mlir.op_name(op), op.result
    if name == "aten.complex" or not (dtype := PARTS.get(dtype_of(result))):
        return _to_reals(name, op)
    if not all(map(_can_be_split, _tensors_of(op))):
        return None
    if name in _LINEAR or (name in _SUMS and str(op.operands[-1].type) == "!torch.none"):
        parts = tuple(_on_part(op, n, dtype) for n in (0, 1))
    elif not (parts := _computed(name, op, dtype) or ()):
        return None
    return create("torch.aten.complex", result.type, *(_spread(x, result) for x in parts))


@workaround(Phase.CONVERTING, "aten.complex", on="stablehlo")
def complex_result(op: ir.Operation) -> ir.Value | None:
    """`aten.complex` has no lowering."""
    parts = [values.to_builtin(x) for x in _split(op.result)]
    return values.as_result(op, create("stablehlo.complex", values.builtin_type(op.result), *parts))


def _to_reals(name: str, op: ir.Operation) -> ir.Value | None:
    if name == "aten.complex" or not _can_be_split(op.operands[0]):
        return None
    if name in ("aten.real", "aten.imag"):
        return _split(op.operands[0])[name == "aten.imag"]
    if name == "aten.view_as_real":
        column = type_of(op.result)._replace(shape=(*type_of(op.operands[0]).shape, 1)).mlir
        parts = [
            create("torch.aten.unsqueeze", column, x, integer(-1)) for x in _split(op.operands[0])
        ]
        return values.concatenated(parts, len(type_of(op.result).shape) - 1, op.result.type)
    if name == "aten.abs":
        a, b = map(abs, _split(op.operands[0]))
        large, small = aten("maximum", a, b), aten("minimum", a, b)
        ratio = where(small == large, 1, small / large)
        return large * aten("sqrt", ratio * ratio + 1)
    return None


def _computed(name: str, op: ir.Operation, dtype: str) -> Pair | None:
    first, kind = op.operands[0], name.split(".")[1]
    if kind == "view_as_complex":
        last, part = len(type_of(op.result).shape), values.retyped(op.result, dtype)
        columns = (values.sliced(first, last, n, n + 1) for n in (0, 1))
        a, b = (create("torch.aten.squeeze.dim", part, x, integer(last)) for x in columns)
        return Tensor(a), Tensor(b)
    if kind == "polar":
        size, angle = map(Tensor, op.operands)
        return size * aten("cos", angle), size * aten("sin", angle)
    if kind not in ("to", "exp", "add", "sub", "mul", "div"):
        return None
    a, b = _split(first, dtype)
    if kind == "exp":
        return aten("exp", a) * aten("cos", b), aten("exp", a) * aten("sin", b)
    if kind == "to":
        return a, b
    c, d = _split(op.operands[1], dtype)
    if kind in ("add", "sub"):
        if constant_of(alpha := op.operands[2]) != 1:
            c, d = c * tensor_of(alpha, dtype), d * tensor_of(alpha, dtype)
        return (a + c, b + d) if kind == "add" else (a - c, b - d)
    if kind == "mul":
        return a * c - b * d, a * d + b * c
    scale = aten("maximum", abs(c), abs(d))  # whose square might overflow
    c, d = c / scale, d / scale
    size = (c * c + d * d) * scale
    return (a * c + b * d) / size, (b * c - a * d) / size


def _tensors_of(op: ir.Operation) -> list[ir.Value]:
    return list(op.operands[0].owner.operands if op.name == "torch.aten.cat" else op.operands)


def _can_be_split(x: ir.Value) -> bool:
    maker = producer_of(x)
    return dtype_of(x) not in PARTS or not maker or maker.name == "torch.aten.complex"


def _split(x: ir.Value, dtype: str = "") -> Pair:
    dtype = dtype or PARTS[dtype_of(x)]
    if dtype_of(x) not in PARTS:
        parts = [x := tensor_of(x, dtype), _spread(tensor_of(real(0), dtype), x)]
    elif maker := producer_of(x):
        parts = [_spread(part, x) for part in maker.operands]
    else:  # an argument, which only StableHLO can have
        kind = values.retyped(x, PARTS[dtype_of(x)])
        builtin = ir.RankedTensorType.get(type_of(x).shape, ir.Type.parse(type_of(x).element[8:-1]))
        taken = (create(f"stablehlo.{n}", builtin, values.to_builtin(x)) for n in ("real", "imag"))
        parts = [create("torch_c.from_builtin_tensor", kind, part) for part in taken]
    return Tensor(tensor_of(parts[0], dtype)), Tensor(tensor_of(parts[1], dtype))


def _on_part(op: ir.Operation, number: int, dtype: str) -> ir.Value:
    first, *rest = op.operands
    if op.name == "torch.aten.cat":
        parts = [_split(x, dtype)[number] for x in _tensors_of(op)]
        first = create("torch.prim.ListConstruct", first.type, *parts)
    else:
        first = _split(first, dtype)[number]
    rest = [_split(x, dtype)[number] if dtype_of(x) in PARTS else x for x in rest]
    return create(op.name, values.retyped(op.result, dtype), first, *rest)


def _spread(x: ir.Value, like: ir.Value) -> ir.Value:
    if type_of(x).shape == (shape := type_of(like).shape):
        return x
    sizes = create(
        "torch.prim.ListConstruct", "!torch.list<int>", *(integer(n or -1) for n in shape)
    )
    return create("torch.aten.broadcast_to", values.retyped(like, dtype_of(x)), x, sizes)
