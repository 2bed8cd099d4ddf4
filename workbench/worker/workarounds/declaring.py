"""Declaring a workaround, and applying those of one phase."""

import enum
import fnmatch
import re
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from torch_mlir import ir

from workbench.support.common.targets import Target
from workbench.worker.ir import mlir

# It looks at one op, and edits it in place or returns the value that replaces its result.
Rewrite = Callable[[ir.Operation], ir.Value | None]
R = TypeVar("R", bound=Rewrite)

MODULE = "builtin.module"  # as the op of a workaround that needs to see everything


class Phase(enum.Enum):
    """In the order in which they run. A workaround may make ops that a later one rewrites."""

    DTYPES = "before each round of the torch pipeline, and after the last"
    FOLDING = "before each round of the torch pipeline"
    STRUCTURE = "after the torch pipeline"
    TORCH = "at the end of the `torch` stage"
    REWRITING = "before the target's pipeline, into other torch ops"
    CONVERTING = "before the target's pipeline, into the target's own ops"
    LOWERED = "after the target's pipeline"
    JIT_INPUT = "in the jit, before the conversion to linalg"
    JIT_TENSORS = "in the jit, before bufferization"
    JIT_BUFFERS = "in the jit, after bufferization"
    JIT_SCALARS = "in the jit, before the conversion to LLVM"
    JIT_LLVM = "in the jit, after the conversion to LLVM"
    IREE_INPUT = "in the emitted text and the iree runner, if IREE converts to linalg itself"
    TORCH_TEXT = "in the emitted text of the `torch` target"
    IREE_KERNELS = "in the emitted text and the iree runner, inside kernels"
    IREE_DEMOTED = "in the emitted text, and in the iree runner unless it optimises"
    IREE_BUFFERS = "in the emitted text and the iree runner, between kernels"
    IREE_RETRY = "in the iree runner, after iree-compile has failed in a known way"


class Workaround(NamedTuple):
    rewrite: Rewrite
    phase: Phase
    ops: re.Pattern
    backends: list[str]
    fault: str
    is_reported: bool


declared: dict[str, Workaround] = {}  # by name, in the order in which they apply


def workaround(
    phase: Phase,
    ops: str | Collection[str],
    on: str = "linalg tosa stablehlo",
    fault: str = "torch-mlir",
    reported: bool = False,
) -> Callable[[R], R]:
    """`ops` are glob patterns of names, less `torch.`. `fault` is the component at fault.

    `program.repairs` names those that are `reported`: they fix wrong values of arithmetic.
    """
    patterns = ops.split() if isinstance(ops, str) else ops
    names = re.compile(rf"(?:torch\.)?(?:{'|'.join(map(fnmatch.translate, patterns))})")

    def declare(rewrite: R) -> R:
        declared[rewrite.__name__] = Workaround(rewrite, phase, names, on.split(), fault, reported)
        return rewrite

    return declare


def apply(module: ir.Module, target: Target, disabled: Collection[str], *phases: Phase) -> list:
    """Returns the names of the reported workarounds that changed something."""
    applied, ops = [], _named_ops(module)
    for name, each in ((n, w) for phase in phases for n, w in declared.items() if w.phase is phase):
        if name in disabled or target.backend not in each.backends:
            continue
        if matching := [op for kind, op in ops if each.ops.match(kind)]:
            has_replaced, count = rewrite_each(matching, each.rewrite), len(ops)
            ops = _named_ops(module)
            if each.is_reported and (has_replaced or len(ops) != count):
                applied.append(name)
    return applied


def _named_ops(module: ir.Module) -> list[tuple[str, ir.Operation]]:
    return [(op.name, op) for op in mlir.walk(module, order=ir.WalkOrder.POST_ORDER)]


def rewrite_each(ops: list[ir.Operation], rewrite: Rewrite) -> bool:
    """Returns whether any op was replaced."""
    has_replaced = False
    for op in ops:
        with ir.InsertionPoint(op if op.parent else op.regions[0].blocks[0]), op.location:
            replacement = rewrite(op)
        if replacement is not None:
            op.result.replace_all_uses_with(replacement)
            op.erase()
            has_replaced = True
    return has_replaced
