"""Workarounds for gathers, which upstream lowers without a range check, and for scatters.

The checks come after upstream has folded what it can, since ONNX models compute their shapes by
gathers, and a check would keep those from folding.
"""

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import tensor

from workbench.support.common.build import BOOL, INT, create, integer, producer_of, require, size_of
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir, values
from workbench.worker.ir.values import constant_of, converted, retyped, type_of
from workbench.worker.workarounds.declaring import Phase, workaround

# The position of the index among each op's operands.
GATHERS = {"torch.aten.gather": 2, "torch.aten.index_select": 2, "torch.aten.embedding": 1}


@workaround(Phase.STRUCTURE, GATHERS)
def check_range(op: ir.Operation) -> None:
    """A gather checks no index, or only inside a kernel, where IREE drops the check."""
    position = GATHERS[op.name]
    table, index = op.operands[0], op.operands[position]
    shape, dim = type_of(table).shape, 0 if position == 1 else constant_of(op.operands[1])
    if mlir.is_left_to_upstream(op) or not isinstance(dim, int) or 0 in type_of(index).shape:
        return
    known = shape[dim] if shape else 1
    if known is not None and _is_constant_within(index, known):
        return
    if (spread := producer_of(index)) and spread.name != "torch.aten.broadcast_to":
        spread = None
    whole, index = index, spread.operands[0] if spread else index  # each value is tested once
    size = integer(known) if known else size_of(table, dim)
    flags = retyped(index, "bool")
    below = create("torch.aten.lt.Scalar", flags, index, integer(0))
    above = create("torch.aten.ge.Scalar", flags, index, size)
    outside = create("torch.aten.logical_or", flags, below, above)
    message = f"{mlir.op_name(op)}: an index is out of range for dimension {dim}"
    require_none(outside, message, whole if spread else None)
    # The index is clamped too, since IREE may start the gather before it has seen the check.
    zero = values.literal(0, type_of(index).dtype)
    safe = create("torch.aten.where.self", index.type, outside, zero, index)
    op.operands[position] = (
        create(spread.name, whole.type, safe, spread.operands[1]) if spread else safe
    )


def require_none(faults: ir.Value, message: str, whole: ir.Value | None) -> None:
    """They do not count if `whole`, against which they broadcast, has no elements."""
    worst = create("torch.aten.max", ValueType((), "int32").mlir, converted(faults, "int32"))
    count = create("torch.aten.Int.Tensor", INT, worst)
    if whole and None in type_of(whole).shape:
        count = create("torch.aten.mul.int", INT, count, create("torch.aten.numel", INT, whole))
    require(create("torch.aten.lt.int", BOOL, count, integer(1)), message)


@workaround(Phase.FOLDING, "aten.index_select")
def check_before_it_folds(op: ir.Operation) -> None:
    """A selection of one from one is folded to the tensor itself, whatever the index is."""
    if op.operands[0].type == op.result.type:
        shape, dim = type_of(op.result).shape, constant_of(op.operands[1])
        if isinstance(dim, int) and shape and shape[dim] == 1:
            check_range(op)


def _is_constant_within(index: ir.Value, size: int) -> bool:
    producer = producer_of(index)
    held = producer.attributes.get("value") if producer else None
    if not isinstance(held, ir.DenseIntElementsAttr):
        return False
    return bool(np.all((np.array(held) >= 0) & (np.array(held) < size)))


@workaround(Phase.CONVERTING, "aten.index_put.hacked_twin", on="linalg")
def scatter_rows(op: ir.Operation) -> ir.Value | None:
    """`index_put` takes a `?` of 0 indices for 1, and declares them unique, so equal ones race.

    This is for rows into a table, the form that the scatter notebook gives to every scatter.
    """
    if not mlir.is_left_to_upstream(op):
        return None
    table, listed, rows, accumulate = op.operands
    given = [table, *listed.owner.operands, rows]
    if [len(type_of(x).shape) for x in given] not in ([2, 1, 2], [1, 1, 1]):
        return None
    table, places, rows = map(values.to_builtin, given)
    if (count := max(places.type.shape[0], rows.type.shape[0])) >= 0:  # the other may be a `?`
        places, rows = (_with_length(x, count) for x in (places, rows))
    else:  # a later pass may learn one of the two, and the op is invalid unless it learns both
        rows = _first_rows(rows, values.dimension(places, 0))
    attributes = {
        "dimension_map": ir.DenseI64ArrayAttr.get([0]),
        "unique_indices": ir.BoolAttr.get(False),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([2, 1]),
    }
    updates = rows if rows.type.rank == 1 else _with_unit_dimension(rows)
    operands = [updates, _with_unit_dimension(places), table]
    scatter = ir.Operation.create(
        "tm_tensor.scatter", [table.type], operands, attributes, regions=1
    )
    element = table.type.element_type
    body = scatter.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(body):
        add = "arith.addf" if isinstance(element, ir.FloatType) else "arith.addi"
        new = (
            create(add, element, *body.arguments) if constant_of(accumulate) else body.arguments[0]
        )
        ir.Operation.create("tm_tensor.yield", [], [new])
    return values.as_result(op, scatter.result)


def _with_length(x: ir.Value, count: int) -> ir.Value:
    wanted = ir.RankedTensorType.get([count, *x.type.shape[1:]], x.type.element_type)
    return x if x.type == wanted else create("tensor.cast", wanted, x)


def _first_rows(x: ir.Value, count: ir.Value) -> ir.Value:
    sizes = [count, *(values.dimension(x, 1) for _ in x.type.shape[1:] if x.type.is_dynamic_dim(1))]
    zeros, ones = [0] * x.type.rank, [1] * x.type.rank
    return tensor.extract_slice(x.type, x, [], sizes, [], zeros, x.type.shape, ones)


def _with_unit_dimension(x: ir.Value) -> ir.Value:
    """After the first."""
    first, *rest = x.type.shape
    wanted = ir.RankedTensorType.get([first, 1, *rest], x.type.element_type)
    groups = [[0, 1], [2]][: x.type.rank]
    sizes = [values.dimension(x, d) for d in range(x.type.rank) if x.type.is_dynamic_dim(d)]
    return tensor.expand_shape(wanted, x, groups, sizes, wanted.shape)
