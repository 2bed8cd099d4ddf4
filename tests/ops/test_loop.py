"""onnx.Loop, If and Scan, against ONNX Runtime run by the test itself."""

import io
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import COUNTING, T, assert_same, compiled, each_runner
from random_models import Generator

import workbench as wb
from workbench.errors import Refusal
from workbench.support import tensors

onnxruntime.set_default_logger_severity(4)
FOREVER = 2**63 - 1


def model(text, opset=17):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}, "my" : 1]> {text}'
    )


def assert_agrees(source, *input_sets, runner="jit"):
    session = onnxruntime.InferenceSession(source.SerializeToString())
    run = compiled(source, runner=runner)
    for inputs in input_sets:
        feeds = dict(
            zip([i.name for i in session.get_inputs()], map(np.asarray, inputs), strict=True)
        )
        assert_same(run(*inputs), list(map(tensors.to_torch, session.run(None, feeds))))
    return run


DOUBLING = """g (int64 m, bool c, float[2] x) => (float[2] y) {
  y = Loop(m, c, x) <body = b (int64 i, bool go, float[2] v) => (bool again, float[2] w) {
    w = Add(v, v)
    sum = ReduceSum<keepdims = 0>(w)
    limit = Constant<value_float = 20.0>()
    again = Less(sum, limit)
  }>
}"""
GROWING = """g (float[2] x) => (float[n] y) {
  m = Constant<value_int = 3>()
  y = Loop(m, "", x) <body = b (int64 i, bool go, float[2] v) => (bool go, float[4] w) {
    w = Concat<axis = 0>(v, v)
  }>
}"""
CHOOSING = """g (bool%s c) => (float[n] y, int64 k) {
  y, k = If(c) <
    then_branch = t () => (float[2] a, int64 i) {
      a = Constant<value = float[2] {1, 2}>()
      i = Constant<value_int = 1>() },
    else_branch = e () => (float[4] b, int64 j) {
      b = Constant<value = float[4] {3, 4, 5, 6}>()
      j = Constant<value_int = 2>() }>
}"""
X, YES, NO = T([1.0, 2]), T(True), T(False)


@each_runner
def test_the_count_is_honoured_beside_a_computed_condition(runner):
    cases = [(T(m), YES, X) for m in (2, 0, -1, 9, FOREVER)] + [(T(3), YES, X * 0), (T(3), NO, X)]
    run = assert_agrees(model(DOUBLING), *cases, runner=runner)
    assert_same([run(*case) for case in cases[:2]], [T([4.0, 8]), X])


@each_runner
def test_scan_outputs_and_a_condition_passed_through(runner):
    cases = [(T(3), YES, X * 0), (T(0), YES, X), (T(3), NO, X), (T(70), YES, X)]
    run = assert_agrees(model(COUNTING), *cases, runner=runner)
    assert run(*cases[0])[1][:, 0].tolist() == [0, 2, 4] and run(*cases[1])[1].shape == (0, 2)


@each_runner
def test_a_carried_value_outgrows_its_declared_shape(runner):
    assert_same(compiled(model(GROWING), runner=runner)(X), X.repeat(8))


@each_runner
@pytest.mark.parametrize("shape", ["", "[1]"])
def test_constant_branches_of_different_sizes(runner, shape):
    conditions = [(c.reshape([1] if shape else []),) for c in (YES, NO)]
    run = assert_agrees(model(CHOOSING % shape), *conditions, runner=runner)
    assert str(run.signature.results[0]) == "float32[?]"


@pytest.mark.parametrize("operands", ['m, ""', '"", c', '"", ""'])
def test_omitted_operands(operands):
    assert_agrees(
        model(DOUBLING.replace("Loop(m, c", f"Loop({operands}")), (T(9), YES, X), (T(1), NO, X)
    )


@pytest.mark.parametrize("opset", [9, 11, 13, 23])
def test_opsets(opset):
    text = COUNTING.replace("value_float = 2.0", "value = float {2.0}")
    assert_agrees(model(text, opset), (T(3), YES, X))


@each_runner
def test_a_declared_row_size_counts_only_when_there_is_no_iteration(runner):
    text = """g (int64 m, float[k] x) => (float[n, j] y) {
      y = Loop(m, "") <body = b (int64 i, bool go) => (bool again, float[2] row) {
        again = Identity(go) row = Neg(x) }>
    }"""
    assert_agrees(model(text), (T(2), torch.ones(3)), (T(0), X), (T(1), X), runner=runner)


def test_a_branch_that_is_invalid_but_never_taken():
    text = """g (float[n, 3] x) => (float[n, 3] y) {
      sizes = Shape(x)
      one = Constant<value_int = 1>()
      width = Gather(sizes, one)
      thin = Equal(width, one)
      y = If(thin) <
        then_branch = t () => (a) { axes = Constant<value_ints = [1]>() a = Squeeze(x, axes) },
        else_branch = e () => (b) { b = Neg(x) }>
    }"""
    assert_same(compiled(model(text))(torch.ones(2, 3)), -torch.ones(2, 3))


@each_runner
def test_scan_with_axes_directions_and_any_length(runner):
    text = """g (float[2] s, int64 k, float[n, 2] a, float[2, n] b)
        => (float[2] s2, int64 k2, float[2, n] p, int64[n] q) {
      s2, k2, p, q = Scan(s, k, a, b) <num_scan_inputs = 2, scan_input_axes = [0, -1],
          scan_input_directions = [0, 1], scan_output_axes = [1, 0],
          scan_output_directions = [1, 0],
          body = step (float[2] u, int64 j, float[2] x, float[2] y)
              => (float[2] u2, int64 j2, float[2] o, int64 r) {
        xy = Mul(x, y) u2 = Sub(xy, u) j2 = Add(j, j) o = Neg(u2) r = Identity(j) }>
    }"""
    cases = [(X, T(1), torch.randn(n, 2).round(), torch.randn(2, n).round()) for n in (1, 2, 7)]
    run = assert_agrees(model(text), *cases, runner=runner)
    assert run(X, T(1), torch.ones(0, 2), torch.ones(2, 0))[2].shape == (2, 0)
    with pytest.raises(wb.WorkbenchError, match="differ in length"):
        run(X, T(1), torch.ones(3, 2), torch.ones(2, 4))


