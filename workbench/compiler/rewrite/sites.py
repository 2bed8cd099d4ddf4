"""Finding the ops that have a decomposition, and putting a traced function in their place."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch_mlir import ir

from workbench.compiler.rewrite.build import cast, create
from workbench.errors import Origin
from workbench.runtime import mlir
from workbench.runtime.signature import ValueType

_ONNX_ATTRIBUTE = "torch.onnx."


@dataclass
class Site:
    """One use of an op. An operand is a Python constant, a ValueType, or a list of operands."""

    name: str
    operands: list[Any]
    attributes: dict[str, Any]
    results: list[ValueType | None]
    returns_list: bool
    obstacle: str  # why it cannot be traced as it stands, if it cannot
    origin: Origin = field(repr=False)

    @property
    def key(self) -> str:
        """Sites with one key share one trace."""
        return repr(self)


def find_sites(code: bytes, names: Collection[str]) -> list[Site]:
    with mlir.opened(code) as module:
        return [_describe(op)[0] for op in mlir.walk(module) if mlir.op_name(op) in names]


def splice(code: bytes, names: Collection[str], replacements: Mapping[str, bytes]) -> bytes:
    """`replacements` maps a site's key to a module of one function of its variable operands."""
    with mlir.opened(code) as module:
        parsed = {key: mlir.parse(replacement) for key, replacement in replacements.items()}
        found = [(op, _describe(op)[0]) for op in mlir.walk(module) if mlir.op_name(op) in names]
        for op, site in found:
            if site.key in parsed:
                _replace(op, site, parsed[site.key].body.operations[0].operation)
        mlir.verify(module)
        return mlir.save(module)


def _replace(op: ir.Operation, site: Site, function: ir.Operation) -> None:
    copy = function.clone(ir.InsertionPoint(function))
    block = copy.regions[0].blocks[0]
    for parameter, value in zip(block.arguments, _describe(op)[1], strict=True):
        parameter.replace_all_uses_with(value)
    for inner in mlir.walk(copy)[1:]:
        named = ir.Location.name(site.name, inner.location)
        inner.location = ir.Location.callsite(named, [op.location])
    *body, terminator = list(block.operations)
    for inner in body:
        inner.move_before(op)
    values = list(terminator.operands)
    with ir.InsertionPoint(op), op.location:
        if site.returns_list:
            values = [create("torch.prim.ListConstruct", op.result.type, *values)]
        for result, value in zip(op.results, values, strict=True):
            result.replace_all_uses_with(cast(value, result.type))
    copy.erase()
    _erase_with_unused_operands(op)


def _erase_with_unused_operands(op: ir.Operation) -> None:
    producers = dict.fromkeys(mlir.producer(operand) for operand in op.operands)
    op.erase()
    lists_and_constants = [
        p for p in producers if p and p.name.startswith(("torch.constant.", "torch.prim.ListCon"))
    ]
    for producer in lists_and_constants:
        if not mlir.is_used(producer.result):
            producer.erase()


def _describe(op: ir.Operation) -> tuple[Site, list[ir.Value]]:
    variables: list[ir.Value] = []
    obstacles = ["it has regions, which a decomposition cannot take"] if len(op.regions) else []

    def operand(value: ir.Value) -> Any:
        producer: Any = mlir.producer(value)
        name = producer.name if producer else ""
        if str(value.type) == "!torch.none":
            return None
        if name.startswith("torch.constant."):
            return producer.attributes["value"].value
        if name == "torch.derefine":
            return operand(producer.operands[0])
        if name == "torch.prim.ListConstruct":
            return [operand(element) for element in producer.operands]
        value_type = ValueType.parse(value.type)
        if value_type is None:
            obstacles.append(f"an operand is a {value.type}: give it a rank and a dtype")
        variables.append(value)
        return value_type

    operands = [operand(value) for value in op.operands]
    attributes = {
        name.removeprefix(_ONNX_ATTRIBUTE): _python_value(op.attributes[name])
        for name in op.attributes
        if name.startswith(_ONNX_ATTRIBUTE)
    }
    results = [ValueType.parse(result.type) for result in op.results]
    returns_list = len(results) == 1 and str(op.result.type).startswith("!torch.list")
    obstacle = obstacles[0] if obstacles else ""
    origin = mlir.origin(op.location)
    site = Site(mlir.op_name(op), operands, attributes, results, returns_list, obstacle, origin)
    return site, variables


def _python_value(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return [_python_value(element) for element in attribute]
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).tolist()
    return attribute.value
