"""What makes it fast must not make it wrong. Nothing here is timed."""

import json
import types

import numpy as np
import pytest
import torch
from helpers import T, assert_matches_eager, assert_same, aten, compiled, each_runner

import workbench as wb
from workbench import registry
from workbench.cli import main
from workbench.compiler.tracing.fingerprint import fingerprint
from workbench.display.plots import bundle
from workbench.runtime import worker

X = T([1.0, 2.0])


@pytest.fixture
def jobs(monkeypatch):
    names, call = [], worker.call
    monkeypatch.setattr(
        worker, "call", lambda job, *a, **k: names.append(job.__name__) or call(job, *a, **k)
    )
    return names


def test_nothing_is_traced_or_compiled_twice(jobs):
    inner, outer = [], []

    @wb.decomposition(aten.sin.default)
    def sine(x):
        inner.append(1)
        return x + 1

    def function(x):
        outer.append(1)
        return x.sin()

    compiled(function, X)
    del jobs[:]
    assert_same(compiled(function, X * 2)(X), X + 1)
    assert inner == outer == [1] and jobs == ["run"]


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
    assert fingerprint(function) is not None
    before = compiled(function, X)(X)
    exec(edit, names)
    assert_matches_eager(function, X)
    assert not torch.equal(function(X), before)


def test_a_change_to_torch_itself_is_noticed(monkeypatch):
    module = torch.nn.GELU()
    before = fingerprint(module)
    with torch.autocast("cpu"):
        assert fingerprint(module) != before
    assert before and fingerprint(module) == before
    monkeypatch.setattr(torch.nn.functional, "gelu", lambda x, approximate: x * 2)
    assert fingerprint(module) != before


def test_the_shipped_decompositions_can_be_remembered():
    assert all(map(fingerprint, registry.functions_for("linalg").values()))


def test_what_cannot_be_followed_is_traced_every_time():
    generator = np.random.default_rng(0)
    for function in [
        lambda x: x + np.random.rand(),
        lambda x: x + generator.normal(),
        lambda x: x + eval("1"),
        lambda x: torch.ops.quantized.add(x),
    ]:
        assert fingerprint(function) is None


@each_runner
def test_large_tensors_go_by_shared_memory_and_stay_their_own(runner):
    run = compiled(lambda x, y: (y, x + 1), X, X.bfloat16(), dynamic=True, runner=runner)
    inputs = [(torch.randn(n), torch.randn(2 * n).bfloat16()) for n in (10**5, 10**6, 3, 10**5)]
    results = [run(*pair) for pair in inputs]
    assert_same(results, [(y, x + 1) for x, y in inputs])


def test_no_array_is_pickled_through_the_pipe(monkeypatch):
    worker.call(len, "", step="test")
    pipe, sizes = worker._worker.channel.pipe, []
    send = pipe.send_bytes
    monkeypatch.setattr(pipe, "send_bytes", lambda data: sizes.append(len(data)) or send(data))
    assert worker.call(np.sum, np.ones(10**6), step="test") == 10**6 and max(sizes) < 1000


def test_the_optimised_jit_keeps_the_programs_own_checks():
    x = torch.randn(300, 7)
    run = wb.emit(lambda x, i: x[i].nonzero(), x, T([0, 1])).compile(optimize=True)
    assert_same(run(x, T([5, -1])), x[T([5, -1])].nonzero())
    with pytest.raises(wb.WorkbenchError, match="out of range"):
        run(x, T([300, 0]))


def test_a_benchmark_times_only_what_is_right():
    wb.decomposition(aten.abs.default)(lambda x: x + 1)
    benchmark = wb.bench(aten.abs.default, X, runners="jit", rounds=1)
    statuses = {timing.peer: (timing.status, bool(timing.seconds)) for timing in benchmark.timings}
    assert statuses.pop("ours, jit") == ("wrong", False) and not benchmark.ok
    assert statuses == dict.fromkeys(["eager torch", "ONNX Runtime", "upstream, jit"], ("ok", True))
    assert "wrong" in repr(benchmark) and "<img" in bundle(benchmark)[0]["text/html"]


def test_the_bench_command_shows_a_peer_that_fails(capsys):
    assert main(["bench", "aten.kthvalue", "--sizes", "16", "--runner", "iree", "--json"]) == 0
    rows = {row["peer"]: row for row in json.loads(capsys.readouterr().out)["timings"]}
    assert rows["upstream, iree"]["status"] == "failed" and rows["upstream, iree"]["median"] is None
    ours = rows["ours, iree"]
    assert ours["quartiles"][0] <= ours["median"] <= ours["quartiles"][1] and ours["transfer"] > 0