def test_local_functions_odd_names_and_external_data(tmp_path):
    source = model("""g (int64 m, float[100] x) => (float[100] y) {
          y = my.Repeat(m, x, weight) }
        <domain: "my", opset_import: ["" : 17]> Repeat (m, x, w) => (y) {
          y = Loop(m, "", x) <body = b (int64 i, bool go, v) => (bool go, u) {
            u = Add(v, w) }> }""")
    odd, weight = 'a/b:0 "é"\n%', np.arange(100, dtype=np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(weight, odd))
    source.graph.node[0].input[2] = source.graph.node[0].name = source.graph.name = odd
    (tmp_path / "models").mkdir()
    path = tmp_path / "models/m.onnx"
    onnx.save(source, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_same(compiled(path)(T(3), torch.zeros(100)), 3 * T(weight))

    unloaded = onnx.load(path, load_external_data=False)
    with pytest.raises(wb.WorkbenchError, match="pass the model's path"):
        wb.emit(unloaded)
    (path.parent / "w.bin").rename(tmp_path / "w.bin")
    (path.parent / "link.bin").symlink_to(tmp_path / "w.bin")
    for location in ["../w.bin", str(tmp_path / "w.bin"), "link.bin", "w.bin"]:
        unloaded.graph.initializer[0].external_data[0].value = location
        path.write_bytes(unloaded.SerializeToString())
        with pytest.raises(wb.WorkbenchError, match="from its own folder"):
            wb.emit(path)


def collatz(x: torch.Tensor):
    steps = torch.zeros(1)
    while bool(x.sum() > 1):
        if bool(x.sum() % 2 == 0):  # noqa: SIM108
            x = x / 2
        else:
            x = 3 * x + 1
        steps = steps + 1
    return x, steps


@each_runner
def test_a_scripted_function_as_torch_exports_it(runner):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(torch.jit.script(collatz), (T([6.0]),), file, dynamo=False)
    run = compiled(onnx.load_from_string(file.getvalue()), runner=runner)
    for start in (1.0, 6.0, 27.0):
        assert_same(run(T([start])), collatz(T([start])))


def test_pasted_ir_with_regions():
    text = wb.emit(model(COUNTING), target="torch").stages["imported"]
    assert 'torch.operator "onnx.Loop"' in text
    assert_same(compiled(text)(T(2), YES, X), (X + 4, torch.stack([X, X + 2])))


def test_an_op_that_upstream_has_is_replaced_and_may_read_constants():
    @wb.decomposition("onnx.ReduceSum")
    def largest(x, axes=None, *, keepdims=1):
        return NotImplemented if axes is None else x.amax(axes.tolist(), bool(keepdims))

    text = """g (float[2] x) => (float[1] y, float[1] z) {
        axes = Constant<value_ints = [0]>() y = ReduceSum(x, axes) z = ReduceSum(x) }"""
    assert_same(compiled(model(text))(X), (T([2.0]), T([3.0])))


def nested_ifs(depth):
    helper, flag = onnx.helper, onnx.helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, [])
    node = helper.make_node("Identity", ["c"], ["y0"])
    for level in range(depth):
        result = [helper.make_empty_tensor_value_info(node.output[0])]
        plain = helper.make_graph([helper.make_node("Not", ["c"], node.output)], "e", [], result)
        inner = helper.make_graph([node], "t", [], result)
        node = helper.make_node(
            "If", ["c"], [f"y{level + 1}"], then_branch=inner, else_branch=plain
        )
    result = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.BOOL, [])
    return helper.make_model(helper.make_graph([node], "g", [flag], [result]))


def test_nesting_up_to_the_limit_and_past_it():
    assert compiled(nested_ifs(24))(YES)
    with pytest.raises(Refusal, match="more than 24 deep"):
        wb.emit(nested_ifs(25))


@pytest.mark.parametrize(
    ("text", "target", "node", "cause"),
    [
        (CHOOSING.replace("float[4] {", "float[2, 2] {") % "", "linalg", "y, k", "rank and dtype"),
        (
            CHOOSING.replace("float[2] {1, 2}", "float {1}").replace("[4] {3, 4, 5, 6}", "[1] {3}")
            % "",
            "linalg",
            "y, k",
            "rank and dtype",
        ),
        (GROWING.replace("Concat<axis = 0>", "SequenceConstruct"), "linalg", "y", "a sequence of"),
        (GROWING, "tosa", "y", "needs static shapes"),
        (CHOOSING % "", "stablehlo", "y, k", "needs static shapes"),
    ],
)
def test_a_refusal_names_the_node_and_the_cause(text, target, node, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        wb.emit(model(text), target=target)
    assert f"ONNX node {node}" in str(caught.value)


def seeds(quick, total):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, total))]


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_a_random_model(seed):
    generator = Generator(seed)
    assert_agrees(generator.model(), *(generator.inputs() for _ in range(3)))


@pytest.mark.parametrize("seed", seeds(1, 40))
def test_a_random_model_on_iree(seed):
    generator = Generator(1000 + seed)
    assert_agrees(generator.model(), *(generator.inputs() for _ in range(3)), runner="iree")
