"""The numbers that steer a loop, as tensors, since these targets have nothing else."""

from torch_mlir import ir

from workbench.errors import Diagnostic, Refusal
from workbench.support.common.build import create, producer_of
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir, values
from workbench.worker.ir.values import constant_of, type_of

_READING = ("aten.item", "aten.Int.Tensor", "aten.Bool.Tensor", "aten.Float.Tensor")
WRAPPING = ("torch.prim.NumToTensor.Scalar", "torch.aten.scalar_tensor")
_ON_TENSORS = {
    **{f"aten.{name}.int": f"aten.{name}.Tensor" for name in ("add", "sub", "mul")},
    **{f"aten.{name}.int": f"aten.{name}.Tensor" for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "aten.__and__.bool": "aten.logical_and",
    "aten.__or__.bool": "aten.logical_or",
    "aten.__not__": "aten.logical_not",
    "prim.max.int": "aten.maximum",
    "prim.min.int": "aten.minimum",
}


def as_tensor(x: ir.Value) -> ir.Value:
    """Of rank 0, if `x` is a number."""
    if not type_of(x).scalar:
        return x
    dtype, producer = type_of(x).dtype, producer_of(x)
    name, result = mlir.op_name(producer) if producer else "", ValueType((), dtype).mlir
    if (known := constant_of(x)) is not None:
        return values.literal(known, dtype)  # type: ignore[arg-type]
    if producer and (name in _READING or name == "aten.Int.bool"):
        return values.tensor_of(_without_dims(as_tensor(producer.operands[0])), dtype)
    if producer and name in _ON_TENSORS:
        alpha = [values.integer(1)] * (name in ("aten.add.int", "aten.sub.int"))
        return create(
            f"torch.{_ON_TENSORS[name]}", result, *map(as_tensor, producer.operands), *alpha
        )
    summary = "a number that steers a loop or a branch is no tensor on this target: use linalg"
    raise Refusal(summary, [Diagnostic(name, mlir.origin(x.location))])


def as_it_was(tensor: ir.Value, wanted: ir.Type) -> ir.Value:
    """The reverse, for which `as_tensor` gives the tensor again."""
    if tensor.type == wanted:
        return tensor
    name = {"bool": "Bool", "int64": "Int", "float64": "Float"}[type_of(tensor).dtype]
    return create(f"torch.aten.{name}.Tensor", wanted, tensor)


def unwrap(op: ir.Operation) -> ir.Value | None:
    """As a loop's iteration number is wrapped."""
    if constant_of(op.operands[0]) is not None:
        return None
    return values.tensor_of(as_tensor(op.operands[0]), type_of(op.result).dtype)


def _without_dims(x: ir.Value) -> ir.Value:
    if not type_of(x).shape:
        return x
    no_sizes = create("torch.prim.ListConstruct", "!torch.list<int>")
    return create("torch.aten.view", type_of(x)._replace(shape=()).mlir, x, no_sizes)
