"""Emitted text that comes back as a source: its globals become values, and its blocks regions."""

from torch_mlir import ir
from torch_mlir.dialects import arith, cf, tensor

from workbench.support.common.build import index
from workbench.worker.ir import mlir
from workbench.worker.ir.values import dynamic_dims


def to_scf(module: ir.Module) -> None:
    """The reverse of `pass_values_by_globals`, for a module with one function."""
    slots = [op for op in mlir.walk(module, "ml_program.global") if "value" not in op.attributes]
    slots = [op for op in slots if op.attributes["sym_name"].value.startswith("carried_")]
    if not slots:
        return
    types = {op.attributes["sym_name"].value: op.attributes["type"].value for op in slots}
    (function,) = mlir.functions(module).values()
    entry, *others = function.regions[0].blocks
    with ir.InsertionPoint.at_block_begin(entry):
        _thread(entry, {name: _blank(kind) for name, kind in types.items()})
    for block in others:
        _thread(
            block, {n: block.add_argument(kind, function.location) for n, kind in types.items()}
        )
    for op in slots:
        op.erase()
    mlir.run_passes(module, "canonicalize,lift-cf-to-scf,canonicalize")


def _blank(kind: ir.Type) -> ir.Value:
    if isinstance(kind, ir.RankedTensorType):
        sizes = [index(0) if d in dynamic_dims(kind) else n for d, n in enumerate(kind.shape)]
        return tensor.empty(sizes, kind.element_type)
    return arith.constant(kind, 0.0 if isinstance(kind, ir.FloatType) else 0)


def _thread(block: ir.Block, values: dict[str, ir.Value]) -> None:
    """Each branch passes on what every global holds."""
    for op in [each.operation for each in block.operations]:
        name = str(op.attributes["global"]).removeprefix("@") if "global" in op.attributes else ""
        with ir.InsertionPoint(op), op.location:
            if op.name == "cf.br":
                cf.br([*op.operands, *values.values()], op.successors[0])
            elif op.name == "cf.cond_br":
                sides = op.opview.trueDestOperands, op.opview.falseDestOperands
                cf.cond_br(op.operands[0], *([*x, *values.values()] for x in sides), *op.successors)
            elif name not in values:
                continue
            elif op.name == "ml_program.global_store":
                values[name] = op.operands[0]
            else:
                op.result.replace_all_uses_with(values[name])
        op.erase()
