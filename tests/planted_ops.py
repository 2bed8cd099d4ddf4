"""Ops that fail in one way each, by decompositions, so that no fixing of upstream removes them."""

import onnx
import torch
from helpers import onnx_model

import workbench as wb

KINDS = {
    "onnx.Softsign": "gives wrong values",
    "onnx.Softplus": "does not lower",
    "onnx.HardSwish": "crashes the compiler",
}


def plant():
    wb.decomposition("onnx.Softsign")(lambda x: x / (2 + x.abs()))
    wb.decomposition("onnx.Softplus")(torch.special.i0e)
    wb.decomposition("onnx.HardSwish")(crashing)


def crashing(x):
    """Upstream aborts at a cast to uint64."""
    return x + x.to(torch.uint64).float()


def chain(length, planted=()):
    """Of ops that keep values small. `planted` are spread evenly among them."""
    ops = ["Tanh({})", "Add({}, half)", "Neg({})", "Mul({}, half)", "MatMul({}, w)"]
    calls = [ops[n % len(ops)] for n in range(length)]
    for n, op in enumerate(planted, 1):
        calls[n * length // (len(planted) + 1)] = f"{op.removeprefix('onnx.')}({{}})"
    nodes = "\n".join(f"[n{n}] v{n + 1} = {call.format(f'v{n}')}" for n, call in enumerate(calls))
    model = onnx_model(
        f"g (float[2,8] v0) => (float[2,8] v{length}) <float half = {{0.5}}> {{{nodes}}}"
    )
    weight = torch.randn(8, 8, generator=torch.Generator().manual_seed(0)) / 3
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), "w"))
    return model


def kinds(found):
    return {finding.op: finding.kind for finding in found.findings}


def assert_fails_alone(finding, **options):
    assert len(finding.reproducer) < 20_000
    again = wb.triage(finding.reproducer, **options)
    assert finding.kind in kinds(again).values(), f"{finding.reproducer}\n{again}"
