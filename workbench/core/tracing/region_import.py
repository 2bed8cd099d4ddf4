"""Moving the ops between two marks into the region of a `torch.prim.Loop` or `torch.prim.If`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch_mlir import ir

from workbench.core.tracing import markers
from workbench.support.common.build import BOOL, INT, boolean, cast, create
from workbench.support.common.records import SUBGRAPH_CALL

_STAND_IN = "builtin.unrealized_conversion_cast"


@dataclass
class _Open:
    """An op whose regions are still being imported, flat, into the function's block."""

    operands: list[ir.Value]
    location: ir.Location
    start: ir.Operation  # the region's ops follow this one, whose results stand for its arguments
    first_branch: list = field(default_factory=list)

    def create(self, name: str, types: list[ir.Type], regions: int) -> ir.Operation:
        return ir.Operation.create(name, types, self.operands, regions=regions, loc=self.location)


class RegionBuilder:
    def __init__(self, block: ir.Block) -> None:
        self.block = block
        self.open: list[_Open] = []

    def mark(
        self,
        kind: str,
        condition: ir.Value | None,
        number: ir.Value,
        values: list[ir.Value],
        types: list[ir.Type],
    ) -> Sequence[ir.Value]:
        """The values of the mark's results, which have `types`."""
        if kind == markers.SUBGRAPH:
            name = {"name": ir.StringAttr.get(SUBGRAPH_CALL)}
            return ir.Operation.create("torch.operator", types, [number, *values], name).results
        if kind == markers.LOOP:
            iteration_type, *carried = types
            operands = [number, _truth(condition), *map(cast, values, carried)]
            iteration, *arguments = self._start(operands, [ir.Type.parse(INT), *carried])
            return [create("torch.prim.NumToTensor.Scalar", iteration_type, iteration), *arguments]
        if kind == markers.IF:
            return self._start([_truth(condition)], [])
        if kind == markers.ELSE:
            self.open[-1].first_branch = [self._since_start(), values]
            self.open[-1].start = _stand_in([])
            return []
        if kind == markers.END_IF:
            return self._end_if(values, types)
        return self._end_loop(_truth(condition), values)

    def _start(self, operands: list[ir.Value], arguments: list[ir.Type]) -> list[ir.Value]:
        self.open.append(_Open(operands, ir.Location.current, _stand_in(arguments)))
        return list(self.open[-1].start.results)[:-1]

    def _since_start(self) -> list[ir.Operation]:
        ops = []
        for op in reversed(self.block.operations):
            ops.append(op.operation)
            if op.operation == self.open[-1].start:
                break
        return ops[::-1]

    def _end_loop(self, condition: ir.Value, values: list[ir.Value]) -> list[ir.Value]:
        types = [value.type for value in self.open[-1].operands[2:]]
        yielded = [condition, *map(cast, values, types)]
        ops, opened = self._since_start(), self.open.pop()
        loop = opened.create("torch.prim.Loop", types, regions=1)
        end = ir.Operation.create("torch.prim.Loop.condition", [], yielded, ip=False)
        _fill(loop.regions[0], [*ops, end])
        return list(loop.results)

    def _end_if(self, values: list[ir.Value], types: list[ir.Type]) -> list[ir.Value]:
        branches = [self.open[-1].first_branch, [self._since_start(), values]]
        op = self.open.pop().create("torch.prim.If", types, regions=2)
        for region, (ops, yielded) in zip(op.regions, branches, strict=True):
            with ir.InsertionPoint(_fill(region, ops)):
                ir.Operation.create("torch.prim.If.yield", [], list(map(cast, yielded, types)))
        return list(op.results)


def _stand_in(types: list[ir.Type]) -> ir.Operation:
    return ir.Operation.create(_STAND_IN, [*types, ir.NoneType.get()]).operation


def _fill(region: ir.Region, ops: list[ir.Operation]) -> ir.Block:
    start, *body = ops
    stand_ins = list(start.results)[:-1]
    block = ir.Block.create_at_start(region, [value.type for value in stand_ins])
    for op in body:
        block.append(op)
    for stand_in, argument in zip(stand_ins, block.arguments, strict=True):
        stand_in.replace_all_uses_with(argument)
    start.erase()
    return block


def _truth(condition: ir.Value | None) -> ir.Value:
    return boolean(True) if condition is None else create("torch.aten.Bool.Tensor", BOOL, condition)
