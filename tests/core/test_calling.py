"""Models as people call them: by keyword, with containers, and with state."""

import copy

import architectures
import pytest
import torch
from helpers import T, assert_same, each_runner

import workbench as wb
from workbench.support import tensors

X = T([1.0, 2, 3])


def scaled(x, *, parts, scale=1, mask=None):
    return {"sum": x + parts["a"] * scale, "other": parts["b"]}


KEYWORDS = {"parts": {"a": X * 2, "b": X * 3}, "scale": 2}


@pytest.mark.parametrize("is_exported", [False, True])
def test_the_compiled_function_takes_the_same_keywords(is_exported):
    if is_exported:
        module = type("Scaled", (torch.nn.Module,), {"forward": lambda _, x, **k: scaled(x, **k)})()
        source = torch.export.export(module, (X,), KEYWORDS)
    else:
        source = scaled
    run, expected = wb.emit(source, X, kwargs=KEYWORDS).compile(), (T([5.0, 10, 15]), X * 3)
    assert_same(run(X, scale=2, parts={"b": X * 3, "a": X * 2}), expected)
    assert_same(run(X, parts=KEYWORDS["parts"]), expected)
    assert_same(run(X, X * 2, X * 3), expected)
    with pytest.raises(wb.WorkbenchError, match="2 was fixed by tracing"):
        run(X, **KEYWORDS | {"scale": 3})
    with pytest.raises(wb.WorkbenchError, match="the examples' keywords"):
        run(X, part=KEYWORDS["parts"])
    wb.check(source, X, kwargs=KEYWORDS, targets=["linalg"]).assert_ok()
    assert wb.triage(source, X, kwargs=KEYWORDS, jobs=0).ok
    assert not is_exported or wb.triage(source, jobs=0).ok


def test_dynamic_by_name_and_a_benchmark_by_keyword():
    program = wb.emit(scaled, X, kwargs=KEYWORDS, dynamic={"x": [0], "parts": True})
    assert [t.shape for t in program.signature().inputs] == [(None,)] * 3
    with pytest.raises(wb.WorkbenchError, match="dynamic names 'y'"):
        wb.emit(scaled, X, kwargs=KEYWORDS, dynamic={"y": [0]})
    found = wb.bench(scaled, X, kwargs=KEYWORDS, runner="jit", rounds=1, upstream=False)
    assert {t.peer: t.status for t in found.timings}["ours, jit"] == "ok"


def test_library_code_is_told_that_it_is_exported():
    assert_same(wb.emit(lambda x: x + torch.compiler.is_exporting(), X).compile()(X), X + 1)
    assert not torch.compiler.is_exporting()


def test_an_argument_that_is_updated_becomes_a_result():
    def function(x, cache):
        cache[1:] = x[:2]
        return cache.sum()

    cache = torch.zeros(3)
    assert_same(wb.emit(function, X, cache).compile()(X, cache), (T(3.0), T([0.0, 1, 2])))
    wb.check(function, X, cache, targets=["linalg"]).assert_ok()
    assert not cache.any()
    assert_same(wb.emit(torch.relu_, X).compile()(X), X)


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("unit", torch.ones(3))
        self.register_buffer("seen", torch.zeros(2, 3))
        self.register_buffer("calls", T(0))

    def forward(self, x):
        self.seen[0] += x * self.unit
        self.calls += 1
        return self.seen.sum() * self.calls


@pytest.mark.parametrize("form", ["module", "closure", "exported", "functional"])
def test_a_buffer_that_is_updated_is_an_argument_and_a_result(form):
    module = Counting()
    source = module if form == "module" else lambda x: module(x)
    if form in ("exported", "functional"):
        source = torch.export.export(module, (X,))
        source = source.run_decompositions({}) if form == "functional" else source
    run = wb.emit(source, X).compile()
    first, *state = run(X)
    assert_same((first, *run(X, *state)), (T(6.0), T(24.0), torch.stack([X * 2, X * 0]), T(2)))
    wb.check(source, X, targets=["linalg"]).assert_ok()
    assert wb.triage(source, X, jobs=0).ok
    assert not module.seen.any() and module.calls == 0 and type(module.calls) is torch.Tensor


def test_a_weight_that_is_updated_is_an_error():
    weight = torch.nn.Parameter(torch.zeros(3), requires_grad=False)
    with pytest.raises(wb.WorkbenchError, match="a weight is changed in place"):
        wb.emit(lambda x: weight.add_(x), X)
    assert not weight.any()


def test_a_mutable_tensor_in_ir_becomes_a_result():
    text = """!t = !torch.tensor<[3],f32>
    func.func @f(%x: !t) -> !t {
      %0 = torch.aten.neg %x : !t -> !t
      %1 = torch.aten.mul_.Tensor %x, %x : !t, !t -> !t
      return %0 : !t
    }"""
    assert_same(wb.emit(text).compile()(X), (-X, X * X))
    assert wb.triage(text, jobs=0).ok


def test_a_write_through_a_view_of_one_is_not_lost_silently():
    text = """!t = !torch.tensor<[3],f32>
    !row = !torch.tensor<[1,3],f32>
    func.func @f(%x: !t, %y: !t) -> !t {
      %zero = torch.constant.int 0
      %0 = torch.aten.neg %y : !t -> !t
      %row = torch.aten.unsqueeze %x, %zero : !t, !torch.int -> !row
      %1 = torch.aten.mul_.Tensor %row, %row : !row, !row -> !row
      return %0 : !t
    }"""
    with pytest.raises(wb.WorkbenchError, match="non-value tensor"):
        wb.emit(text)


@each_runner
def test_a_llama_generates_through_its_cache(runner):
    model, _ = architectures.built("LlamaForCausalLM")
    prompt = T([[5, 17, 60, 3]])
    wanted = model.generate(prompt, max_new_tokens=8, min_new_tokens=8, do_sample=False)
    with torch.no_grad():
        example = model(input_ids=prompt).past_key_values
    before = copy.deepcopy(example)
    kwargs = {"input_ids": prompt[:, :3], "past_key_values": example}
    dynamic = {"input_ids": [1], "past_key_values": [2]}
    run = wb.emit(model, kwargs=kwargs, dynamic=dynamic).compile(runner)
    assert_same(tensors.leaves(example), tensors.leaves(before))
    tokens, new, cache = prompt, prompt, tensors.map_leaves(lambda x: x[:, :, :0], example)
    for _ in range(8):
        logits, *parts = run(input_ids=new, past_key_values=cache)
        logits[..., model.config.eos_token_id] = -torch.inf  # as `min_new_tokens` does
        new, cache = logits[:, -1:].argmax(2), tensors.unflatten(parts, tensors.flatten(cache)[1])
        tokens = torch.cat([tokens, new], 1)
    assert_same(tokens, wanted)
