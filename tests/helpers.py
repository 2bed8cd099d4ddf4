import shlex
import sys
from pathlib import Path
from unittest import mock

import onnx
import psutil
import pytest
import torch

import workbench as wb
from workbench.core.lowering import Lowering
from workbench.core.program import Program
from workbench.support import tensors
from workbench.support.common import targets
from workbench.support.common.records import Compiler
from workbench.support.process import jobs, pool
from workbench.worker import workarounds

ROOT = Path(__file__).parents[1]
TARGETS = targets.lowered_targets()
RUNNERS = list(targets.RUNNERS)
DTYPES = list(wb.Draw.dtypes)

aten = torch.ops.aten
T = torch.tensor

each_target = pytest.mark.parametrize("target", TARGETS)
each_runner = pytest.mark.parametrize("runner", RUNNERS)

NONZERO_MLIR = """\
func.func @find(%x: !torch.vtensor<[?],i1>) -> !torch.vtensor<[1,?],si64> {
  %0 = torch.operator "onnx.NonZero"(%x) : (!torch.vtensor<[?],i1>) -> !torch.vtensor<[1,?],si64>
  return %0 : !torch.vtensor<[1,?],si64>
}
"""
COUNTING = """g (int64 m, bool c, float[2] x) => (float[2] y, float[n, 2] ys) {
  y, ys = Loop(m, c, x) <body = b (int64 i, bool go, float[2] v)
      => (bool go2, float[2] w, float[2] old) {
    two = Constant<value_float = 2.0>()
    go2 = Identity(go)
    w = Add(v, two)
    old = Identity(v)
  }>
}"""


def tool_path(name):
    return Path(sys.executable).with_name(name)


def onnx_model(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {text}')


def in_worker(expression):
    """Its value there, where `named` finds any of the worker's own."""
    steps = "__import__('sys').modules['workbench.worker.steps']"
    code = f"(lambda named: {expression})({steps}.resolve)"
    return jobs.call("builtins:eval", code, stage="test")


def worker_process():
    return psutil.Process(jobs.call("os:getpid", stage="test"))


def bits(x):
    return x.view(getattr(torch, f"int{8 * x.element_size()}"))


def assert_same(actual, expected):
    """In number, shape, dtype and every bit."""
    for got, wanted in zip(tensors.leaves(actual), tensors.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert torch.equal(bits(got), bits(wanted)), f"{got} != {wanted}"


def compiled(source, *examples, runner="jit", **options):
    return wb.emit(source, *examples, **options).compile(runner)


def assert_matches_eager(function, *inputs, **options):
    assert_same(compiled(function, *inputs, **options)(*inputs), function(*inputs))


def assert_kthvalue(actual, x, k, dim=-1, keepdim=False):
    """Written apart from the shipped rule, so that a fault in that cannot hide one here."""
    values, indices = actual
    expected = torch.kthvalue(x, k, dim, keepdim)
    torch.testing.assert_close(values, expected.values, rtol=0, atol=0, equal_nan=True)
    assert (indices.shape, indices.dtype) == (expected.indices.shape, torch.int64)
    if x.dim() and not keepdim:
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    assert_same(bits(x).gather(dim, indices), bits(values))


def first_failure(subject, **options):
    """Of `wb.check`, which is stopped there; None if it has none."""

    class Found(BaseException):
        pass

    def result(*args, original=pool.Pool._result):
        found = original(*args)
        if getattr(found, "status", "") == "failed":
            raise Found(found)
        return found

    try:
        with mock.patch.object(pool.Pool, "_result", result):
            return next(iter(wb.check(subject, **options).failures), None)
    except Found as found:
        return found.args[0]


def script(path, text):
    """An executable shell script, in which $OPT is stock torch-mlir-opt."""
    path.write_text(f"#!/bin/sh\nOPT={shlex.quote(str(tool_path('torch-mlir-opt')))}\n{text}\n")
    path.chmod(0o755)
    return path


def emitted_without(workaround, source, *examples, target="linalg", dynamic=False):
    assert workaround in {"", *workarounds.declared}
    lowering = Lowering(target, Compiler(disabled=frozenset([workaround])), 60)
    return Program(lowering, source, examples, dynamic)
