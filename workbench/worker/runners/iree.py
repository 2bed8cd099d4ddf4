"""The `iree` runner: iree-compile for llvm-cpu, and IREE's runtime."""

import functools
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

import iree.runtime as rt
import numpy as np
from iree.compiler.tools.binaries import find_tool
from torch_mlir import ir

from workbench.errors import Crash, Diagnostic, InvalidArgument, NoLowering, Origin, WorkbenchError
from workbench.support.common.records import Step, Timed
from workbench.support.common.signature import Signature, ValueType, runners_dtype
from workbench.support.common.targets import Target
from workbench.worker import steps, workarounds
from workbench.worker.ir import mlir
from workbench.worker.portable import WITH_THE_C_LIBRARY
from workbench.worker.regions import running
from workbench.worker.runners import small_loops
from workbench.worker.runners.assertions import ENTRY
from workbench.worker.workarounds import Phase

_DEVICE = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
)
_PEELING = "--iree-llvmcpu-vector-pproc-strategy"
_FLAGS = (
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    # Else hoisted constants that are not evaluated at once may be taken for one another.
    "--iree-opt-const-expr-hoisting=false",
    # Else each vector of an odd size is masked, which takes up to ten times as long.
    f"{_PEELING}=peel",
)
_DIAGNOSTIC = re.compile(r"^(.+?):(\d+)(?::\d+)?: (error|note): (.*)$", re.MULTILINE)
_MOVES_FLOATS = re.compile(
    r"(func|tensor|tm_tensor)\..*|linalg\.(generic|yield|fill|transpose)|.*\."
    r"(bitcast|select|reshape|gather|transpose|slice|concat|broadcast|tile|convert|pad).*"
)


def flushes_subnormals(module: ir.Module) -> bool:
    """IREE does wherever it computes on a float. Moving a number leaves it as it is."""
    computing = (op for op in mlir.walk(module) if not _MOVES_FLOATS.fullmatch(op.name))
    return any(re.search(r"f(16|32|64)", str(x.type)) for op in computing for x in op.operands)


def vmfb(text: str, target: Target, optimize: bool, flags: Sequence[str]) -> bytes:
    """A job. Unlike a runner's build, it keeps the module's names, messages and weights."""
    with mlir.opened(text) as module:
        work_around = functools.partial(workarounds.apply, module, target, ())
        return build(module, target, optimize, work_around, *flags)


def build(
    module: ir.Module, target: Target, optimize: bool, work_around: Callable, *flags: str
) -> bytes:
    module.context.allow_unregistered_dialects = True  # the workarounds make ops of IREE's own
    running.to_scf(module)
    work_around(Phase.IREE_INPUT, Phase.IREE_KERNELS)
    executables = small_loops.make_dispatches(module) if optimize else []
    work_around(*([] if optimize else [Phase.IREE_DEMOTED]), Phase.IREE_BUFFERS)
    for executable in executables:
        module.body.append(executable.body.operations[0])
    if executables:  # which are plain loops
        flags = "--iree-llvmcpu-loop-vectorization", *flags
    done = _compile(module, target, *flags)
    if re.search(b"unrealized_conversion_cast|stack allocation", done.stderr):
        work_around(Phase.IREE_RETRY)
        done = _compile(module, target, *flags)
    if b"large vector sizes" in done.stderr:  # peeling makes them
        flags = f"{_PEELING}=mask", *flags
        done = _compile(module, target, *flags)
    if b"undefined symbol" in done.stderr:
        done = _compile(module, target, *WITH_THE_C_LIBRARY, *flags)
    if done.returncode == 0:
        return done.stdout
    findings = _findings(done.stderr.decode(errors="replace"))
    if done.returncode < 0:
        raise Crash("iree-compile crashed", findings)
    raise NoLowering('iree-compile rejected the module: try runner="jit"', findings)


def _compile(module: ir.Module, target: Target, *more: str) -> subprocess.CompletedProcess:
    """IREE is built on another LLVM commit, so it gets a process of its own, and text."""
    text = module.operation.get_asm(
        binary=True, enable_debug_info=True, print_generic_op_form=target.iree_reads_generic_form
    )
    given = {flag.partition("=")[0] for flag in more}
    names_device = given & {"--iree-hal-target-device", "--iree-hal-target-backends"}
    own = f"--iree-input-type={target.iree_input}", *(() if names_device else _DEVICE), *_FLAGS
    flags = [*(flag for flag in own if flag.partition("=")[0] not in given), *more]
    steps.announce(Step("iree", [steps.tool_path("iree-compile"), *flags, "-o", "/dev/null"]), text)
    command = [find_tool("iree-compile"), *flags, "-"]
    return subprocess.run(command, input=text, capture_output=True, check=False)


