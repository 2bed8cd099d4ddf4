"""Large weights go round the compiler, and nobody can tell."""

import numpy as np
import onnx
import pytest
import torch
from helpers import each_runner, each_target, onnx_model

import workbench as wb

N = 600


def layers():
    return torch.nn.Sequential(torch.nn.Linear(N, N), torch.nn.Tanh(), torch.nn.Linear(N, 4))


def with_weights(text, **weights):
    model = onnx_model(text)
    for name, x in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(x.numpy(), name))
    return model


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected.detach(), rtol=1e-4, atol=1e-4)


@each_target
@each_runner
def test_a_module(target, runner):
    module, x = layers(), torch.randn(2, N)
    program = wb.emit(module, x, target=target)
    assert sum(len(code) for code in program._modules[0].stages.values()) < 2**16
    assert_close(program.compile(runner)(x), module(x))


@pytest.mark.parametrize("stage", ["imported", "linalg"])
def test_its_text_has_them(stage):
    module, x = layers(), torch.randn(2, N)
    again = wb.emit(wb.emit(module, x).stages[stage])
    assert_close(again.compile()(x), module(x))
    assert len(again.mlir) > 8 * N * N > 100 * len(repr(again))


def test_programs_that_differ_only_in_their_weights():
    module, x = layers(), torch.randn(2, N)
    before, first = module(x), wb.emit(module, x)
    module[0].weight.data.neg_()
    second = wb.emit(module, x)
    assert_close(first.compile()(x), before)
    assert_close(second.compile()(x), module(x))


@each_runner
def test_onnx_weights_wherever_they_are(runner):
    a, b, c = torch.randn(3, N, N) / N
    model = with_weights(
        f"""g (bool go, float[{N},{N}] a, float[2,{N}] x)
            => (float[2,{N}] y, float[{N},{N}] same) {{
          b = Constant<value = float[1] {{0}}>()
          h = MatMul(x, a)
          y = If(go) <then_branch = t () => (float[2,{N}] p) {{ p = MatMul(h, b) }},
                      else_branch = e () => (float[2,{N}] q) {{ q = MatMul(h, c) }}>
          same = Identity(a)
        }}""",
        a=a,
    )
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(b.numpy()))
    model.graph.node[2].attribute[1].g.initializer.append(
        onnx.numpy_helper.from_array(c.numpy(), "c")
    )
    before, x = model.SerializeToString(), torch.randn(2, N)
    run = wb.emit(model).compile(runner)
    for go, last in [(True, b), (False, c)]:
        y, same = run(torch.tensor(go), x)
        assert_close(y, x @ a @ last)
        assert torch.equal(same, a)
    assert model.SerializeToString() == before
    assert wb.check(model, targets=["linalg"], cases=2).ok


def test_a_wrong_use_of_a_weight_is_still_caught():
    model = with_weights(
        f"g (float[2,{N}] x) => (float[2,{N}] y) {{ y = MatMul(x, w) }}", w=torch.randn(N, N)
    )
    wb.decomposition("onnx.MatMul")(lambda a, b: a @ b.T)
    assert wb.check(model, targets=["linalg"], cases=1).failures


def test_a_resource_with_a_quoted_name_keeps_its_data_beside_a_large_one():
    large, small = np.arange(2**19, dtype=np.float32), np.array([7], np.float32)
    big, one = "!torch.vtensor<[524288],f32>", "!torch.vtensor<[1],f32>"
    text = f"""func.func @main() -> {big} {{
      %a = torch.vtensor.literal(dense_resource<a> : tensor<524288xf32>) : {big}
      %b = torch.vtensor.literal(dense_resource<"b-1"> : tensor<1xf32>) : {one}
      %0 = torch.aten.mul.Tensor %a, %b : {big}, {one} -> {big}
      return %0 : {big}
    }}
    {{-# dialect_resources: {{ builtin: {{
      a: "0x04000000{large.tobytes().hex()}", "b-1": "0x04000000{small.tobytes().hex()}"
    }} }} #-}}"""
    for source in (text, wb.emit(text).mlir):
        assert np.array_equal(wb.emit(source).compile()(), 7 * large)
