"""Finding the ops that are to be decomposed, and putting a traced function in their place."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch_mlir import ir

from workbench.support.common.build import cast, create, producer_of, terminator_of
from workbench.support.common.records import SUBGRAPH_CALL, Body, Constant, Plan, Site
from workbench.support.common.signature import Signature, ValueType
from workbench.worker.ir import mlir

_ONNX_ATTRIBUTE = "torch.onnx."
_SUBGRAPH_NAMES = {1: ["body"], 2: ["else_branch", "then_branch"]}  # the importer drops them
_CONSTANT_ATTRIBUTES = {"onnx.Constant": "torch.onnx.value", "vtensor.literal": "value"}
_LARGEST_READABLE = 64  # elements of a constant operand whose values a decomposition can read


def find(
    module: ir.Module, plan: Plan, is_late: bool = False, order: Any = ir.WalkOrder.PRE_ORDER
) -> dict[ir.Operation, Site]:
    """The ops that have a decomposition, or with which upstream is not trusted.

    `is_late` is true once upstream's own decompositions have run.
    """
    found, decomposed = {}, set(plan.ops)
    # The audit ran on linalg, so it does not vouch for another target's conversion of an op.
    audited = frozenset() if is_late and plan.target.is_static else plan.audited
    for op in mlir.walk(module, order=order) if plan.compiler.is_ours else []:
        name = mlir.op_name(op)
        is_trusted = name in plan.target.primitives or name in audited
        is_site = name in decomposed or (not is_trusted and _gives_tensors(name, op))
        if is_site and name not in plan.compiler.keep and not mlir.is_left_to_upstream(op):
            found[op] = dataclasses.replace(_describe(op)[0], is_trusted=is_trusted)
    return found


def _gives_tensors(name: str, op: ir.Operation) -> bool:
    is_op = name.startswith(("aten.", "prims.", "onnx.")) and name not in _CONSTANT_ATTRIBUTES
    return is_op and any("tensor" in str(result.type) for result in op.results)


def splice(module: ir.Module, plan: Plan, traces: Mapping[str, ir.Module], is_late: bool) -> None:
    """`traces` maps a site's key to a module of one function of its variable operands."""
    inner_first = find(module, plan, is_late, ir.WalkOrder.POST_ORDER)
    for op, site in inner_first.items():
        if site.key in traces:
            _replace(op, site, traces[site.key].body.operations[0].operation)
    if inner_first:
        mlir.verify(module)


def _replace(op: ir.Operation, site: Site, function: ir.Operation) -> None:
    copy = function.clone(ir.InsertionPoint(function))
    block = copy.regions[0].blocks[0]
    for parameter, value in zip(block.arguments, _describe(op)[1], strict=True):
        parameter.replace_all_uses_with(value)
    for inner in mlir.walk(copy)[1:]:
        named = ir.Location.name(site.name, inner.location)
        inner.location = ir.Location.callsite(named, [op.location])
    calls = [inner for inner in mlir.walk(copy) if mlir.op_name(inner) == SUBGRAPH_CALL]
    *body, terminator = list(block.operations)
    for inner in body:
        inner.move_before(op)
    for call in calls:
        _inline_subgraph(call, op)
    values = list(terminator.operands)
    with ir.InsertionPoint(op), op.location:
        if site.returns_list:
            values = [create("torch.prim.ListConstruct", op.result.type, *values)]
        results = list(op.results)
        if len(values) < len(results):  # a function body gives only those that are asked for
            results = [result for result, t in zip(results, site.results, strict=True) if t]
        for result, value in zip(results, values, strict=True):
            if mlir.is_used(result):
                result.replace_all_uses_with(cast(value, result.type))
    copy.erase()
    _erase_with_unused_operands(op)


def _inline_subgraph(call: ir.Operation, owner: ir.Operation) -> None:
    number, *arguments = call.operands
    copy = owner.clone(ir.InsertionPoint(call))
    block = copy.regions[number.owner.attributes["value"].value].blocks[0]
    with ir.InsertionPoint(copy), call.location:
        for parameter, argument in zip(block.arguments, arguments, strict=True):
            parameter.replace_all_uses_with(cast(argument, parameter.type))
        *body, terminator = list(block.operations)
        for inner in body:
            inner.move_before(copy)
        for result, value in zip(call.results, terminator.operands, strict=True):
            result.replace_all_uses_with(cast(value, result.type))
    copy.erase()
    _erase_with_unused_operands(call)


