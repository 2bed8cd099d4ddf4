"""Making IR, which the host does to import a trace. Ops go at the current insertion point."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect

from workbench.support.common.signature import ValueType

INT, FLOAT, BOOL = "!torch.int", "!torch.float", "!torch.bool"


@contextmanager
def new_context(*dialects: str) -> Iterator[ir.Context]:
    with ir.Context(load_on_create_dialects=["func", *dialects]) as new, ir.Location.unknown():
        new.enable_multithreading(False)
        torch_dialect.register_dialect(new)
        yield new


def bytecode(module: ir.Module) -> bytes:
    """Unlike text, it keeps the locations and does not double the size of the weights."""
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def producer_of(value: ir.Value) -> ir.Operation | None:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def terminator_of(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def create(name: str, result: ir.Type | str, *operands: ir.Value, **attributes: Any) -> ir.Value:
    result = ir.Type.parse(result) if isinstance(result, str) else result
    return ir.Operation.create(name, [result], list(operands), attributes).result


def recreate(op: ir.Operation, kind: str, /, **attributes: Any) -> ir.Operation:
    """Another kind of op with the same operands and result types, just before `op`."""
    types, where = [result.type for result in op.results], ir.InsertionPoint(op)
    return ir.Operation.create(
        kind, types, list(op.operands), attributes, loc=op.location, ip=where
    ).operation


def require(condition: ir.Value, message: str) -> None:
    attributes = {"message": ir.StringAttr.get(message)}
    ir.Operation.create("torch.runtime.assert", [], [condition], attributes)


def integer(value: int) -> ir.Value:
    attribute = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return create("torch.constant.int", INT, value=attribute)


def size_of(tensor: ir.Value, dim: int) -> ir.Value:
    return create("torch.aten.size.int", INT, tensor, integer(dim))


def real(value: float) -> ir.Value:
    return create("torch.constant.float", FLOAT, value=ir.FloatAttr.get_f64(value))


def index(value: int) -> ir.Value:
    return create("arith.constant", "index", value=ir.IntegerAttr.get(ir.IndexType.get(), value))


def boolean(value: bool) -> ir.Value:
    return create("torch.constant.bool", BOOL, value=ir.BoolAttr.get(value))


def none() -> ir.Value:
    return create("torch.constant.none", "!torch.none")


def named_weight(name: str, vtensor: ir.Type) -> ir.Value:
    """A constant whose data is kept elsewhere."""
    value_type: Any = ValueType.parse(vtensor)
    builtin = "x".join([*map(str, value_type.shape), value_type.element])
    attribute = ir.Attribute.parse(f"dense_resource<{name}> : tensor<{builtin}>")
    return create("torch.vtensor.literal", vtensor, value=attribute)


def cast(value: ir.Value, wanted: ir.Type) -> ir.Value:
    """The same torch value, under a type that says more or less about it."""
    if value.type == wanted:
        return value
    is_tensor = str(wanted).startswith("!torch.vtensor")
    return create("torch.tensor_static_info_cast" if is_tensor else "torch.derefine", wanted, value)
