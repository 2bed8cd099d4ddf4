import json
from unittest import mock

import onnx
import pytest
import torch
from helpers import T, aten, onnx_model
from planted_ops import KINDS, assert_fails_alone, chain, kinds, plant

import workbench as wb
from workbench.cli import main
from workbench.errors import NoLowering, Stopped
from workbench.tools.triage import reduction
from workbench.tools.triage.run import graphs_of

VECTOR = "!torch.vtensor<[4],f32>"


def test_a_correct_model_is_ok():
    found = wb.triage(chain(40))
    assert found.ok and found.counts == {"ops": 40, "distinct": 5, "right": 40}
    assert json.loads(found.to_json())["findings"] == []


@pytest.mark.parametrize("nodes", [40, pytest.param(2000, marks=pytest.mark.slow)])
def test_three_faults_among_many_nodes(nodes):
    plant()
    found = wb.triage(chain(nodes, KINDS))
    assert kinds(found) == KINDS and len(found.findings) == 3 and not found.ok
    data = json.loads(found.to_json())["findings"]
    assert sorted((f["count"], f["names"]) for f in data) == sorted(
        (1, [f"n{n * nodes // 4}"]) for n in (1, 2, 3)
    )
    assert data[-1]["kind"] == "gives wrong values"
    for finding in found.findings:
        assert_fails_alone(finding)
    assert not wb.check(found.findings[-1].reproducer, targets=["linalg"]).ok
    with pytest.raises(NoLowering):
        wb.emit(found.findings[0].reproducer)


def test_a_fault_on_the_values_of_one_use_among_many():
    wb.decomposition("onnx.Abs")(lambda x: torch.where(x == -77, x, x * x.sign()))
    model = onnx_model("""g (float[500] x, float[500] y) => (float[500] a, float[500] b) {
        [tame] a = Abs(x)
        [odd] b = Abs(y)
    }""")
    x = torch.arange(500.0)
    (finding,) = wb.triage(model, x, -x).findings
    assert (finding.count, finding.places[0].names) == (1, ("ONNX node odd",))
    assert finding.inputs[0].tolist() == [-77]
    assert_fails_alone(finding)


@pytest.mark.slow
def test_a_fault_in_a_use_that_was_not_tried_alone():
    wb.decomposition("onnx.Abs")(lambda x: torch.where(x == -77, x, x * x.sign()))
    model = onnx_model("""g (float[600000] x) => (float[600000] b) {
        a = Abs(x)
        y = Neg(a)
        [odd] b = Abs(y)
    }""")
    (finding,) = wb.triage(model, torch.arange(600_000.0)).findings
    assert (finding.places[0].names, finding.context) == (("ONNX node odd",), [])
    assert_fails_alone(finding)


def test_a_long_model_is_not_compiled_whole_once_a_fault_is_certain():
    plant()
    with (
        mock.patch.object(reduction, "WINDOW", 20),
        mock.patch.object(reduction.Tester, "whole") as whole,
    ):
        found = wb.triage(chain(24, ["onnx.Softplus"]), jobs=0)
    assert kinds(found) == {"onnx.Softplus": "does not lower"} and not whole.called


