"""Workarounds of the iree runner for what IREE overwrites, or fuses into what it cannot compile."""

import re
from collections.abc import Callable, Iterator

from torch_mlir import ir

from workbench.support.common.build import create, producer_of, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import dynamic_sizes, is_tensor
from workbench.worker.workarounds.declaring import Phase, workaround

_WRITES = ("tensor.insert_slice", "tm_tensor.scatter")
_FUSABLE = re.compile(r"tensor\.|linalg\.(generic|transpose|broadcast|copy)")
_VIEWS = re.compile(r"tensor\.(extract_slice|collapse_shape|expand_shape|cast)")


@workaround(Phase.IREE_BUFFERS, _WRITES, fault="IREE")
def keep_what_is_overwritten(op: ir.Operation) -> None:
    """A slice is copied over itself from front to back, and a scatter reads what it overwrote."""
    for position, written in [*_reads_of_the_written(op)]:
        op.operands[position] = fenced(op.operands[position])
        keep_unchanged(written, op.block)


def may_read_the_overwritten(code: bytes) -> bool:
    """A job: whether this module needs the workaround above."""
    with mlir.opened(code) as module:
        return any(True for op in mlir.walk(module, *_WRITES) for _ in _reads_of_the_written(op))


def _reads_of_the_written(op: ir.Operation) -> Iterator[tuple[int, ir.Value]]:
    """Each operand that IREE may take from a buffer that `op` writes in place, and that buffer."""
    is_scatter = op.name == "tm_tensor.scatter"
    *read, whole = op.operands if is_scatter else op.operands[:2]
    sources = fusable_into if is_scatter else _views_of
    yield from ((n, whole) for n, x in enumerate(read) if {*sources(whole)} & {*sources(x)})
    base, results = _views_of(whole)[-1], filter(is_tensor, terminator_of(op.block).operands)
    if not producer_of(base) and any(base in _views_of(result) for result in results):
        yield 0, base  # an argument that is also returned as it came


@workaround(Phase.IREE_RETRY, "tensor.extract", fault="IREE")
def fence_gathers(op: ir.Operation) -> None:
    """A strided slice is fused into a gather from it, for which no code can be generated."""
    if op.parent.name == "linalg.generic" and producer_of(table := op.operands[0]):
        with ir.InsertionPoint(op.parent):
            op.operands[0] = fenced(table)


@workaround(Phase.IREE_RETRY, "tm_tensor.scatter linalg.generic", fault="IREE")
def fence_operands(op: ir.Operation) -> None:
    """The operands of a scatter or a sum are fused into it, with their `?` sizes on the stack."""
    for position, operand in enumerate(op.operands if op.name in _WRITES or reduces(op) else ()):
        if is_tensor(operand) and not operand.type.has_static_shape:
            op.operands[position] = fenced(operand)


def _sources(x: ir.Value, leads_on: Callable[[ir.Operation], list[ir.Value]]) -> list[ir.Value]:
    """`x`, and then all that it is made from through the operands that `leads_on` gives."""
    found, waiting = {x: None}, [x]
    while waiting:
        producer = producer_of(waiting.pop())
        new = [y for y in (leads_on(producer) if producer else []) if y not in found]
        found |= dict.fromkeys(new)
        waiting += new
    return [*found]


def _views_of(x: ir.Value) -> list[ir.Value]:
    """The tensors that may share its buffer. The last is their base."""
    return _sources(
        x, lambda op: op.operands[:1] if _VIEWS.fullmatch(op.name) or copies(op) else []
    )


def fusable_into(x: ir.Value) -> list[ir.Value]:
    """The tensors from which it is made by views, and by kernels without a reduction."""

    def read_by(op: ir.Operation) -> list[ir.Value]:
        is_fusable = _FUSABLE.match(op.name) and not reduces(op)
        return [*filter(is_tensor, mlir.read_by(op))] if is_fusable else []

    return [y for y in _sources(x, read_by) if getattr(y.owner, "name", "") != "tensor.empty"]


def reduces(op: ir.Operation) -> bool:
    return "reduction" in str(op.attributes.get("iterator_types", ""))


def copies(op: ir.Operation) -> bool:
    """IREE may find that the copy moves nothing, and drop it."""
    if not op.name.startswith("linalg.") or len(op.regions) != 1:
        return False
    body = op.regions[0].blocks[0]
    return is_tensor(op.operands[0]) and list(terminator_of(body).operands) == [body.arguments[0]]


def fenced(x: ir.Value) -> ir.Value:
    """IREE does not know that the two sides of a fence share a buffer, so neither is written to."""
    fence = create("util.optimization_barrier", x.type, x)
    result = create("flow.tensor.tie_shape", x.type, fence, *dynamic_sizes(x))
    for side in (x, result):
        keep_unchanged(side)
    return result


def keep_unchanged(value: ir.Value, block: ir.Block | None = None) -> None:
    """To the end of a block, by default its own. IREE lets a tensor's last user write to it."""
    producer = producer_of(value)
    with ir.InsertionPoint(terminator_of(block or (producer.block if producer else value.owner))):
        create("util.optimization_barrier", value.type, value)
