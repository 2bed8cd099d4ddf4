"""Workarounds for what IREE overwrites, or fuses into what it cannot compile."""

import functools
import re
from collections.abc import Callable

from torch_mlir import ir
from torch_mlir.dialects import arith

from workbench.support.common.build import create, index, producer_of, terminator_of
from workbench.worker.ir import kernels, mlir
from workbench.worker.ir.values import dynamic_sizes, empty_like, is_tensor
from workbench.worker.workarounds.declaring import MODULE, Phase, workaround

_CONSTANTS = ("arith.constant", "linalg.fill")
_WRITES = ("tensor.insert_slice", "tm_tensor.scatter")
_KERNELS = re.compile(r"(linalg|tensor|tm_tensor)\.")
_FUSABLE = re.compile(r"tensor\.|linalg\.(generic|transpose|broadcast|copy)")
_VIEWS = re.compile(r"tensor\.(extract_slice|collapse_shape|expand_shape|cast)")


@workaround(Phase.IREE_BUFFERS, _WRITES, on="linalg", fault="IREE")
def keep_what_is_overwritten(op: ir.Operation) -> None:
    """What is written is computed straight into its place, from a tensor that it overwrites."""
    is_scatter = op.name == "tm_tensor.scatter"
    *read, whole = op.operands if is_scatter else op.operands[:2]
    sources = fusable_into if is_scatter else _since_last_write
    # An argument is overwritten too, if IREE finds that it is also a result.
    overlaps = any({*sources(whole)} & {*sources(x)} for x in read)
    if overlaps or is_argument(whole) or _is_read_after(op, views_of(whole)):
        op.operands[len(read)] = copy_of(whole, -1)


def _since_last_write(x: ir.Value) -> list[ir.Value]:
    """The tensors that its kernel may read, and those that it may turn out to be."""
    found = _made_from(x, lambda op: bool(_KERNELS.match(op.name)) and op.name not in _WRITES)
    return [y for y in found if getattr(y.owner, "name", "") not in _CONSTANTS]


def _is_read_after(write: ir.Operation, views: list[ir.Value]) -> bool:
    """IREE leaves out its own copy of such a tensor if a kernel gives it beside another."""
    if not (maker := producer_of(views[-1])) or maker.name != "linalg.generic":
        return False
    readers = (use.owner.operation for view in views for use in view.uses)
    return any(
        op.name != "tensor.dim" and op.block == write.block and write.is_before_in_block(op)
        for op in readers
    )


@workaround(Phase.IREE_BUFFERS, MODULE, on="linalg", fault="IREE")
def write_to_own_tensor(module: ir.Operation) -> None:
    """Equal tensors that are computed from no input share a buffer, even if one is written to."""
    for number, op in enumerate(mlir.walk(module, *_WRITES), 2):
        position = 2 if op.name == "tm_tensor.scatter" else 1
        makers = [*map(producer_of, fusable_into(op.operands[position]))]
        names = [maker.name for maker in makers if maker]
        has_no_input = all(m and (_is_fusable(m) or m.name in _CONSTANTS) for m in makers)
        if has_no_input and "linalg.generic" in names and names[0] not in _WRITES:
            with ir.InsertionPoint(op), op.location:
                op.operands[position] = copy_of(op.operands[position], -number)


@workaround(Phase.IREE_BUFFERS, MODULE, on="linalg", fault="IREE")
def give_parts_own_kernels(module: ir.Operation) -> None:
    """A kernel that also runs elsewhere takes a part's dynamic offset as aligned, and crashes."""
    for number, op in enumerate(mlir.walk(module, "tensor.concat"), 2):
        if {*op.result.type.shape[: op.attributes["dim"].value]} - {1}:
            continue  # its parts are not written in place
        for position, part in enumerate(list(op.operands)):
            is_unaligned = not all(x.type.has_static_shape for x in op.operands[:position])
            if is_unaligned and not is_argument(part):
                with ir.InsertionPoint(op), op.location:
                    op.operands[position] = copy_of(part, -(number << 16) - position)


def copy_of(x: ir.Value, never: int | ir.Value) -> ir.Value:
    """In a buffer of its own. IREE would drop a plain copy.

    `never` is a negative index. Copies with the same one may be merged.
    """

    def element(given: ir.Value, _: ir.Value) -> ir.Value:
        places = [*map(kernels.place, range(x.type.rank))] or [index(0)]
        holds = kernels.always(functools.reduce(arith.addi, places), never)
        value = _disguised(given) if {*x.type.shape} <= {1} else given
        return arith.select(holds, value, other_than(given))

    return kernels.kernel([x], empty_like(x, x.type.element_type), element)


