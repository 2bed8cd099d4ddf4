"""The `jit` runner: torch-mlir's ExecutionEngine, with bounds and shape checks or optimised."""

import math
from collections.abc import Callable

import numpy as np
from torch_mlir import ir
from torch_mlir.execution_engine import ExecutionEngine

from workbench.errors import WorkbenchError
from workbench.support.common.build import bytecode
from workbench.support.common.records import Step, Timed
from workbench.support.common.signature import Signature
from workbench.support.common.targets import Target
from workbench.worker import steps
from workbench.worker.ir import fusion, kernels, mlir
from workbench.worker.regions import restoring, running
from workbench.worker.runners import assertions, c_interface, loop_order, parts
from workbench.worker.workarounds import Phase, broadcasting

_VERIFY = "generate-runtime-verification{verbose-level=0}"
_TO_GENERIC = "canonicalize,func.func(convert-elementwise-to-linalg,linalg-generalize-named-ops)"
_PREPARE = [
    "func.func(refback-generalize-tensor-pad,refback-generalize-tensor-concat)",
    "canonicalize",
    "func.func(tm-tensor-bufferize)",
]
_TO_BUFFERS = [
    "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map}",
    "refback-mlprogram-bufferize",
    "func.func(tm-tensor-to-loops)",
    "canonicalize",
]
_FREE_BUFFERS = [
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
    "func.func(optimize-allocation-liveness,refback-munge-memref-copy)",
]
_TO_SCALARS = [
    "canonicalize",
    "func.func(convert-linalg-to-loops)",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "func.func(convert-complex-to-standard,math-extend-to-supported-types{target-type=f32})",
]
_TO_LLVM = [
    "func.func(arith-expand{include-bf16},convert-math-to-llvm)",
    "convert-math-to-libm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
]
# LLVM rounds to 16 bits by calling these, and no library in the process has them.
_ROUNDING_HELPERS = """
func.func @__truncsfbf2(%x: f32) -> bf16 {
  %rounded = arith.truncf %x : f32 to bf16
  return %rounded : bf16
}
func.func @__truncdfbf2(%x: f64) -> bf16 {
  %single = arith.truncf %x : f64 to f32
  %rounded = call @__truncsfbf2(%single) : (f32) -> bf16
  return %rounded : bf16
}
func.func @__truncdfhf2(%x: f64) -> f16 {
  %single = arith.truncf %x : f64 to f32
  %rounded = call @workbench_to_half(%single) : (f32) -> f16
  return %rounded : f16
}
func.func @workbench_to_half(%x: f32) -> f16 attributes {no_inline} {
  %rounded = arith.truncf %x : f32 to f16
  return %rounded : f16
}
"""


def flushes_subnormals(module: ir.Module) -> bool:
    return False


def build(module: ir.Module, target: Target, optimize: bool, work_around: Callable) -> tuple:
    """The module in LLVM's dialect, and the level at which LLVM is to optimise it."""
    restoring.to_scf(module)
    functions = map(mlir.function_type, mlir.functions(module).values())
    types = {t for function in functions for t in function.inputs}
    types |= {result.type for op in mlir.walk(module) for result in op.results}
    # Unoptimised code moves a 16-bit float through a wider one, which alters a NaN.
    narrow = any("f16" in str(t) for t in types)
    heavy = narrow or _is_large(types) or bool(mlir.walk(module, "scf.while", "scf.for"))
    command = [*steps.OWN_OPT, f"--jit={target.name}", *(["--optimize"] if optimize else [])]
    with steps.announced(Step("jit", command), bytecode(module)):
        try:
            _to_llvm(module, target, [] if optimize else [_VERIFY], narrow, work_around)
        except WorkbenchError as error:
            error.summary = f"lowering {target.name} to LLVM: {error.summary}"
            raise
    return bytecode(module), 3 if optimize else 2 if heavy else 0


def _to_llvm(
    module: ir.Module, target: Target, verify: list, narrow: bool, work_around: Callable
) -> None:
    """Shapes are verified before any cast is folded away, and then each access."""
    running.to_scf(module)
    broadcasting.drop_shortcuts(module)
    work_around(Phase.JIT_INPUT)
    parts.split_long_function(module)
    mlir.run_passes(module, ",".join([*target.to_linalg, *verify, _TO_GENERIC]))
    if verify:  # its repeats are most of the module, and would slow each pass to come
        _run(module, "cse")
        assertions.erase_repeats(module)
        _run(module, "canonicalize")
    fusion.fuse_elementwise(module)
    _run(module, *_PREPARE)
    loop_order.put_contiguous_innermost(module)
    work_around(Phase.JIT_TENSORS)
    _run(module, *_TO_BUFFERS)
    work_around(Phase.JIT_BUFFERS)
    _run(module, *_FREE_BUFFERS, *verify, "canonicalize,cse")
    assertions.erase_repeats(module)
    assertions.as_calls(module)
    if narrow:
        mlir.add_helpers(module, _ROUNDING_HELPERS)
    _run(module, *_TO_SCALARS)
    work_around(Phase.JIT_SCALARS)
    _run(module, *_TO_LLVM)
    work_around(Phase.JIT_LLVM)


def _run(module: ir.Module, *passes: str) -> None:
    """To verify after each of them would take almost as long as they do."""
    mlir.run_passes(module, ",".join(passes), verify_each=False)


def _is_large(types: set[ir.Type]) -> bool:
    shapes = [t.shape for t in types if isinstance(t, ir.RankedTensorType)]
    return any(math.prod(max(size, 1) for size in shape) > kernels.LARGE for shape in shapes)


def _engine(code: bytes, level: int) -> ExecutionEngine:
    with mlir.opened(code) as module:
        if level == 0:
            _mark_as_not_to_optimise(module)
        try:
            engine = ExecutionEngine(module, opt_level=level)
        except RuntimeError:
            if not mlir.has_resources(module):
                raise
            raise WorkbenchError(
                "a dense_resource constant of this bytecode has no data: give the IR as text, "
                "and seeded values will stand for it"
            ) from None
    engine.lookup(assertions.ENTRY)  # generates the code now, and not during the first call
    return engine


def _mark_as_not_to_optimise(module: ir.Module) -> None:
    """Else LLVM's code generator optimises at any level, which takes most of its time."""
    for op in module.body.operations:
        if op.operation.name == "llvm.func" and len(op.regions[0].blocks):
            op.attributes["optimize_none"] = op.attributes["no_inline"] = ir.UnitAttr.get()


class Function:
    """LLVM's optimiser takes longer than any small input, so it waits for the first large one."""

    def __init__(self, artifact: tuple[bytes, int], signature: Signature, threads: int) -> None:
        (self.code, self.level), self.signature = artifact, signature
        self.engine = _engine(self.code, self.level)

    def __call__(self, arrays: list[np.ndarray], repeats: int) -> Timed:
        if self.level == 0 and any(array.size > kernels.LARGE for array in arrays):
            self.engine, self.level = _engine(self.code, 2), 2
        return c_interface.call(self.engine, self.signature, arrays, repeats)
