"""A module as plain data, op by op, and any run of those ops as a module of its own."""

import contextlib
import functools
import pickle
from typing import Any

from torch_mlir import ir

from workbench.support.common.records import ListedOp, Listing
from workbench.worker.ir import isolate, mlir, sites, weights


class _Numbered:
    """A module whose ops go by their numbers, and whose values by names such as `%7`."""

    def __init__(self, code: bytes) -> None:
        with mlir.context():
            self.module = mlir.parse(code)
            if mlir.walk(self.module, "func.call"):
                mlir.run_passes(self.module, "inline{default-pipeline=}")
        self.ops = mlir.walk(self.module)
        self.numbers = {op: number for number, op in enumerate(self.ops)}
        blocks = (block for op in self.ops for region in op.regions for block in region)
        values = [
            *(x for b in blocks for x in b.arguments),
            *(x for o in self.ops for x in o.results),
        ]
        self.names = {value: f"%{number}" for number, value in enumerate(values)}
        self.values = {name: value for value, name in self.names.items()}


_numbered = functools.lru_cache(1)(_Numbered)  # a triage cuts thousands of times from one module


def functions(code: bytes) -> list[Listing]:
    whole = _numbered(code)
    with whole.module.context:
        return [
            _listed(whole, function.regions[0].blocks[0], name, mlir.opset_of(function))
            for name, function in mlir.functions(whole.module).items()
        ]


def extracted(code: bytes, numbers: list[int], inputs: list[str], outputs: list[str]) -> str:
    """Equal runs of ops give equal text."""
    whole = _numbered(code)
    given, returned = ([whole.values[name] for name in names] for names in (inputs, outputs))
    ops = [whole.ops[number] for number in numbers]
    with whole.module.context, ir.Location.unknown():
        module = isolate.module_of(ops, given, returned, ops[0] if ops else whole.ops[1])
        return module.operation.get_asm()


def _listed(whole: _Numbered, block: ir.Block, name: str, opset: int) -> Listing:
    types: dict[str, str] = {}

    def named(values: Any) -> list[str]:
        types.update((whole.names[value], str(value.type)) for value in values)
        return [whole.names[value] for value in values]

    arguments, ops = named(block.arguments), []
    for op in (view.operation for view in block.operations):
        inner = [_listed(whole, b, name, opset) for region in op.regions for b in region.blocks]
        types.update((value, part.types[value]) for part in inner for value in part.captured)
        parts = named(op.operands), named(op.results), _attributes(op), mlir.origin(op.location)
        resource, _ = weights.resource_of(op)
        ops.append(ListedOp(mlir.op_name(op), whole.numbers[op], resource, *parts, inner))
    own = {*arguments, *(result for op in ops for result in op.results)}
    captured = [value for value in types if value not in own]
    return Listing(name, opset, arguments, ops[:-1], ops[-1].operands, types, captured)


def _attributes(op: ir.Operation) -> dict[str, Any]:
    """Those that Python can read."""
    found = {}
    for name in op.attributes:
        with contextlib.suppress(Exception):
            value = sites.python_value(op.attributes[name])
            pickle.dumps(value)  # that of a type or a map is MLIR's own object
            found[name] = value
    return found
