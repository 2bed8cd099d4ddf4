"""TOSA's loop and branch, whose regions may read nothing from outside."""

import math

import numpy as np
from torch_mlir import ir

from workbench.support.common.build import create
from workbench.worker.ir import values
from workbench.worker.regions import blocks

builtin_type, opaque = values.builtin_type, values.opaque


def loop(op: ir.Operation, body: ir.Block) -> ir.Operation:
    return blocks.while_first_holds(op, "tosa.while_loop", body, "tosa.yield")


def branch(op: ir.Operation, *sides: ir.Block) -> ir.Operation:
    made = blocks.like(op, "tosa.cond_if", op.operands)
    for side, region in zip(sides, made.regions, strict=True):
        blocks.move(side, region, "tosa.yield")
    return made


def with_row(whole: ir.Value, row: ir.Value, position: ir.Value) -> ir.Value:
    count, *rest = shape = whole.type.shape
    table, row = (
        _reshaped(whole, [1, count, math.prod(rest)]),
        _reshaped(row, [1, 1, math.prod(rest)]),
    )
    position = _reshaped(position, [1, 1])
    if str(whole.type.element_type) == "i64":  # which goes with indices of its own type
        position = create("tosa.cast", "tensor<1x1xi64>", position)
    return _reshaped(create("tosa.scatter", table.type, table, position, row), shape)


def _reshaped(x: ir.Value, shape: list[int]) -> ir.Value:
    sizes = ir.DenseElementsAttr.get(np.array(shape, np.int64), type=ir.IndexType.get())
    held = create("tosa.const_shape", f"!tosa.shape<{len(shape)}>", values=sizes)
    return create("tosa.reshape", ir.RankedTensorType.get(shape, x.type.element_type), x, held)
