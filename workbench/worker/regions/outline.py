"""Before a target's pipeline each region becomes a function, and after it a region again.

Meanwhile the target's own opaque op stands for the loop or the branch.
"""

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

from torch_mlir import ir
from torch_mlir.dialects import func

from workbench.errors import Diagnostic, Refusal
from workbench.support.common.build import BOOL, INT, create, integer, terminator_of
from workbench.support.common.regions import FOREVER
from workbench.support.common.targets import Target
from workbench.worker import steps
from workbench.worker.ir import isolate, mlir, values
from workbench.worker.ir.values import constant_of, type_of
from workbench.worker.regions import scalars
from workbench.worker.regions.scalars import as_it_was, as_tensor
from workbench.worker.workarounds.declaring import rewrite_each

_FUNCTIONS = "workbench.regions"  # an attribute of the opaque op
_PREFIX = "workbench_region_"


def outline(module: ir.Module, target: Target) -> None:
    if not mlir.walk(module, "torch.prim.Loop", "torch.prim.If"):
        return
    dialect = steps.resolve(target.regions)
    while found := mlir.walk(module, "torch.prim.Loop", "torch.prim.If"):
        op = found[0]  # an outer one, whose numbers the inner ones then find as tensors
        if any(None in type_of(result).shape for result in op.results):
            summary = f"on {target.name} a loop or a branch needs static shapes: use linalg"
            raise Refusal(summary, [Diagnostic(op.name, mlir.origin(op.location))])
        with ir.InsertionPoint(op), op.location:
            results = (_loop if op.name == "torch.prim.Loop" else _branch)(op, dialect)
            for old, new in zip(op.results, results, strict=False):
                old.replace_all_uses_with(as_it_was(new, old.type))
        op.erase()
    rewrite_each(mlir.walk(module, *scalars.WRAPPING), scalars.unwrap)
    writes = mlir.walk(module, "torch.aten.slice_scatter")
    rewrite_each(writes, lambda op: _row_written(op, dialect))
    mlir.erase_unused(module)


def _loop(op: ir.Operation, dialect: ModuleType) -> list[ir.Value]:
    """It carries its condition, its own values, its counter and limit, and all that it reads."""
    block = op.regions[0].blocks[0]
    (count, going, *carried), (helpers, captured) = op.operands, isolate.context_of(op, inside=True)
    if isinstance(known := constant_of(count), int) and known <= 0:
        return list(map(as_tensor, carried))
    going, split = as_tensor(going), len(carried)
    counters = []
    if constant_of(count) != FOREVER or mlir.is_used(block.arguments[0]):
        counters = [values.literal(0, "int64"), as_tensor(count)]
        going = _and_more(going, *counters)

    def body(_: ir.Value, *given: ir.Value) -> list[ir.Value]:
        own, counting = given[:split], given[split : split + len(counters)]
        outer = given[split + len(counters) :]
        bound = zip(
            [*block.arguments, *captured], [*(counting[:1] or [None]), *own, *outer], strict=True
        )
        again, *after = _moved(block, helpers, dict(bound))
        if counting:
            one = values.literal(1, "int64")
            iteration = create("torch.aten.add.Tensor", one.type, counting[0], one, integer(1))
            counting = iteration, counting[1]
            again = _and_more(again, *counting)
        return [again, *after, *counting, *outer]

    operands = [going, *map(as_tensor, carried), *counters, *captured]
    return _opaque(op, dialect, operands, operands, [body])[1:]


def _branch(op: ir.Operation, dialect: ModuleType) -> list[ir.Value]:
    helpers, captured = isolate.context_of(op, inside=True)

    def side(region: ir.Region) -> Callable:
        return lambda *given: _moved(
            region.blocks[0], helpers, dict(zip(captured, given, strict=True))
        )

    return _opaque(
        op, dialect, [as_tensor(op.operands[0]), *captured], captured, map(side, op.regions)
    )


def _and_more(going: ir.Value, iteration: ir.Value, count: ir.Value) -> ir.Value:
    is_before = create("torch.aten.lt.Tensor", going.type, iteration, count)
    return create("torch.aten.logical_and", going.type, going, is_before)


