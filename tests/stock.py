"""Emitted text in the stock tools, with only the flags that name the device."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from helpers import tool_path
from iree.compiler.tools.binaries import find_tool

import workbench as wb
from workbench.core.program import Program
from workbench.errors import Crash, InvalidArgument, NoLowering, Refusal
from workbench.support import tensors

DEVICE = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


class Compiled:
    """Called as the result of `program.compile()` is."""

    def __init__(self, program, *flags):
        self.signature = program.signature()
        self.workarounds, self.containers = (), program._modules[0].decomposed.containers
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        (self.folder / "a.mlir").write_text(program.mlir)
        self.tool(NoLowering, tool_path("torch-mlir-opt"), "a.mlir", "-o", "/dev/null")
        types = [t.dtype for t in (*self.signature.inputs, *self.signature.results)]
        has_doubles = {"float64", "complex128"} & {*types}  # which no text can keep from IREE
        flags = [*DEVICE, *dict.fromkeys([*(program.iree_flags if has_doubles else ()), *flags])]
        self.tool(NoLowering, find_tool("iree-compile"), *flags, "a.mlir", "-o", "a.vmfb")

    def tool(self, kind, *words):
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=60)
        if done.returncode:
            raise (Crash if done.returncode < 0 else kind)(f"{words[0]}: {done.stderr[:600]}")
        return done.stdout

    def __call__(self, *inputs):
        words = [
            tool_path("iree-run-module"),
            "--module=a.vmfb",
            f"--function={self.signature.name}",
        ]
        for n, x in enumerate(tensors.leaves(inputs)):
            words += [] if x is None else [f"--input={self.written(n, tensors.to_torch(x))}"]
        printed = self.tool(InvalidArgument, *words, "--output_max_element_count=0")
        types = self.signature.results
        self.tool(InvalidArgument, *words, *(f"--output=@{n}.out.bin" for n in range(len(types))))
        shapes = re.findall(r"^((?:\d+x)*)\w+=", printed, re.MULTILINE)
        results = [*map(self.read, range(len(types)), types, shapes)]
        return results[0] if len(results) == 1 else tuple(results)

    def written(self, number, x):
        (self.folder / f"{number}.bin").write_bytes(tensors.to_numpy(x).tobytes())
        kind = "cf" if x.is_complex() else "f" if x.is_floating_point() else "i"
        element = {torch.bool: "i1", torch.bfloat16: "bf16"}.get(x.dtype, f"{kind}{8 * x.itemsize}")
        return "x".join([*map(str, x.shape), element]) + (f"=@{number}.bin" if x.numel() else "=")

    def read(self, number, value_type, sizes):
        shape, dtype = [*map(int, sizes.split("x")[:-1])], getattr(torch, value_type.dtype)
        if 0 in shape:
            return torch.empty(shape, dtype=dtype)
        raw = torch.from_numpy(np.fromfile(self.folder / f"{number}.out.bin", np.uint8))
        return raw.view(dtype).reshape(shape)


def failures_of(op, patch, cases, needs_float64=False):
    """Of an op's own cases on each target. The stock tools are not asked to reject an input."""

    def build(program, runner):
        if any(map(any, program._modules[0].decomposed.containers)):
            raise Refusal("iree-run-module has no sequences")
        return Compiled(program, *(program.iree_flags if needs_float64 else ()))

    patch(Program, "compile", build)
    report = wb.check(op, cases=cases, budget=0, jobs=0, runner="iree")
    return [f"{o.target} {o.how} {o.case}: {o.detail}" for o in report.failures if o.has_values]
