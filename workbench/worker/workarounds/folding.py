"""Workarounds, in the torch dialect, that keep a constant from a faulty folder of upstream's."""

import re
from collections.abc import Iterable

from torch_mlir import ir

from workbench.support.common.build import create, integer, none, producer_of
from workbench.worker.ir.values import PARTS, constant_of, dtype_number, dtype_of, retyped, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

_HIDES = "workbench.hides"


@workaround(Phase.FOLDING, "aten.remainder.[TS]* aten.div.*_mode aten.floor_divide*")
def divide_negative_constant(op: ir.Operation) -> None:
    """Of constants, `//` is folded as unsigned, and `%` as in C."""
    if any(map(_may_be_negative, _makers_of_constants(op.operands))) and dtype_of(op.operands[0]):
        _hide(op, 0)


@workaround(
    Phase.CONVERTING,
    "func.return prim.If.yield prim.Loop prim.Loop.condition",
    on="linalg stablehlo",
)
def unsigned_constant_result(op: ir.Operation) -> None:
    """An unsigned constant that is returned is folded back into a signed literal."""
    for position, x in enumerate(op.operands):
        if dtype_of(x).startswith("uint") and _makers_of_constants([x]):
            _hide(op, position)


@workaround(Phase.FOLDING, "aten.slice.Tensor")
def steps_through_a_constant(op: ir.Operation) -> None:
    """The folder of a slice runs past its end, unless the step is 1 or 2."""
    if constant_of(op.operands[4]) not in (1, 2, None) and _makers_of_constants(op.operands[:1]):
        _hide(op, 0)


@workaround(Phase.FOLDING, "aten.where.self")
def equal_branches(op: ir.Operation) -> None:
    """`where(c, x, x)` is folded to `x`, and one of constants to a constant, whatever its shape."""
    (condition, *branches), shape = (
        (type_of(x).shape for x in op.operands),
        type_of(op.result).shape,
    )
    may_be_equal = op.operands[1] == op.operands[2] or all(branches)
    may_be_equal |= None in shape and bool(_makers_of_constants(op.operands[1:]))
    for position, branch in enumerate(branches, 1):
        is_static = None in shape and None not in (*condition, *branch)
        if is_static or (position == 1 and may_be_equal and shape not in branches):
            _hide(op, position)
    _, x, y = op.operands
    if shape and not any(branches) and x.type == y.type and dtype_of(x) != "unknown":
        row = type_of(x)._replace(shape=(1,)).mlir  # which no scalar can turn out to equal
        op.operands[1] = create("torch.aten.unsqueeze", row, x, integer(0))


@workaround(Phase.FOLDING, "aten.cat", on="linalg")
def cat_of_nothing(op: ir.Operation) -> ir.Value | None:
    """Parts of length 0 are dropped, and it fails to lower if none is left."""
    listed, dim = producer_of(op.operands[0]), constant_of(op.operands[1])
    shape = type_of(op.result).shape
    if not (listed and shape and isinstance(dim, int)) or shape[dim % len(shape)] != 0:
        return None  # torch joins empty vectors along any dimension
    return next((x for x in listed.operands if x.type == op.result.type), None)


@workaround(Phase.FOLDING, "aten.view aten.reshape", on="linalg")
def view_of_nothing(op: ir.Operation) -> ir.Value | None:
    """A view of an empty tensor is taken for a flatten, which loses a size or divides by 0."""
    listed, shape = producer_of(op.operands[1]), type_of(op.result).shape
    if not listed or 0 not in shape or 0 not in type_of(op.operands[0]).shape:
        return None
    if dtype_of(op.result) in PARTS:
        return None
    if None not in shape:
        listed = create(listed.name, listed.result.type, *(integer(n or 0) for n in shape)).owner
    elif any(map(_may_be_negative, filter(None, map(producer_of, listed.operands)))):
        return None
    options = dtype_number(dtype_of(op.result)), none(), none(), none()
    return create("torch.aten.zeros", op.result.type, listed.result, *options)


def _hide(op: ir.Operation, position: int) -> None:
    """Upstream folds no maximum, nor a complex number of its parts. A mark keeps it from CSE."""
    maker = producer_of(x := op.operands[position])
    if maker and _HIDES in maker.attributes:
        return
    name, given = "torch.aten.maximum", [x, x]
    if part := PARTS.get(dtype_of(x)):
        name = "torch.aten.complex"
        given = [create(f"torch.aten.{half}", retyped(x, part), x) for half in ("real", "imag")]
    mark = ir.StringAttr.get(f"operand {position}")
    op.operands[position] = create(name, x.type, *given, **{_HIDES: mark})


def _makers_of_constants(given: Iterable[ir.Value]) -> list[ir.Operation]:
    """All the ops that lead to these values, or none if an argument does."""
    waiting, makers = list(given), {}
    while waiting:
        if not (producer := producer_of(value := waiting.pop())):
            return []
        if value not in makers:
            makers[value] = producer
            waiting += producer.operands
    return list(makers.values())


def _may_be_negative(op: ir.Operation) -> bool:
    """Sizes never are, and their folding is what makes shapes static."""
    subtracts = re.match(r"torch\.aten\.(r?sub|neg)", op.name)
    return bool(subtracts) or "-" in str(op.attributes.get("value", ""))