def test_a_reproducer_has_no_weights():
    wb.decomposition("onnx.MatMul")(lambda a, b: torch.special.i0e(a) @ b)
    model = onnx_model("g (float[1,600] x) => (float[1,600] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(torch.rand(600, 600).numpy(), "w"))
    (finding,) = wb.triage(model).findings
    assert len(finding.reproducer) < 400 and "float[600,600]" in finding.reproducer


def test_what_is_behind_a_sequence_or_a_node_that_has_no_reference():
    plant()
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17, "mine" : 1]>
    g (float[4] x) => (float[4] y, float[4] z) <float[4] unknown> {
        parts = SplitToSequence(x)
        joined = ConcatFromSequence<axis = 0>(parts)
        y = Softsign(joined)
        unknown = mine.Frobnicate(x)
        z = Softplus(unknown)
    }""")
    found = wb.triage(model)
    assert kinds(found) == {
        "onnx.Softsign": "gives wrong values",
        "mine.Frobnicate": "does not lower",
        "onnx.Softplus": "does not lower",
    }
    assert "no reference for mine.Frobnicate" in repr(found)


@pytest.mark.slow
def test_inside_loops_and_branches():
    plant()
    model = onnx_model("""g (int64 m, bool c, float[2] x) => (float[2] y) {
      y = Loop(m, c, x) <body = b (int64 i, bool go, float[2] v) => (bool go2, float[2] w) {
        go2 = Identity(go)
        w = If(c) <then_branch = t () => (float[2] p) { p = Softsign(v) },
                   else_branch = e () => (float[2] q) { q = Softplus(x) }>
      }>
    }""")
    assert kinds(wb.triage(model)) == {op: KINDS[op] for op in ["onnx.Softsign", "onnx.Softplus"]}


def test_random_numbers_are_no_fault_and_hide_none():
    text = "g (float[8] x) => (float[8] y) {{ r = RandomNormalLike(x) s = {}(r) y = Add(s, x) }}"
    found = wb.triage(onnx_model(text.format("Tanh")))
    assert found.ok and "only the shape and the dtype of onnx.RandomNormalLike" in repr(found)
    plant()
    assert list(kinds(wb.triage(onnx_model(text.format("Softsign"))))) == ["onnx.Softsign"]


def test_attention_without_dropout_is_not_random():
    def model(q):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q) + torch.rand_like(q)

    wb.decomposition(aten.scaled_dot_product_attention.default)(lambda q, k, v, *_, **__: v * 2)
    found = wb.triage(model, torch.rand(1, 2, 3, 4))
    assert kinds(found) == {"aten.scaled_dot_product_attention": "gives wrong values"}


def test_made_up_inputs_have_both_signs_unless_that_hides_all():
    wb.decomposition("onnx.Softsign")(lambda x: x / (1 + x))
    wb.decomposition("onnx.Sub")(lambda a, b: a ^ b)
    model = onnx_model("""g (float[8] x, int32[8] a, int32[8] b) => (float[8] y, int32[8] c) {
        y = Softsign(x) c = Sub(a, b) }""")
    assert set(kinds(wb.triage(model))) == {"onnx.Softsign", "onnx.Sub"}
    (graph,) = graphs_of(onnx_model("g (float[8] x) => (float[8] y) { y = Sqrt(x) }"), ())
    assert (graph.whole.inputs[0] > 0).all() and (graph.values["y"] > 0).all()


def test_a_classifier_that_ends_in_maps():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
    g (float[1,2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""")
    assert list(kinds(wb.triage(model))) == ["ai.onnx.ml.ZipMap"]


def test_each_of_several_functions_is_compiled_whole():
    function = f"""func.func @NAME(%x: {VECTOR}) -> {VECTOR} {{
      %0 = torch.aten.neg %x : {VECTOR} -> {VECTOR}
      MORE
      return %0 : {VECTOR}
    }}
    """
    text = function.replace("NAME", "f").replace("MORE", "") + function.replace("NAME", "g")
    assert wb.triage(text.replace("MORE", "")).ok
    found = wb.triage(text.replace("MORE", f'torch.operator "my.log"(%x) : ({VECTOR}) -> ()'))
    assert "my.log" in found.findings[0].cause


def test_torch_ops_with_their_lines():
    wb.decomposition(aten.sin.default)(torch.cos)

    def model(x):
        y = torch.special.i0e(x.sin())
        return torch.special.i0e(y) + y.sort().values

    found = wb.triage(model, torch.rand(3, 4))
    assert kinds(found) == {"aten.sin": "gives wrong values", "aten.special_i0e": "does not lower"}
    assert [finding.count for finding in found.findings] == [2, 1]
    assert "y = torch.special.i0e(x.sin())" in str(found.findings[0])
    for finding in found.findings:
        assert_fails_alone(finding)


@pytest.mark.parametrize("how", ["module", "dynamic", "exported"])
def test_a_correct_module(how):
    module = torch.nn.Sequential(torch.nn.Linear(40, 40), torch.nn.GELU(), torch.nn.Flatten(0))
    x = torch.randn(3, 40)
    source = torch.export.export(module, (x,)) if how == "exported" else module
    found = wb.triage(source, *[x][: how != "exported"], dynamic=how == "dynamic")
    assert found.ok and found.counts["right"] == found.counts["ops"] > 2, found


def test_a_function_that_cannot_be_traced_hides_nothing():
    def model(x):
        return torch.special.i0e(x) if x.sum() > 0 else x

    found = wb.triage(model, torch.ones(3))
    assert kinds(found) == {"aten.special_i0e": "does not lower", "the model": "does not import"}
    with pytest.raises(wb.WorkbenchError, match="used as a Python number"):
        wb.emit(next(f for f in found.findings if f.op == "the model").reproducer)


def test_the_mixture_of_experts():
    def moe(x, gate, experts):
        weight, chosen = (x @ gate).softmax(-1).topk(1)
        out = torch.zeros_like(x)
        for e in range(len(experts)):
            token, slot = torch.where(chosen == e)
            out = out.index_add(0, token, (x[token] @ experts[e]) * weight[token, slot, None])
        return out

    inputs = torch.randn(2, 4), torch.randn(4, 3), torch.randn(3, 4, 4)
    assert wb.triage(moe, *inputs).ok


