"""Emitted text in the stock tools, with only the flags that name the device."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from helpers import tool_path

from workbench.support import tensors

DEVICE = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
ELEMENTS = {"bool": "i1", "bfloat16": "bf16"}


def tool(name, *words, folder):
    done = subprocess.run([tool_path(name), *words], cwd=folder, capture_output=True, timeout=20)
    assert done.returncode == 0, f"{name}: {done.returncode}: {done.stderr.decode()[:600]}"
    return done.stdout.decode()


def spelt(x):
    element = ELEMENTS.get(
        tensors.dtype_name(x.dtype), f"{'if'[x.is_floating_point()]}{8 * x.itemsize}"
    )
    return "x".join([*map(str, x.shape), element])


def run(text, inputs, like, *flags):
    """The results, which must have the types of `like`."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("a.mlir").write_text(text)
        tool("torch-mlir-opt", "a.mlir", "-o", "/dev/null", folder=folder)
        tool("iree-compile", *DEVICE, *flags, "a.mlir", "-o", "a.vmfb", folder=folder)
        words = ["--module=a.vmfb", "--device=local-task"]
        for n, x in enumerate(map(tensors.to_torch, inputs)):
            (folder / f"{n}.bin").write_bytes(tensors.to_numpy(x).tobytes())
            words.append(f"--input={spelt(x)}=@{n}.bin" if x.numel() else f"--input={spelt(x)}=")
        printed = tool("iree-run-module", *words, "--output_max_element_count=0", folder=folder)
        shapes = [line.partition("=")[0] for line in printed.splitlines() if "=" in line]
        assert [s.replace("ui", "i").replace("si", "i") for s in shapes] == [*map(spelt, like)]
        tool(
            "iree-run-module",
            *words,
            *(f"--output=@{n}.out.bin" for n in range(len(like))),
            folder=folder,
        )
        return [read(folder / f"{n}.out.bin", wanted) for n, wanted in enumerate(like)]


def read(path, like):
    raw = torch.from_numpy(np.fromfile(path, np.uint8))
    return raw.view(like.dtype).reshape(like.shape) if like.numel() else like
