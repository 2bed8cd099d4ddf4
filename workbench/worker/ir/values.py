"""Reading and converting values."""

import re
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import tensor

from workbench.support.common.build import boolean, create, index, integer, none, producer_of
from workbench.support.common.signature import ValueType

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
PARTS = {"complex64": "float32", "complex128": "float64"}
_SPREADS_A_NUMBER = (
    "torch.aten.broadcast_to",
    "torch.aten.to.dtype",
    "torch.prim.NumToTensor.Scalar",
)


def dtype_number(dtype: str) -> ir.Value:
    """As in c10::ScalarType."""
    numbers = {"uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "bool": 11}
    numbers |= {"uint16": 27, "uint32": 28, "uint64": 29}
    return integer({**numbers, "float16": 5, "float32": 6, "float64": 7, "bfloat16": 15}[dtype])


def tensor_of(x: ir.Value, dtype: str) -> ir.Value:
    if type_of(x).scalar and "float" in dtype and (number := constant_of(x)) is not None:
        x = literal(float(number), "float64" if dtype == "float64" else "float32")  # type: ignore[arg-type]
    elif type_of(x).scalar:
        own = "float64" if type_of(x).dtype == "float64" else "int64"
        x = create("torch.prim.NumToTensor.Scalar", ValueType((), own).mlir, x)
    return x if dtype_of(x) == dtype else converted(x, dtype)


def literal(number: float, dtype: str, shape: tuple = ()) -> ir.Value:
    value_type, kind = ValueType(shape, dtype), ir.FloatAttr if "float" in dtype else ir.IntegerAttr
    element = kind.get(
        ir.Type.parse(value_type.element), number if "float" in dtype else int(number)
    )
    splat = ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get(shape, element.type), element)
    return create("torch.vtensor.literal", value_type.mlir, value=splat)


def array(values: np.ndarray) -> ir.Value:
    held = ir.DenseElementsAttr.get(
        np.ascontiguousarray(values).reshape(values.shape), signless=False
    )
    return create(
        "torch.vtensor.literal", ValueType(values.shape, values.dtype.name).mlir, value=held
    )


def converted(x: ir.Value, dtype: str) -> ir.Value:
    if dtype == "uint16":  # upstream aborts at a cast to it
        signed = converted(x, "int16")
        return create("torch.aten.view.dtype", retyped(x, dtype), signed, dtype_number(dtype))
    options = [dtype_number(dtype), boolean(False), boolean(False), none()]
    return create("torch.aten.to.dtype", retyped(x, dtype), x, *options)


def masked(x: ir.Value, mask: int) -> ir.Value:
    return create("torch.aten.bitwise_and.Scalar", x.type, x, integer(mask))


def constant_of(value: ir.Value) -> object:
    producer = producer_of(value)
    if producer and producer.name.startswith("torch.constant.") and "value" in producer.attributes:
        return producer.attributes["value"].value
    return None


def same_everywhere(x: ir.Value) -> Any:
    """The number, if `x` is a constant of one."""
    while (producer := producer_of(x)) and producer.name in _SPREADS_A_NUMBER:
        x = producer.operands[0]
    if producer and producer.name == "torch.vtensor.literal":
        held = producer.attributes["value"]
        is_splat = isinstance(held, ir.DenseElementsAttr) and held.is_splat
        return held.get_splat_value().value if is_splat else None
    return constant_of(x)


def type_of(value: ir.Value) -> ValueType:
    return ValueType.parse(value.type) or ValueType((), "unknown")


def dtype_of(value: ir.Value) -> str:
    return "" if type_of(value).scalar else type_of(value).dtype


def retyped(value: ir.Value, dtype: str) -> ir.Type:
    return ir.Type.parse(type_of(value)._replace(dtype=dtype).mlir)


def builtin_type(value: ir.Value) -> ir.RankedTensorType:
    value_type = type_of(value)
    sizes = "".join(f"{'?' if size is None else size}x" for size in value_type.shape)
    return ir.Type.parse(f"tensor<{sizes}{re.sub(r'^[su]i', 'i', value_type.element)}>")


def to_builtin(value: ir.Value) -> ir.Value:
    return create("torch_c.to_builtin_tensor", builtin_type(value), value)


def as_result(op: ir.Operation, builtin: ir.Value) -> ir.Value:
    """A builtin tensor under the torch type of `op`'s result."""
    if builtin.type != builtin_type(op.result):
        builtin = create("tensor.cast", builtin_type(op.result), builtin)
    return create("torch_c.from_builtin_tensor", op.result.type, builtin)


def dimension(x: ir.Value, dim: int) -> ir.Value:
    return create("tensor.dim", "index", x, index(dim))


def empty_like(x: ir.Value, element: ir.Type) -> ir.Value:
    sizes = [dimension(x, d) if x.type.is_dynamic_dim(d) else n for d, n in enumerate(x.type.shape)]
    return tensor.empty(sizes, element)


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def dynamic_dims(shaped: ir.Type) -> list[int]:
    return [dim for dim in range(shaped.rank) if shaped.is_dynamic_dim(dim)]


def dynamic_sizes(value: ir.Value) -> list[ir.Value]:
    return [tensor.dim(value, index(dim)) for dim in dynamic_dims(value.type)]


def opaque(types: list[ir.Type], operands: list[ir.Value]) -> ir.Operation:
    """A TOSA op that no pass can fold or look into."""
    names = ["operator_name", "domain_name", "implementation_attrs"]
    attributes = dict.fromkeys(names, ir.StringAttr.get(""))
    return ir.Operation.create("tosa.custom", types, operands, attributes).operation


def sliced(x: ir.Value, dim: int, start: int, end: int, step: int = 1) -> ir.Value:
    shape = [*type_of(x).shape]
    shape[dim] = shape[dim] and len(range(start, end, step))
    part = type_of(x)._replace(shape=tuple(shape)).mlir
    return create("torch.aten.slice.Tensor", part, x, *map(integer, [dim, start, end, step]))


def concatenated(parts: list[ir.Value], dim: int, result: ir.Type | str) -> ir.Value:
    listed = create("torch.prim.ListConstruct", "!torch.list<vtensor>", *parts)
    return create("torch.aten.cat", result, listed, integer(dim))
