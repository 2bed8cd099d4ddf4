"""The emitted text: a lowered module with the workarounds that stock IREE needs."""

import re

from torch_mlir import ir

from workbench.support.common.build import bytecode
from workbench.support.common.records import Plan, Portable
from workbench.support.common.targets import LINALG, TORCH
from workbench.worker import workarounds
from workbench.worker.ir import edits, mlir
from workbench.worker.workarounds import Phase, iree_torch

_LOOPS = "torch.prim.Loop", "tosa.while_loop", "stablehlo.while"
_DOUBLES = re.compile(r"(x|[\d?]\],)(complex<)?f64>")  # of rank 1 or more
_OF_THE_C_LIBRARY = re.compile(r"arith\.remf|math\.(a?(sin|cos|tan)h?|atan2|exp.*|log.*|powf)")
# IREE's own library has no `cos`, `exp` and the like for float64. The system's linker finds them.
WITH_THE_C_LIBRARY = "--iree-llvmcpu-link-embedded=false", "--iree-opt-const-eval=false"
_FLOAT64 = "--iree-input-demote-f64-to-f32=false"


def finish(code: bytes, plan: Plan) -> Portable:
    with mlir.opened(code) as module:
        if plan.compiler.workarounds:
            _work_around(module, plan)
        ops = mlir.walk(module)
        flags = [_FLOAT64] if any(map(_has_float64, ops)) else []
        flags += WITH_THE_C_LIBRARY if flags and any(map(_needs_the_c_library, ops)) else ()
        is_risky = any(len(mlir.walk(loop, *_LOOPS)) > 1 for loop in mlir.walk(module, *_LOOPS))
        is_risky |= iree_torch.passes_dynamic_tensors(module.operation)
        return Portable(bytecode(module), flags, is_risky)


def _work_around(module: ir.Module, plan: Plan) -> None:
    disabled, phases = plan.compiler.disabled, [Phase.IREE_INPUT]
    if plan.target == LINALG:
        phases = [Phase.IREE_KERNELS, Phase.IREE_DEMOTED, Phase.IREE_BUFFERS]
    if plan.target == TORCH:  # of the rewrites for linalg, it gets those that fix arithmetic
        phases = [Phase.REWRITING, Phase.IREE_INPUT, Phase.TORCH_TEXT]
        found = workarounds.declared.items()
        disabled |= {name for name, w in found if w.phase is phases[0] and not w.is_reported}
    with edits.hiding(module, plan.compiler.keep):
        workarounds.apply(module, plan.target, disabled, *phases)


def _has_float64(op: ir.Operation) -> bool:
    """A Python number is a float64 of rank 0, which loses nothing if it is only converted."""
    if op.name == "func.func":
        return "f64" in str(mlir.function_type(op))
    return any(_DOUBLES.search(str(x.type)) for x in op.operands)


def _needs_the_c_library(op: ir.Operation) -> bool:
    return bool(_OF_THE_C_LIBRARY.fullmatch(op.name)) and "f64" in str(op.result.type)
