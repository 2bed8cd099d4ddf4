"""Each distinct op alone in a module, so that a pipeline can be tried on one op at a time."""

import math
from typing import NamedTuple

from torch_mlir import ir

from workbench.errors import Origin
from workbench.runtime import mlir
from workbench.runtime.signature import ValueType

_LARGEST_CONSTANT = 1024  # elements; a larger one becomes an argument
_STRUCTURE = ("builtin.module", "func.func", "func.return", "func.call")


class Specimen(NamedTuple):
    number: int
    name: str
    types: str
    origin: Origin
    code: bytes
    contains: frozenset[int]  # the other specimens that had to come along


def isolate_ops(code: bytes) -> list[Specimen]:
    """Ops that another specimen contains come before it."""
    with mlir.opened(code) as module:
        numbers: dict[ir.Operation, int] = {}
        distinct: dict[str, Specimen] = {}
        for op in mlir.walk(module, order=ir.WalkOrder.POST_ORDER):
            if not _stands_alone(op):
                continue
            helpers, arguments = _context_of(op)
            alone = _module_of(op, helpers, arguments)
            text = alone.operation.get_asm(large_elements_limit=16, large_resource_limit=0)
            if text not in distinct:
                inside = [inner for outer in [*helpers, op] for inner in mlir.walk(outer)]
                contains = frozenset(numbers[inner] for inner in inside if inner in numbers)
                distinct[text] = Specimen(
                    len(distinct),
                    mlir.op_name(op),
                    _types(op),
                    mlir.origin(op.location),
                    mlir.save(alone),
                    contains,
                )
            numbers[op] = distinct[text].number
        return list(distinct.values())


def _stands_alone(op: ir.Operation) -> bool:
    if op.name in _STRUCTURE or op.name.startswith(("torch.constant.", "torch.prim.ListCon")):
        return False
    if op.name.endswith((".yield", ".condition")) or "terminator" in op.name:
        return False
    return op.name.startswith("torch.")


def _is_value(value: ir.Value) -> bool:
    return str(value.type).startswith(("!torch.vtensor", "!torch.tensor"))


def _context_of(op: ir.Operation) -> tuple[list[ir.Operation], list[ir.Value]]:
    """Lowerings match on constants, lists and sizes, so their producers come along."""
    helpers: dict[ir.Operation, None] = {}
    arguments: dict[ir.Value, None] = {}

    def visit(user: ir.Operation) -> None:
        inside = set(mlir.walk(user))
        for value in (operand for inner in mlir.walk(user) for operand in inner.operands):
            producer = mlir.producer(value)
            if (producer or value.owner.owner.operation) in inside or producer in helpers:
                continue
            if producer and (not _is_value(value) or _is_small_constant(producer)):
                visit(producer)
                helpers[producer] = None
            else:
                arguments[value] = None

    visit(op)
    return list(helpers), list(arguments)


def _is_small_constant(op: ir.Operation) -> bool:
    value_type = ValueType.parse(op.results[0].type)
    return (
        not len(op.operands)
        and value_type is not None
        and math.prod(size or 1 for size in value_type.shape) <= _LARGEST_CONSTANT
    )


def _module_of(
    op: ir.Operation, helpers: list[ir.Operation], arguments: list[ir.Value]
) -> ir.Module:
    module = ir.Module.create()
    home = op
    while home.name != "func.func" and home.parent is not None:
        home = home.parent
    returned = [
        result for result in op.results if _is_value(result) or ValueType.parse(result.type)
    ]
    function_type = ir.FunctionType.get([a.type for a in arguments], [r.type for r in returned])
    attributes = {
        name: home.attributes[name] for name in home.attributes if name.startswith("torch.")
    }
    attributes |= {
        "sym_name": ir.StringAttr.get("op"),
        "function_type": ir.TypeAttr.get(function_type),
    }
    function = ir.Operation.create(
        "func.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
    )
    block = ir.Block.create_at_start(function.regions[0], function_type.inputs)
    copies = dict(zip(arguments, block.arguments, strict=True))
    with ir.InsertionPoint(block):
        for original in [*helpers, op]:
            copy = original.clone()
            for inner in mlir.walk(copy):
                for position, operand in enumerate(inner.operands):
                    inner.operands[position] = copies.get(operand, operand)
            copies.update(zip(original.results, copy.results, strict=True))
        ir.Operation.create("func.return", [], [copies[result] for result in returned])
    return module


def _types(op: ir.Operation) -> str:
    def tensors(values: list[ir.Value]) -> str:
        return ", ".join(str(ValueType.parse(v.type) or v.type) for v in values if _is_value(v))

    return f"({tensors(op.operands)}) -> ({tensors(op.results)})"
