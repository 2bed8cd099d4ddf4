"""The `iree` runner: iree-compile for llvm-cpu, and IREE's runtime."""

import functools
import re
import subprocess
import time
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from workbench.errors import Crash, Finding, InvalidArgument, NoLowering, Origin, WorkbenchError
from workbench.runtime import mlir
from workbench.runtime.assertions import ENTRY
from workbench.runtime.loaded import Invoker, Timed
from workbench.runtime.loop_forms import pass_values_by_list
from workbench.runtime.signature import Signature, ValueType

_INPUT_TYPES = {"linalg": "tm_tensor", "tosa": "tosa", "stablehlo": "stablehlo"}
_DIAGNOSTIC = re.compile(r"^(.+?):(\d+)(?::\d+)?: (error|note): (.*)$", re.MULTILINE)


_MOVES_FLOATS = re.compile(
    r"(func|tensor|tm_tensor)\..*|linalg\.(generic|yield|fill|transpose)|.*\."
    r"(bitcast|select|reshape|gather|transpose|slice|concat|broadcast|tile|convert|pad).*"
)


def computes_on_floats(code: bytes) -> bool:
    """Whether it matters that IREE flushes subnormals. Moving a number leaves it as it is."""
    with mlir.opened(code) as module:
        return any(
            re.search(r"f(16|32|64)", str(operand.type))
            for op in mlir.walk(module)
            if not _MOVES_FLOATS.fullmatch(op.name)
            for operand in op.operands
        )


def flags(dialect: str, text: bytes) -> list[str]:
    # IREE's later stages get nested structured loops wrong, and plain branches right.
    to_branches = "--iree-preprocessing-pass-pipeline=builtin.module(util.func(convert-scf-to-cf))"
    return [
        *[to_branches] * (b'"util.list.create"' in text),
        f"--iree-input-type={_INPUT_TYPES[dialect]}",
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-input-demote-f64-to-f32=false",
    ]


def source(code: bytes, dialect: str, unfused_gathers: bool = False) -> bytes:
    """IREE is built on another LLVM commit, so it gets text in the form that it can parse."""
    with mlir.opened(code) as module:
        pass_values_by_list(module)
        if unfused_gathers:
            _fence_gathers(module)
        return module.operation.get_asm(
            binary=True, enable_debug_info=True, print_generic_op_form=dialect != "stablehlo"
        )


def build(code: bytes, dialect: str) -> bytes:
    done = _compile(source(code, dialect), dialect)
    if dialect == "linalg" and b"unrealized_conversion_cast" in done.stderr:
        done = _compile(source(code, dialect, unfused_gathers=True), dialect)
    if done.returncode == 0:
        return done.stdout
    findings = _findings(done.stderr.decode(errors="replace"))
    if done.returncode < 0:
        raise Crash("iree-compile crashed", findings)
    raise NoLowering('iree-compile rejected the module: try runner="jit"', findings)


def _compile(text: bytes, dialect: str) -> subprocess.CompletedProcess:
    from iree.compiler.tools.binaries import find_tool

    # In a process of its own, since two copies of LLVM do not share one well.
    command = [find_tool("iree-compile"), *flags(dialect, text), "-"]
    return subprocess.run(command, input=text, capture_output=True, check=False)


def _fence_gathers(module: ir.Module) -> None:
    """IREE fuses a strided slice into a gather from it, and then cannot generate the code."""
    module.context.allow_unregistered_dialects = True
    for read in mlir.walk(module, "tensor.extract"):
        table = read.operands[0]
        if read.parent.name == "linalg.generic" and mlir.producer(table):
            with ir.InsertionPoint(read.parent), read.location:
                sizes = [
                    tensor.dim(table, arith.constant(ir.IndexType.get(), dim))
                    for dim in range(table.type.rank)
                    if table.type.is_dynamic_dim(dim)
                ]
                fence = ir.Operation.create("util.optimization_barrier", [table.type], [table])
                tied = ir.Operation.create(
                    "flow.tensor.tie_shape", [table.type], [fence.result, *sizes]
                )
            read.operands[0] = tied.result


def _findings(stderr: str) -> list[Finding]:
    """Each error, with the lines that it and its "called from" notes point at."""
    findings: list[Finding] = []
    for file, line, kind, message in _DIAGNOSTIC.findall(stderr):
        place = ((file, int(line)),) if int(line) else ()
        if kind == "error":
            findings.append(Finding(message[:400], Origin(place)))
        elif findings and message == "called from":
            findings[-1] = findings[-1]._replace(origin=Origin(findings[-1].origin.lines + place))
    return findings[:5] or [Finding(stderr.strip()[:400])]


@functools.cache
def _config(threads: int) -> Any:
    """With 0, IREE chooses the number of threads."""
    import iree.runtime as rt

    rt.flags.parse_flags(f"--task_topology_group_count={threads}")
    driver = rt._binding.create_hal_driver("local-task")  # a new one, which reads the flag
    return rt.Config(device=driver.create_default_device())


def load(artifact: bytes, signature: Signature, threads: int = 0) -> Invoker:
    import iree.runtime as rt

    config = _config(threads)
    context = rt.SystemContext(config=config)
    module = rt.VmModule.copy_buffer(context.instance, artifact)
    context.add_vm_module(module)
    function = module.lookup_function(ENTRY)

    def invoke(arrays: list[np.ndarray], repeats: int) -> Timed:
        arguments, seconds = rt.VmVariantList(len(arrays)), []
        for array, value_type in zip(arrays, signature.inputs, strict=True):
            if not value_type.scalar:
                arguments.push_ref(_upload(rt, config.device, array))
            elif value_type.dtype == "float64":
                arguments.push_float(array.item())
            else:
                arguments.push_int(int(array))
        try:
            for _ in range(repeats):
                results = rt.VmVariantList(len(signature.results))
                start = time.perf_counter()
                context.vm_context.invoke(function, arguments, results)
                seconds.append(time.perf_counter() - start)
        except Exception as error:
            if mismatch := re.search(r"INVALID_ARGUMENT; (.*?mismatch;.*?);", str(error)):
                # A size that tracing pinned: IREE checks it before our own check is reached.
                raise InvalidArgument("a run-time check failed", [Finding(mismatch[1])]) from None
            raise WorkbenchError(f"IREE failed: {str(error).strip()[:1000]}") from None
        return [_download(rt, results, i, t) for i, t in enumerate(signature.results)], seconds

    return invoke


def _upload(rt: Any, device: Any, array: np.ndarray) -> Any:
    kinds = {"b": "BOOL", "i": "INT", "u": "INT", "f": "FLOAT", "c": "COMPLEX"}
    kind = "BFLOAT" if array.dtype.name == "bfloat16" else kinds[array.dtype.kind]
    element = getattr(rt.HalElementType, f"{kind}_{8 * array.itemsize}")
    raw = array.reshape(-1).view(np.uint8) if array.size else np.zeros(1, np.uint8)
    buffer = device.allocator.allocate_buffer_copy(
        memory_type=rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE,
        allowed_usage=rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING,
        device=device,
        buffer=raw,
    )
    return rt.HalBufferView(buffer, list(array.shape), element)


def _download(rt: Any, results: Any, position: int, value_type: ValueType) -> np.ndarray:
    dtype = np.dtype(value_type.dtype)
    if value_type.scalar:
        return np.array(results.get_variant(position), dtype)
    view = results.get_as_object(position, rt.HalBufferView)
    shape = tuple(view.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    raw = view.map().asarray([int(np.prod(shape)) * dtype.itemsize], np.dtype(np.uint8))
    return np.array(raw).view(dtype).reshape(shape)
