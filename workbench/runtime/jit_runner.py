"""The `jit` runner: torch-mlir's ExecutionEngine, with bounds and shape checks."""

import ctypes
import functools
import math
from typing import Any

import numpy as np
from torch_mlir.execution_engine import ExecutionEngine

from workbench.errors import WorkbenchError
from workbench.runtime import mlir
from workbench.runtime.assertions import ENTRY, erase_repeats
from workbench.runtime.loaded import Invoker
from workbench.runtime.signature import Signature, ValueType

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
_TO_CHECKED_BUFFERS = [
    "generate-runtime-verification{verbose-level=0}",  # shapes, before any cast is folded away
    "canonicalize",
    "func.func(convert-elementwise-to-linalg,linalg-generalize-named-ops,linalg-fuse-elementwise-ops)",
    "func.func(refback-generalize-tensor-pad,refback-generalize-tensor-concat,tm-tensor-bufferize)",
    # The analysis rejects what tm-tensor-bufferize leaves; copying before each write needs none.
    "one-shot-bufferize{copy-before-write bufferize-function-boundaries"
    " function-boundary-type-conversion=identity-layout-map}",
    "refback-mlprogram-bufferize",
    "func.func(tm-tensor-to-loops)",
    "buffer-deallocation-pipeline",
    "convert-bufferization-to-memref",
    "func.func(optimize-allocation-liveness,refback-munge-memref-copy)",
    "generate-runtime-verification{verbose-level=0}",  # each load and store, and each loop nest
    "canonicalize,cse",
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


def pipeline(dialect: str) -> str:
    return ",".join([*_TO_LINALG[dialect], *_TO_CHECKED_BUFFERS, *_TO_LLVM])


def build(code: bytes, dialect: str) -> bytes:
    """`pipeline`, with a pause to thin out the checks, which would dominate the build time."""
    with mlir.opened(code) as module:
        mlir.run_passes(module, ",".join([*_TO_LINALG[dialect], *_TO_CHECKED_BUFFERS]))
        erase_repeats(module)
        helpers = mlir.parse(_ROUNDING_HELPERS)
        for helper in list(helpers.body.operations):
            module.body.append(helper)
        mlir.run_passes(module, ",".join(_TO_LLVM))
        return mlir.save(module)


def load(code: bytes, signature: Signature) -> Invoker:
    with mlir.opened(code) as module:
        try:
            engine = ExecutionEngine(module, opt_level=2)
        except RuntimeError:
            if "dense_resource" not in module.operation.get_asm(large_resource_limit=0):
                raise
            raise WorkbenchError(
                "a dense_resource constant has no contents: it was elided, or the {-# ... #-} "
                "section at the end of the file is missing"
            ) from None
    engine.lookup(ENTRY)  # generates the code now, and not during the first call
    layouts = [_layout(result) for result in signature.results]
    packed = type(
        "Results", (ctypes.Structure,), {"_fields_": [(f"r{i}", t) for i, t in enumerate(layouts)]}
    )

    def invoke(arrays: list[np.ndarray]) -> list[np.ndarray]:
        arguments = [_argument(a, t) for a, t in zip(arrays, signature.inputs, strict=True)]
        results = packed()
        if len(layouts) == 1 and signature.results[0].scalar:  # returned by value
            arguments.append(ctypes.pointer(results))
        elif layouts:
            arguments.insert(0, ctypes.pointer(ctypes.pointer(results)))
        engine.invoke(ENTRY, *arguments)
        fields = [getattr(results, f"r{i}") for i in range(len(layouts))]
        try:
            return [_result(f, t) for f, t in zip(fields, signature.results, strict=True)]
        finally:  # the caller owns each returned buffer, and two results may share one
            for address in {f.allocated for f in fields if isinstance(f, ctypes.Structure)}:
                _free(address)

    return invoke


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
