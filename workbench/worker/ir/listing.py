"""A module as plain data, op by op, from which the kernel can cut any run of ops."""

import contextlib
import io
import pickle
from typing import Any

from torch_mlir import ir

from workbench.common.records import ListedOp, Listing
from workbench.worker.ir import mlir, sites


def functions(code: bytes) -> list[Listing]:
    with mlir.opened(code) as module:
        if mlir.walk(module, "func.call"):
            mlir.run_passes(module, "inline{default-pipeline=}")
        found = []
        for name, function in mlir.functions(module).items():
            held = function.attributes
            attributes = {key: str(held[key]) for key in held if "opset_version" in key}
            block = function.regions[0].blocks[0]
            found.append(_listed(block, ir.AsmState(function), name, attributes))
        return found


def _listed(block: ir.Block, state: ir.AsmState, name: str, attributes: dict) -> Listing:
    types: dict[str, str] = {}

    def named(values: Any) -> list[str]:
        pairs = [(value.get_name(state), str(value.type)) for value in values]
        types.update(pairs)
        return [name for name, _ in pairs]

    arguments, ops = named(block.arguments), []
    for op in (view.operation for view in block.operations):
        op.print(state, file=(text := io.StringIO()))
        inner = [
            _listed(b, state, name, attributes) for region in op.regions for b in region.blocks
        ]
        types.update((value, part.types[value]) for part in inner for value in part.captured)
        parts = named(op.operands), named(op.results), _attributes(op), mlir.origin(op.location)
        ops.append(ListedOp(mlir.op_name(op), text.getvalue(), *parts, inner))
    own = {*arguments, *(result for op in ops for result in op.results)}
    captured = [value for value in types if value not in own]
    return Listing(name, attributes, arguments, ops[:-1], ops[-1].operands, types, captured)


def _attributes(op: ir.Operation) -> dict[str, Any]:
    """Those that Python can read."""
    found = {}
    for name in op.attributes:
        with contextlib.suppress(Exception):
            value = sites.python_value(op.attributes[name])
            pickle.dumps(value)  # that of a type or a map is MLIR's own object
            found[name] = value
    return found