def test_a_fault_in_context_is_cut_down():
    """Upstream's remainder is right when it runs, and has the wrong sign when it is folded."""

    def model(x):
        for _ in range(2):
            x = x.tanh().neg() + torch.full((2,), -7).remainder(3)
        return x.exp()

    found = wb.triage(model, T([1.0, 2.0]), decompose=False)
    (finding,) = found.findings
    assert (finding.op, finding.context, finding.count) == (
        "aten.remainder.Scalar",
        ["aten.full"],
        2,
    )
    assert found.counts["right"] == found.counts["ops"]
    assert_fails_alone(finding, decompose=False)


def test_an_op_that_fails_only_without_its_context_is_no_finding():
    """Alone, the Add has `?` where upstream learns a 1 from the Slice."""
    model = onnx_model("""g (float[B,N] x) => (float[B,N] y)
    <float[1,4] table = {1, 2, 3, 4}, int64[1] zero = {0}, int64[1] one = {1}> {
        length = Shape<start = 1>(x)
        row = Slice(table, zero, length, one)
        y = Add(x, row)
    }""")
    assert wb.triage(model, torch.rand(2, 3)).ok


def test_rounding_that_a_step_makes_much_of_is_no_finding():
    wb.decomposition("onnx.Reciprocal")(lambda x: (1 - 2**-23) / x)
    model = onnx_model("g (float[2] x) => (float[2] y) { r = Reciprocal(x) y = Floor(r) }")
    found = wb.triage(model, T([1.0, 0.5]))
    assert not found.ok and not found.findings and "onnx.Floor: correct on its own" in repr(found)


def test_mlir():
    wb.decomposition(aten.sin.default)(torch.cos)
    text = f"""func.func @f(%x: {VECTOR}) -> {VECTOR} {{
      %w = torch.vtensor.literal(dense_resource<__elided__> : tensor<4xf32>) : {VECTOR}
      %0 = torch.aten.mul.Tensor %x, %w : {VECTOR}, {VECTOR} -> {VECTOR}
      %1 = torch.operator "torch.aten.special_i0e"(%0) : ({VECTOR}) -> {VECTOR}
      %2 = torch.aten.sin %1 : {VECTOR} -> {VECTOR}
      return %2 : {VECTOR}
    }}"""
    found = wb.triage(text)
    assert kinds(found) == {"aten.sin": "gives wrong values", "aten.special_i0e": "does not lower"}
    assert [finding.places[0].lines[0][1] for finding in found.findings] == [4, 5]
    fixed = text.replace("special_i0e", "neg").replace("aten.sin", "aten.tanh")
    found = wb.triage(fixed.replace('torch.operator "torch.aten.neg"', '"torch.aten.neg"'))
    assert found.ok and found.notes == ["seeded values stand for 1 constant(s) without data"]


def test_imported_onnx_as_mlir():
    assert wb.triage(wb.emit(chain(10), target="torch").stages["imported"]).ok


def test_nothing_is_ok_without_a_reference():
    found = wb.triage(wb.emit(torch.neg, torch.ones(2)).mlir)
    assert not found.ok and not found.findings


@pytest.mark.slow
def test_upstream_alone_hangs_and_crashes():
    def model(x):
        return x[x > 2].neg(), x[0, 0].nonzero()

    x = torch.arange(6).reshape(2, 3)
    found = wb.triage(model, x, decompose=False, timeout=3)
    assert kinds(found)["aten.index.Tensor"] == "hangs the compiler"
    assert kinds(found)["aten.nonzero"] == "crashes the compiler"
    assert wb.triage(model, x).ok


def test_a_triage_that_is_stopped_tells_what_it_found():
    plant()
    stopping = mock.patch.object(reduction.Reduction, "_in_context", side_effect=KeyboardInterrupt)
    with stopping, pytest.raises(Stopped) as caught:
        wb.triage(chain(9, ["onnx.Softplus"]))
    assert list(kinds(caught.value.report)) == ["onnx.Softplus"]


def test_the_picture_keeps_names_as_text():
    plant()
    model = chain(9, ["onnx.Softsign"])
    model.graph.node[4].name = "<script>$x"
    html = wb.triage(model)._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;$x" in html and html.count("<img") == 2


def test_the_command(tmp_path, capsys):
    onnx.save(chain(9), model := tmp_path / "m.ONNX")
    (wrong := tmp_path / "wrong.py").write_text(
        "import workbench as wb\nwb.decomposition('onnx.Tanh')(lambda x: x)"
    )
    (lowered := tmp_path / "m.mlir").write_text(wb.emit(torch.neg, torch.ones(2)).mlir)
    for words, status in [([model], 0), ([lowered], 3), ([model, f"--load={wrong}"], 1)]:
        assert main(["triage", *map(str, words), "--json"]) == status
        assert json.loads(capsys.readouterr().out)["ok"] == (status == 0)
    (tmp_path / "m.pt2").write_text("anything")
    assert main(["triage", str(tmp_path / "m.pt2")]) == 2
    assert "pickle" in capsys.readouterr().err
