"""Cutting ops out of a module, into a function of their own."""

import math

from torch_mlir import ir
from torch_mlir.dialects import func

from workbench.support.common.build import bytecode, producer_of
from workbench.support.common.records import Reproducer
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir

_LARGEST_CONSTANT = 1024  # elements; a larger one becomes an argument


def isolate_ops(code: bytes) -> list[Reproducer]:
    """Ops that another reproducer contains come before it."""
    with mlir.opened(code) as module:
        numbers: dict[ir.Operation, int] = {}
        distinct: dict[str, Reproducer] = {}
        for op in mlir.walk(module, order=ir.WalkOrder.POST_ORDER):
            if not _stands_alone(op):
                continue
            helpers, arguments = context_of(op)
            returned = [r for r in op.results if _is_value(r) or ValueType.parse(r.type)]
            alone = module_of([*helpers, op], arguments, returned, op)
            text = alone.operation.get_asm(large_elements_limit=16, large_resource_limit=0)
            if text not in distinct:
                inside = [inner for outer in [*helpers, op] for inner in mlir.walk(outer)]
                contains = frozenset(numbers[inner] for inner in inside if inner in numbers)
                about = mlir.op_name(op), _types(op), mlir.origin(op.location)
                distinct[text] = Reproducer(len(distinct), *about, bytecode(alone), contains)
            numbers[op] = distinct[text].number
        return list(distinct.values())


def _stands_alone(op: ir.Operation) -> bool:
    if op.name.startswith(("torch.constant.", "torch.prim.ListCon")):
        return False
    if op.name.endswith((".yield", ".condition")) or "terminator" in op.name:
        return False
    return op.name.startswith("torch.")


def _is_value(value: ir.Value) -> bool:
    return str(value.type).startswith(("!torch.vtensor", "!torch.tensor"))


def context_of(op: ir.Operation, inside: bool = False) -> tuple[list[ir.Operation], list[ir.Value]]:
    """The ops that must come along, and the tensors that it reads; or that its regions do.

    Lowerings match on constants, lists and sizes, so their producers are those ops.
    """
    helpers: dict[ir.Operation, None] = {}
    arguments: dict[ir.Value, None] = {}

    def visit(user: ir.Operation) -> None:
        readers = mlir.walk(user)
        own = set(readers)
        for value in (x for inner in readers[inside and user == op :] for x in inner.operands):
            producer = producer_of(value)
            if (producer or value.owner.owner.operation) in own or producer in helpers:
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


def module_of(
    ops: list[ir.Operation], arguments: list[ir.Value], returned: list[ir.Value], home: ir.Operation
) -> ir.Module:
    """With copies of `ops` as @main, which has the attributes of the function around `home`."""
    module = ir.Module.create()
    while home.name != "func.func" and home.parent is not None:
        home = home.parent
    types = [a.type for a in arguments], [r.type for r in returned]
    function = func.FuncOp("main", types, ip=ir.InsertionPoint(module.body))
    for name in home.attributes:
        if name.startswith("torch."):
            function.attributes[name] = home.attributes[name]
    block = function.add_entry_block()
    copies = dict(zip(arguments, block.arguments, strict=True))
    with ir.InsertionPoint(block):
        copy(ops, copies)
        ir.Operation.create("func.return", [], [copies[result] for result in returned])
    return module


def is_made_again(op: ir.Operation | None) -> bool:
    """Whether each function that is cut out gets a copy, where it can be folded or written to."""
    if op is None or len(op.regions) or len(op.results) != 1:
        return False
    return op.name == "tensor.empty" or "const" in op.name


def copy(ops: list[ir.Operation], copies: dict[ir.Value, ir.Value]) -> None:
    """To the insertion point. `copies` has what stands for each operand, and gains the results."""
    for original in ops:
        new = original.clone()
        for inner in mlir.walk(new):
            for position, operand in enumerate(inner.operands):
                inner.operands[position] = copies.get(operand, operand)
        copies.update(zip(original.results, new.results, strict=True))


def _types(op: ir.Operation) -> str:
    given, made = (mlir.in_words(filter(_is_value, values)) for values in (op.operands, op.results))
    return f"({given}) -> ({made})"
