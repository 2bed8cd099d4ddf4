"""The `jit` runner: torch-mlir's ExecutionEngine, with bounds and shape checks or optimised."""

import ctypes
import functools
import math
import time
from typing import Any, NamedTuple

import numpy as np
from torch_mlir import ir
from torch_mlir.execution_engine import ExecutionEngine

from workbench.errors import WorkbenchError
from workbench.runtime import mlir
from workbench.runtime.assertions import ENTRY, erase_repeats
from workbench.runtime.loaded import Invoker, Timed
from workbench.runtime.loop_forms import align_carried_values
from workbench.runtime.signature import Signature, ValueType

_SMALL = 2**14  # elements
_TO_LINALG = {
    "linalg": [],
    "tosa": [
        "func.func(tosa-optional-decompositions,tosa-to-linalg-named,tosa-to-linalg)",
        "func.func(tosa-to-arith{include-apply-rescale},tosa-to-scf,tosa-to-tensor)",
    ],
    "stablehlo": [
        "stablehlo-legalize-to-linalg",
        "stablehlo-convert-to-signless",
        "convert-shape-to-std",
    ],
}
_VERIFY = "generate-runtime-verification{verbose-level=0}"
_PREPARE = [
    "canonicalize",
    "func.func(convert-elementwise-to-linalg,linalg-generalize-named-ops,linalg-fuse-elementwise-ops)",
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
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
    "func.func(optimize-allocation-liveness,refback-munge-memref-copy)",
]
_TO_LLVM = [
    "canonicalize",
    "func.func(convert-linalg-to-loops)",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "func.func(convert-complex-to-standard,math-extend-to-supported-types{target-type=f32})",
    "func.func(refback-expand-ops-for-llvm,arith-expand{include-bf16},convert-math-to-llvm)",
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

_free = ctypes.CDLL(None).free
_free.argtypes = [ctypes.c_void_p]


class Build(NamedTuple):
    code: bytes
    optimize: bool
    heavy: bool  # whether it needs LLVM's optimiser even for small inputs


def build(code: bytes, dialect: str, optimize: bool = False) -> Build:
    """Unless optimised, shapes are checked before any cast is folded away, and then each access."""
    verify = [] if optimize else [_VERIFY]
    with mlir.opened(code) as module:
        types = {result.type for op in mlir.walk(module) for result in op.results}
        narrow = any("f16" in str(t) for t in types | _argument_types(module))
        # Unoptimised code moves a 16-bit float through a wider one, which alters a NaN.
        heavy = narrow or _is_large(types) or bool(mlir.walk(module, "scf.while", "scf.for"))
        mlir.run_passes(module, ",".join([*_TO_LINALG[dialect], *verify, *_PREPARE]))
        _state_aliasing(module)
        align_carried_values(module)
        mlir.run_passes(module, ",".join([*_TO_BUFFERS, *verify, "canonicalize,cse"]))
        erase_repeats(module)
        helpers = mlir.parse(_ROUNDING_HELPERS if narrow else "")
        for helper in list(helpers.body.operations):
            module.body.append(helper)
        mlir.run_passes(module, ",".join(_TO_LLVM))
        return Build(mlir.save(module), optimize, heavy)


def _argument_types(module: ir.Module) -> set[ir.Type]:
    return {t for f in mlir.functions(module).values() for t in mlir.function_type(f).inputs}


def _is_large(types: set[ir.Type]) -> bool:
    shapes = [t.shape for t in types if isinstance(t, ir.RankedTensorType)]
    return any(math.prod(max(size, 1) for size in shape) > _SMALL for shape in shapes)


def _state_aliasing(module: ir.Module) -> None:
    """What bufferization must know in order to write in place, and never to an input.

    tm-tensor-bufferize takes a tensor's buffer where the tensor is made, and reads it later, when
    the analysis may think it free. So the buffer is taken again at each use. Its results stay
    read-only, since the next such op may use their buffers unseen.
    """
    for op in mlir.walk(module, "bufferization.to_tensor"):
        op.attributes["restrict"] = ir.UnitAttr.get()
    for op in mlir.walk(module, "bufferization.to_buffer"):
        op.attributes["read_only"] = ir.UnitAttr.get()
        for user, position in [(use.owner, use.operand_number) for use in op.result.uses]:
            user.operands[position] = op.clone(ir.InsertionPoint(user)).result
        op.erase()
    fixed = ir.DictAttr.get({"bufferization.writable": ir.BoolAttr.get(False)})
    for function in mlir.functions(module).values():
        if count := len(mlir.function_type(function).inputs):
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([fixed] * count)


def _engine(code: bytes, level: int) -> ExecutionEngine:
    with mlir.opened(code) as module:
        try:
            engine = ExecutionEngine(module, opt_level=level)
        except RuntimeError:
            if "dense_resource" not in module.operation.get_asm(large_resource_limit=0):
                raise
            raise WorkbenchError(
                "a dense_resource constant has no contents: it was elided, or the {-# ... #-} "
                "section at the end of the file is missing"
            ) from None
    engine.lookup(ENTRY)  # generates the code now, and not during the first call
    return engine


def load(built: Build, signature: Signature) -> Invoker:
    """LLVM's optimiser takes longer than any small input, so it waits for the first large one."""
    level = 3 if built.optimize else 2 if built.heavy else 0
    engine = _engine(built.code, level)
    layouts = [_layout(result) for result in signature.results]
    packed = _record(tuple(layouts))

    def invoke(arrays: list[np.ndarray], repeats: int) -> Timed:
        nonlocal engine, level
        if level == 0 and any(array.size > _SMALL for array in arrays):
            engine, level = _engine(built.code, 2), 2
        arguments = [_argument(a, t) for a, t in zip(arrays, signature.inputs, strict=True)]
        results = packed()
        if len(layouts) == 1 and signature.results[0].scalar:  # returned by value
            arguments.append(ctypes.pointer(results))
        elif layouts:
            arguments.insert(0, ctypes.pointer(ctypes.pointer(results)))
        seconds = []
        for repeat in range(1, repeats + 1):
            start = time.perf_counter()
            engine.invoke(ENTRY, *arguments)
            seconds.append(time.perf_counter() - start)
            fields = [getattr(results, f"r{i}") for i in range(len(layouts))]
            if repeat == repeats:
                values = list(map(_result, fields, signature.results))
            # The caller owns each returned buffer, and two results may share one.
            for address in {f.allocated for f in fields if isinstance(f, ctypes.Structure)}:
                _free(address)
        return values, seconds

    return invoke


@functools.cache
def _record(layouts: tuple[type, ...]) -> type:
    fields = [(f"r{position}", layout) for position, layout in enumerate(layouts)]
    return type("Results", (ctypes.Structure,), {"_fields_": fields})


def _layout(value_type: ValueType) -> type:
    """How MLIR's C interface passes a value: a number as itself, a tensor by a descriptor."""
    if value_type.scalar:
        return np.ctypeslib.as_ctypes_type(np.dtype(value_type.dtype))
    return _descriptor(len(value_type.shape))


@functools.cache  # ctypes never frees a type once it has made a pointer to it
def _descriptor(rank: int) -> type:
    per_dimension = ctypes.c_int64 * rank
    fields = [
        ("allocated", ctypes.c_void_p),
        ("aligned", ctypes.c_void_p),
        ("offset", ctypes.c_int64),
        ("shape", per_dimension),
        ("strides", per_dimension),
    ]
    return type("Memref", (ctypes.Structure,), {"_fields_": fields})


def _argument(array: np.ndarray, value_type: ValueType) -> object:
    layout = _layout(value_type)
    if value_type.scalar:
        return ctypes.pointer(layout(array.item()))
    strides = tuple(math.prod(array.shape[dim + 1 :]) for dim in range(array.ndim))
    descriptor = layout(array.ctypes.data, array.ctypes.data, 0, array.shape, strides)
    return ctypes.pointer(ctypes.pointer(descriptor))


def _result(field: Any, value_type: ValueType) -> np.ndarray:
    dtype = np.dtype(value_type.dtype)
    if value_type.scalar:
        return np.array(field, dtype)
    shape = tuple(field.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    start = field.aligned + field.offset * dtype.itemsize
    memory = memoryview((ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(start))
    if value_type.dtype == "bool":  # only the lowest bit of an i1 is defined
        return (np.frombuffer(memory, np.uint8) & 1).view(bool).reshape(shape)
    return np.frombuffer(memory, dtype).reshape(shape).copy()