def _erase_with_unused_operands(op: ir.Operation) -> None:
    producers = dict.fromkeys(producer_of(operand) for operand in op.operands)
    op.erase()
    lists_and_constants = [
        p for p in producers if p and p.name.startswith(("torch.constant.", "torch.prim.ListCon"))
    ]
    for producer in lists_and_constants:
        if not mlir.is_used(producer.result):
            producer.erase()


def _describe(op: ir.Operation) -> tuple[Site, list[ir.Value]]:
    variables: list[ir.Value] = []
    obstacles: list[str] = []
    is_onnx = mlir.is_onnx(op)

    def typed(value: ir.Value, role: str) -> Any:
        value_type = ValueType.parse(value.type)
        if value_type is None and re.match(r"!torch\.(list|optional)", str(value.type)) and is_onnx:
            obstacles.append(f"{role} is a {value.type}: pass the ONNX model, in which it may be")
        elif value_type is None:
            obstacles.append(f"{role} is a {value.type}: give it a rank and a dtype")
        return value_type

    def subgraph(name: str, region: ir.Region) -> Body:
        block = region.blocks[0]
        results = terminator_of(block).operands
        inputs = tuple(typed(value, f"an input of {name}") for value in block.arguments)
        types = tuple(typed(value, f"a result of {name}") for value in results)
        return Body(Signature(name, inputs, types), list(map(_small_constant, results)))

    def operand(value: ir.Value) -> Any:
        producer: Any = producer_of(value)
        name = producer.name if producer else ""
        if str(value.type) == "!torch.none":
            return None
        if name.startswith("torch.constant."):
            return producer.attributes["value"].value
        if name == "torch.derefine":
            return operand(producer.operands[0])
        if name == "torch.prim.ListConstruct":
            return [operand(element) for element in producer.operands]
        variables.append(value)
        value_type = typed(value, "an operand")
        return (is_onnx and _small_constant(value)) or value_type

    operands = [operand(value) for value in op.operands]
    names = _SUBGRAPH_NAMES.get(len(op.regions), []) if is_onnx else []
    if len(names) != len(op.regions):
        obstacles.append("it has regions that are not those of a loop or a branch")
    subgraphs = list(map(subgraph, names, op.regions))
    attributes = {
        name.removeprefix(_ONNX_ATTRIBUTE): _tensor(op.attributes[name])
        or python_value(op.attributes[name])
        for name in op.attributes
        if name.startswith(_ONNX_ATTRIBUTE)
    }
    # An op's later results may be for its gradient. Nothing is asked of one that is not read.
    results = [
        ValueType.parse(r.type) if not n or mlir.is_used(r) else None
        for n, r in enumerate(op.results)
    ]
    returns_list = len(results) == 1 and str(op.result.type).startswith("!torch.list")
    obstacle, origin = next(iter(obstacles), ""), mlir.origin(op.location)
    parts = operands, attributes, subgraphs, results, returns_list, obstacle
    return Site(mlir.op_name(op), *parts, origin, mlir.opset_of(op) if is_onnx else 0), variables


def _small_constant(value: ir.Value) -> Constant | None:
    producer, value_type = producer_of(value), ValueType.parse(value.type)
    if not producer or not value_type or None in value_type.shape:
        return None
    if mlir.op_name(producer) == "onnx.Identity":
        return _small_constant(producer.operands[0])
    key = _CONSTANT_ATTRIBUTES.get(mlir.op_name(producer), "")
    is_small = math.prod(value_type.shape) <= _LARGEST_READABLE  # type: ignore[arg-type]
    found = _tensor(producer.attributes.get(key)) if is_small else None
    return found and Constant(value_type, found.values)


def _tensor(attribute: ir.Attribute | None) -> Constant | None:
    if not isinstance(attribute, ir.DenseElementsAttr) or "bf16" in str(attribute.type):
        return None
    values = np.broadcast_to(np.array(attribute), attribute.type.shape)
    return Constant(ValueType(values.shape, values.dtype.name), values.reshape(-1).tolist())


def python_value(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return [python_value(element) for element in attribute]
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).tolist()
    return attribute.value