def _disguised(x: ir.Value) -> ir.Value:
    """`x` itself, in a form that is not folded. Of a single element, IREE knows the place."""
    if isinstance(x.type, ir.ComplexType):
        real, imaginary = (
            create(f"complex.{part}", x.type.element_type, x) for part in ("re", "im")
        )
        return create("complex.create", x.type, _disguised(real), imaginary)
    if isinstance(x.type, ir.FloatType):
        number = arith.constant(x.type, -0.375)
        return arith.select(arith.cmpf(arith.CmpFPredicate.UNE, x, number), x, number)
    if x.type.width == 1:
        number = arith.uitofp(ir.F32Type.get(), x)
        return arith.cmpf(arith.CmpFPredicate.OGT, number, arith.constant(number.type, 0.5))
    return arith.ori(*(arith.andi(x, arith.constant(x.type, mask)) for mask in (1, -2)))


def other_than(x: ir.Value) -> ir.Value:
    """No constant would do: a choice between it and an equal one is folded."""
    if isinstance(x.type, ir.ComplexType):
        return create("complex.neg", x.type, x)
    if isinstance(x.type, ir.FloatType):
        return arith.negf(x)
    return arith.xori(x, arith.constant(x.type, -1))


@workaround(Phase.IREE_RETRY, "tm_tensor.scatter linalg.generic", fault="IREE")
def fence_operands(op: ir.Operation) -> None:
    """The operands of a scatter or a sum are fused into it, with their `?` sizes on the stack."""
    for position, operand in enumerate(op.operands if op.name in _WRITES or reduces(op) else ()):
        if is_tensor(operand) and not operand.type.has_static_shape:
            op.operands[position] = _fenced(operand)


def _sources(x: ir.Value, leads_on: Callable[[ir.Operation], list[ir.Value]]) -> list[ir.Value]:
    """`x`, and then all that it is made from through the operands that `leads_on` gives."""
    found, waiting = {x: None}, [x]
    while waiting:
        producer = producer_of(waiting.pop())
        new = [y for y in (leads_on(producer) if producer else []) if y not in found]
        found |= dict.fromkeys(new)
        waiting += new
    return [*found]


def views_of(x: ir.Value) -> list[ir.Value]:
    """The tensors that may share its buffer. The last is their base."""
    return _sources(
        x, lambda op: op.operands[:1] if _VIEWS.fullmatch(op.name) or copies(op) else []
    )


def is_argument(x: ir.Value) -> bool:
    """Of a function, or a view of one."""
    base = views_of(x)[-1]
    return not producer_of(base) and base.owner.owner.operation.name == "func.func"


def fusable_into(x: ir.Value) -> list[ir.Value]:
    """The tensors from which it is made by views, and by kernels without a reduction."""
    return _made_from(x, _is_fusable)


def _made_from(x: ir.Value, leads_on: Callable[[ir.Operation], bool]) -> list[ir.Value]:
    def read_by(op: ir.Operation) -> list[ir.Value]:
        return [*filter(is_tensor, mlir.read_by(op))] if leads_on(op) else []

    return [y for y in _sources(x, read_by) if getattr(y.owner, "name", "") != "tensor.empty"]


def _is_fusable(op: ir.Operation) -> bool:
    return bool(_FUSABLE.match(op.name)) and not reduces(op)


def reduces(op: ir.Operation) -> bool:
    return "reduction" in str(op.attributes.get("iterator_types", ""))


def copies(op: ir.Operation) -> bool:
    """IREE may find that the copy moves nothing, and drop it."""
    if not op.name.startswith("linalg.") or len(op.regions) != 1:
        return False
    body = op.regions[0].blocks[0]
    return is_tensor(op.operands[0]) and list(terminator_of(body).operands) == [body.arguments[0]]


def _fenced(x: ir.Value) -> ir.Value:
    """IREE does not know that the two sides of a fence share a buffer, so neither is written to."""
    fence = create("util.optimization_barrier", x.type, x)
    result = create("flow.tensor.tie_shape", x.type, fence, *dynamic_sizes(x))
    for side in (x, result):  # IREE lets a tensor's last user write to it
        producer = producer_of(side)
        with ir.InsertionPoint(terminator_of(producer.block if producer else side.owner)):
            create("util.optimization_barrier", side.type, side)
    return result
