"""StableHLO's loop and branch."""

from torch_mlir import ir

from workbench.support.common.build import create, terminator_of
from workbench.worker.ir import values
from workbench.worker.regions import blocks


def builtin_type(value: ir.Value) -> ir.RankedTensorType:
    """This is the one target that keeps an integer unsigned."""
    signless, element = values.builtin_type(value), values.type_of(value).element
    is_unsigned = element.startswith("ui")
    return (
        ir.RankedTensorType.get(signless.shape, ir.Type.parse(element)) if is_unsigned else signless
    )


def opaque(types: list[ir.Type], operands: list[ir.Value]) -> ir.Operation:
    name = {"call_target_name": ir.StringAttr.get("region")}
    return ir.Operation.create("stablehlo.custom_call", types, operands, name).operation


def loop(op: ir.Operation, body: ir.Block) -> ir.Operation:
    """The body reads its condition, or IREE drops that and then mispairs the carried values."""
    made = blocks.while_first_holds(op, "stablehlo.while", body, "stablehlo.return")
    moved = made.regions[1].blocks[0]
    end, held = terminator_of(moved), moved.arguments[0]
    with ir.InsertionPoint(end):
        end.operands[0] = create("stablehlo.and", held.type, held, end.operands[0])
    return made


def branch(op: ir.Operation, *sides: ir.Block) -> ir.Operation:
    condition, *captured = op.operands
    made = blocks.like(op, "stablehlo.if", [condition])
    for side, region in zip(sides, made.regions, strict=True):
        blocks.move(side, region, "stablehlo.return", captured)
    return made


def with_row(whole: ir.Value, row: ir.Value, position: ir.Value) -> ir.Value:
    zero = ir.Attribute.parse(f"dense<0> : {position.type}")
    zeros = [create("stablehlo.constant", zero.type, value=zero)] * (whole.type.rank - 1)
    return create("stablehlo.dynamic_update_slice", whole.type, whole, row, position, *zeros)
