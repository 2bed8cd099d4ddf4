"""What is remembered saves work, and never gives a stale program."""

import types

import pytest
import torch
from helpers import NONZERO_MLIR, T, assert_matches_eager, assert_same, aten, compiled
from torch.nn.modules.module import register_module_forward_hook

import workbench as wb
from workbench.core import decompose
from workbench.support.process import jobs

X = T([1.0, 2.0])


@pytest.fixture
def given(monkeypatch):
    """The jobs that the worker gets from here on."""
    names, call = [], jobs.call
    monkeypatch.setattr(jobs, "call", lambda job, *a, **k: names.append(job) or call(job, *a, **k))
    jobs._results.clear()
    return names


@pytest.mark.parametrize(
    ("source", "examples", "wanted"),
    [
        (torch.neg, [X], ["load.read_traced", "lower.lower"]),
        # The trace of onnx.NonZero has aten.nonzero, and that one an arange that may be ours.
        (torch.nonzero, [X], ["load.read_traced", *["decompose.decompose"] * 2, "lower.lower"]),
        (NONZERO_MLIR, [], ["load.read_text", *["decompose.decompose"] * 3, "lower.lower"]),
    ],
)
def test_a_source_only_moves_forward(source, examples, wanted, given):
    wb.emit(source, *examples)
    assert given == wanted


def test_nothing_shipped_is_traced_twice_and_nothing_is_compiled_twice(given, monkeypatch):
    compiled(torch.nonzero, X)(X)
    del given[:]
    monkeypatch.setattr(decompose, "trace", None)
    assert_same(compiled(torch.nonzero, X * 2)(X), T([[0], [1]]))
    assert given == ["runners.run"]


def test_a_users_decomposition_is_traced_every_time():
    shift = [1]
    wb.decomposition(aten.sin.default)(lambda x: x + shift[0])
    for shift[0] in (1, 2):
        assert_same(compiled(torch.sin, X)(X), X + shift[0])


SOURCE = """
import torch
SCALE, settings = 2, {"shift": 0}
weights = torch.ones(2)
class Layer(torch.nn.Module):
    gain = 1
    def forward(self, x): return x * self.gain
layer = Layer()
def helper(x, extra=0): return layer(x) * SCALE * weights + settings["shift"] + extra
def function(x): return library.outer(helper(x))
"""


@pytest.mark.parametrize(
    "edit",
    [
        "def helper(x): return x - 7",
        "helper.__defaults__ = (5,)",
        "helper.__code__ = (lambda x, extra=0: -x).__code__",
        "SCALE = 3",
        "settings['shift'] = 1",
        "weights.data[0] = 9",
        "layer.gain = 4",
        "Layer.forward = lambda self, x: -x",
        "layer.register_forward_hook(lambda module, args, result: result + 1)",
        "library.outer = lambda x: x * x",
    ],
)
def test_an_edit_is_never_answered_from_a_cache(edit):
    library = types.ModuleType("library")
    library.__file__, library.outer = "library.py", torch.clone
    names = {"library": library, "__name__": "cells"}
    exec(SOURCE, names)
    function = names["function"]
    before = compiled(function, X)(X)
    exec(edit, names)
    assert_matches_eager(function, X)
    assert not torch.equal(function(X), before)


def test_a_replaced_forward_of_torchs_own_is_noticed(monkeypatch):
    module = torch.nn.GELU()
    compiled(module, X)
    monkeypatch.setattr(torch.nn.GELU, "forward", lambda self, x: x * 2)
    assert_same(compiled(module, X)(X), X * 2)


def test_a_replaced_function_of_torchs_own_is_noticed(monkeypatch):
    def function(x):
        return torch.special.erf(x)

    compiled(function, X)
    monkeypatch.setattr(torch.special, "erf", lambda x: x * 3)
    assert_same(compiled(function, X)(X), X * 3)


def test_a_global_hook_is_noticed():
    module = torch.nn.ReLU()
    compiled(module, X)
    with register_module_forward_hook(lambda module, args, result: result + 1):
        assert_same(compiled(module, X)(X), X + 1)


def test_the_text_does_not_depend_on_what_the_worker_did_before():
    layer = torch.nn.Linear(40, 40)
    first = dict(wb.emit(layer, torch.ones(40)).stages)
    jobs._results.clear()
    assert "dense_resource<weight>" in first["linalg"]
    assert dict(wb.emit(layer, torch.ones(40)).stages) == first


@pytest.mark.parametrize("target", ["torch", "tosa"])
def test_compiling_does_not_change_what_a_program_says(target):
    x, i = T([3, -4], dtype=torch.int32), T([1], dtype=torch.uint8)
    program = wb.emit(lambda x, i: -x[i.long()], x, i, target=target)
    before = program.repairs
    assert_same(program.compile()(x, i), T([4], dtype=torch.int32))
    assert program.repairs == before and ("negate_integer" in before) == (target == "tosa")