def _findings(stderr: str) -> list[Diagnostic]:
    """Each error, with the lines that it and its "called from" notes point at."""
    findings: list[Diagnostic] = []
    for file, line, kind, message in _DIAGNOSTIC.findall(stderr):
        place = ((file, int(line)),) if int(line) else ()
        if kind == "error":
            findings.append(Diagnostic(message[:400], Origin(place)))
        elif findings and message == "called from":
            findings[-1] = findings[-1]._replace(origin=Origin(findings[-1].origin.lines + place))
    return findings[:5] or [Diagnostic(stderr.strip()[:400])]


@functools.cache
def _config(threads: int) -> Any:
    """With 0, IREE chooses the number of threads."""
    rt.flags.parse_flags(f"--task_topology_group_count={threads}")
    driver = rt._binding.create_hal_driver("local-task")  # a new one, which reads the flag
    return rt.Config(device=driver.create_default_device())


class Function:
    def __init__(self, artifact: bytes, signature: Signature, threads: int) -> None:
        self.signature, self.config = signature, _config(threads)
        self.context = rt.SystemContext(config=self.config)
        module = rt.VmModule.copy_buffer(self.context.instance, artifact)
        self.context.add_vm_module(module)
        self.entry = module.lookup_function(ENTRY)

    def __call__(self, arrays: list[np.ndarray], repeats: int) -> Timed:
        signature, arguments, seconds = self.signature, rt.VmVariantList(len(arrays)), []
        for array, value_type in zip(arrays, signature.inputs, strict=True):
            if not value_type.scalar:
                arguments.push_ref(_upload(self.config.device, array, value_type))
            elif value_type.dtype == "float64":
                arguments.push_float(array.item())
            else:
                arguments.push_int(int(array))
        try:
            for _ in range(repeats):
                results = rt.VmVariantList(len(signature.results))
                start = time.perf_counter()
                self.context.vm_context.invoke(self.entry, arguments, results)
                seconds.append(time.perf_counter() - start)
        except Exception as error:
            if mismatch := re.search(r"INVALID_ARGUMENT; (.*?mismatch;.*?);", str(error)):
                # A size that tracing pinned: IREE checks it before our own check is reached.
                raise InvalidArgument(
                    "a run-time check failed", [Diagnostic(mismatch[1])]
                ) from None
            if "RESOURCE_EXHAUSTED; libc allocator" in str(error):  # which does not say how much
                types = ", ".join(map(str, signature.results))
                raise Crash(f"out of memory, on the way to {types}: use smaller sizes") from None
            raise WorkbenchError(f"IREE failed: {str(error).strip()[:1000]}") from None
        return [_download(results, i, t) for i, t in enumerate(signature.results)], seconds


def _upload(device: Any, array: np.ndarray, value_type: ValueType) -> Any:
    kinds = {"b": "BOOL", "i": "INT", "u": "INT", "f": "FLOAT", "c": "COMPLEX"}
    kind = "BFLOAT" if value_type.dtype == "bfloat16" else kinds[array.dtype.kind]
    element = getattr(rt.HalElementType, f"{kind}_{8 * array.itemsize}")
    raw = array.reshape(-1).view(np.uint8) if array.size else np.zeros(1, np.uint8)
    buffer = device.allocator.allocate_buffer_copy(
        memory_type=rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE,
        allowed_usage=rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING,
        device=device,
        buffer=raw,
    )
    return rt.HalBufferView(buffer, list(array.shape), element)


def _download(results: Any, position: int, value_type: ValueType) -> np.ndarray:
    dtype = runners_dtype(value_type.dtype)
    if value_type.scalar:
        return np.array(results.get_variant(position), dtype)
    view = results.get_as_object(position, rt.HalBufferView)
    shape = tuple(view.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    raw = view.map().asarray([int(np.prod(shape)) * dtype.itemsize], np.dtype(np.uint8))
    return np.array(raw).view(dtype).reshape(shape)
