"""Calling jitted code with numpy's arrays, by MLIR's C interface."""

import ctypes
import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

from workbench.errors import WorkbenchError
from workbench.support.common.records import Timed
from workbench.support.common.signature import Signature, ValueType, runners_dtype
from workbench.worker.runners.assertions import ENTRY, TRY

_MOST_RESIDENT = 2**29  # bytes
_free = ctypes.CDLL(None).free
_free.argtypes = [ctypes.c_void_p]


def call(engine: Any, signature: Signature, arrays: list[np.ndarray], repeats: int) -> Timed:
    arguments = list(map(_argument, arrays, signature.inputs))
    results = _record(tuple(map(_layout, signature.results)))()
    if len(signature.results) == 1 and signature.results[0].scalar:  # returned by value
        arguments.append(ctypes.pointer(results))
    elif signature.results:
        arguments.insert(0, ctypes.pointer(ctypes.pointer(results)))
    invoke, seconds = _invoker(engine, arguments), []
    for repeat in range(1, repeats + 1):
        start = time.perf_counter()
        invoke()
        seconds.append(time.perf_counter() - start)
        fields = [getattr(results, name) for name, _ in results._fields_]
        if repeat == repeats:
            values = list(map(_result, fields, signature.results))
        # The caller owns each returned buffer, and two results may share one.
        for address in {f.allocated for f in fields if isinstance(f, ctypes.Structure)}:
            _free(address)
    return values, seconds


def _invoker(engine: Any, arguments: list) -> Callable[[], None]:
    entry, packed = engine.lookup(ENTRY), _packed(arguments)
    if not (address := engine.raw_lookup(TRY)):  # there is no check
        return lambda: entry(packed)
    attempt, message = type(entry)(address), ctypes.c_char_p()
    given = [ctypes.cast(entry, ctypes.c_void_p), ctypes.cast(packed, ctypes.c_void_p), message]

    def invoke() -> None:
        attempt(_packed(list(map(ctypes.pointer, given))))
        if message.value is not None:
            _fail(message.value.decode(errors="replace"))

    return invoke


def _packed(pointers: list) -> Any:
    return (ctypes.c_void_p * len(pointers))(*(ctypes.cast(p, ctypes.c_void_p) for p in pointers))


def _fail(message: str) -> None:
    """The call's buffers were not freed. Once that may matter, a new process gets them back."""
    if psutil.Process().memory_info().rss > _MOST_RESIDENT:
        print(message, flush=True)
        os.abort()
    raise WorkbenchError(message)


@functools.cache
def _record(layouts: tuple[type, ...]) -> type:
    fields = [(f"r{position}", layout) for position, layout in enumerate(layouts)]
    return type("Results", (ctypes.Structure,), {"_fields_": fields})


def _layout(value_type: ValueType) -> type:
    """How MLIR's C interface passes a value: a number as itself, a tensor by a descriptor."""
    if value_type.scalar:
        return np.ctypeslib.as_ctypes_type(runners_dtype(value_type.dtype))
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
    dtype = runners_dtype(value_type.dtype)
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
