"""Constants whose data is not in the module, but in the host."""

import re
from collections.abc import Collection, Sequence

from torch_mlir import ir

from workbench.errors import Refusal
from workbench.support.common.build import named_weight, recreate
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir

_NAME = re.compile(r"dense_resource<([\w$.]+)>")


def as_literals(module: ir.Module, absent: Collection[str]) -> None:
    """Upstream's conversion of an onnx.Constant wants its data."""
    for op, attribute, _ in _constants(module, absent):
        if mlir.op_name(op) == "onnx.Constant":
            literal = recreate(op, "torch.vtensor.literal", value=attribute)
            op.result.replace_all_uses_with(literal.result)
            op.erase()


def from_last_arguments(module: ir.Module, names: Sequence[str]) -> None:
    for function in mlir.functions(module).values():
        block = function.regions[0].blocks[0]
        for name in reversed(names):
            position = len(block.arguments) - 1
            with ir.InsertionPoint.at_block_begin(block):
                argument = block.arguments[position]
                argument.replace_all_uses_with(named_weight(name, argument.type))
            block.erase_argument(position)
        _retype(function)


def to_last_arguments(module: ir.Module, absent: Collection[str]) -> list[tuple[str, ValueType]]:
    """Of a lowered module with one function. LLVM is spared them, and never copies them."""
    arguments: dict[tuple, ir.Value] = {}
    constants = _constants(module, absent)
    for op, _, name in constants:
        (function,) = mlir.functions(module).values()
        if not ValueType.parse_builtin(str(op.results[0].type)):
            raise Refusal(f"the constant {name} has no data, and none can be made up for its type")
        if (key := (name, str(op.result.type))) not in arguments:
            arguments[key] = function.regions[0].blocks[0].add_argument(op.result.type, op.location)
        op.result.replace_all_uses_with(arguments[key])
        op.erase()
    if constants:
        _retype(function)
    return [(name, ValueType.parse_builtin(text)) for name, text in arguments]  # type: ignore[misc]


def resource_of(op: ir.Operation) -> tuple[str, ir.Attribute | None]:
    """The name of the resource that a constant holds, if it does, and that attribute."""
    for key in op.attributes if len(op.results) == 1 and not len(op.operands) else ():
        attribute = op.attributes[key]
        if not isinstance(attribute, ir.DenseElementsAttr) and (
            named := _NAME.match(str(attribute))
        ):
            return named[1], attribute
    return "", None


def _constants(module: ir.Module, names: Collection[str]) -> list[tuple]:
    found = ((op, *resource_of(op)) for op in (mlir.walk(module) if names else ()))
    return [(op, attribute, name) for op, name, attribute in found if name in names]


def _retype(function: ir.Operation) -> None:
    inputs = [argument.type for argument in function.regions[0].blocks[0].arguments]
    results = mlir.function_type(function).results
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
    if "arg_attrs" in function.attributes:
        del function.attributes["arg_attrs"]