def _moved(block: ir.Block, helpers: Sequence[ir.Operation], bound: dict) -> list[ir.Value]:
    """Copies the block's ops to the insertion point, and gives what it yields."""
    bound = {old: as_it_was(new, old.type) for old, new in bound.items() if new is not None}
    isolate.copy([*helpers, *[op.operation for op in block.operations][:-1]], bound)
    return [as_tensor(bound[value]) for value in terminator_of(block).operands]


def _opaque(
    op: ir.Operation,
    dialect: ModuleType,
    operands: list,
    parameters: list,
    bodies: Iterable[Callable],
) -> list[ir.Value]:
    home, names = op, []
    while home.name != "func.func":
        home = home.parent
    for body in bodies:
        names.append(name := f"{_PREFIX}{len(home.parent.regions[0].blocks[0].operations)}")
        types = [value.type for value in parameters]
        function = func.FuncOp(name, (types, []), ip=ir.InsertionPoint(home))
        with ir.InsertionPoint(entry := function.add_entry_block()):
            func.ReturnOp(results := body(*entry.arguments))
        signature = ir.FunctionType.get(types, [value.type for value in results])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
    given = [_to_builtin(value, dialect) for value in operands]
    made = dialect.opaque([dialect.builtin_type(value) for value in results], given)
    made.attributes[_FUNCTIONS] = ir.StringAttr.get(" ".join(names))
    pairs = zip(results, made.results, strict=True)
    return [create("torch_c.from_builtin_tensor", old.type, new) for old, new in pairs]


def _row_written(op: ir.Operation, dialect: ModuleType) -> ir.Value | None:
    """As a loop stacks its outputs. Upstream wants the position to be a constant."""
    if constant_of(op.operands[3]) is not None:
        return None
    whole, row, dim, start = list(op.operands)[:4]
    if constant_of(dim) != 0 or type_of(row).shape[0] != 1 or not type_of(start).scalar:
        return None
    position = as_tensor(_from_the_front(start, type_of(whole).shape[0]))
    parts = whole, row, values.converted(position, "int32")
    written = dialect.with_row(*(_to_builtin(value, dialect) for value in parts))
    return create("torch_c.from_builtin_tensor", op.result.type, written)


def _from_the_front(start: ir.Value, size: int | None) -> ir.Value:
    """A slice counts a negative start from the end, and stops at the front."""
    is_negative = create("torch.aten.lt.int", BOOL, start, integer(0))
    turns = create("torch.aten.Int.bool", INT, is_negative)
    shift = create("torch.aten.mul.int", INT, turns, integer(size or 0))
    moved = create("torch.aten.add.int", INT, start, shift)
    return create("torch.prim.max.int", INT, moved, integer(0))


def _to_builtin(value: ir.Value, dialect: ModuleType) -> ir.Value:
    return create("torch_c.to_builtin_tensor", dialect.builtin_type(value), value)


def lower_each(module: ir.Module, target: Target) -> None:
    """A region's function is lowered alone, since StableHLO's pipeline serves only one."""
    parts = []
    for function in _outlined(module).values():
        parts.append(ir.Module.create())
        parts[-1].body.append(function)
    for part in [module, *parts]:
        steps.run_pipeline(part, target.name, target.pipeline)
    for part in parts:
        module.body.append(part.body.operations[0])


def _outlined(module: ir.Module) -> dict[str, ir.Operation]:
    return {name: f for name, f in mlir.functions(module).items() if name.startswith(_PREFIX)}


def restore(module: ir.Module, target: Target) -> None:
    functions = _outlined(module)
    for op in mlir.walk(module) if functions else ():
        if _FUNCTIONS in op.attributes:
            bodies = [functions[name] for name in op.attributes[_FUNCTIONS].value.split()]
            blocks, dialect = (
                [f.regions[0].blocks[0] for f in bodies],
                steps.resolve(target.regions),
            )
            with ir.InsertionPoint(op), op.location:
                made = (dialect.loop if len(blocks) == 1 else dialect.branch)(op, *blocks)
            for old, new in zip(op.results, made.results, strict=True):
                old.replace_all_uses_with(new)
            op.erase()
    for function in functions.values():
        function.erase()
