"""Each finding is a real blocker, and inputs that were made up are never the cause of one."""

import pytest
import torch
import torch.nn.functional as F
from helpers import T, onnx_model

import workbench as wb
from workbench.cli import main
from workbench.notebook import notebooks

V = "!torch.vtensor"


def triage(source, *inputs):
    return wb.triage(source, *inputs, jobs=0)


def function(arguments, result, *lines, opset=19):
    return f"""func.func @f({arguments}) -> {result}
        attributes {{torch.onnx_meta.opset_version = {opset} : si64}} {{
      {chr(10).join(lines)}
      return %y : {result}
    }}"""


def one_op(name, types, result, attributes=""):
    names = [f"%a{n}" for n in range(len(types))]
    op = f'torch.operator "{name}"({", ".join(names)}) {attributes}'
    arguments = ", ".join(map("{}: {}".format, names, types))
    return function(arguments, result, f"%y = {op} : ({', '.join(types)}) -> {result}")


def test_a_string_among_the_results_is_the_one_finding():
    q = torch.randn(1, 2, 3, 4)
    (finding,) = triage(lambda q: (F.scaled_dot_product_attention(q, q, q), "text"), q).findings
    assert finding.kind == "does not import" and "returns a str" in finding.cause


def test_the_blocker_comes_first_and_the_users_decomposition_is_named():
    @wb.decomposition(torch.ops.aten.cos.default)
    def almost(x):
        return x.sin()

    blocker, wrong = triage(lambda x: torch.linalg.qr(x.cos())[1], torch.rand(3, 3)).findings
    assert (blocker.op, wrong.op) == ("aten.linalg_qr", "aten.cos")
    assert "your decomposition of aten.cos is involved" in wrong.cause
    assert "your decomposition" not in blocker.cause


@pytest.mark.parametrize(
    ("op", "operand", "result"),
    [("Pad", 4, "5,4"), ("Tile", 2, "4,9"), ("Reshape", 3, "3,1,2"), ("Unsqueeze", 1, "2,3,1")],
)
def test_made_up_sizes_fit_the_declared_result(op, operand, result):
    types = [f"{V}<[2,3],f32>", f"{V}<[{operand}],si64>"]
    assert (found := triage(one_op(f"onnx.{op}", types, f"{V}<[{result}],f32>"))).ok, found
    model = onnx_model(
        f"g (float[2,3] x, int64[{operand}] n) => (float[{result}] y) {{ y = {op}(x, n) }}"
    )
    assert (found := triage(model)).ok, found


def test_where_no_input_fits_the_ops_that_do_not_lower_are_still_listed():
    model = onnx_model("""g (float[2,3] x, float[n] u) => (float[7] y, float[2,3] z) {
        seven = Constant<value_ints = [7]>()
        scaled = Mul(x, u)
        y = Reshape(scaled, seven)
        z = com.example.Missing(x)
    }""")
    model.opset_import.add(domain="com.example", version=1)
    found = triage(model)
    assert "com.example.Missing" in [finding.op for finding in found.findings]
    assert "rejects every case" in str(found) and "fails at run time" not in str(found)


def test_indices_of_one_image_are_zeros():
    model = onnx_model("""g (float[1,1,4,4] x, float[10,4] rois, int64[10] image)
        => (float[10,1,1,1] y) { y = RoiAlign(x, rois, image) }""")
    assert triage(model).ok


F2, INDEX, LIST = f"{V}<[2],f32>", f"{V}<[],si64>", "!torch.list<vtensor<[2],f32>>"
BYTES, QUANTIZED = f"{V}<[2],si8>", f"{V}<[2],!torch.qint8>"
UNUSUAL = {
    "a sequence": function(
        f"%x: {F2}",
        F2,
        f"%i = torch.vtensor.literal(dense<1> : tensor<si64>) : {INDEX}",
        f'%s = torch.operator "onnx.SequenceConstruct"(%x, %x) : ({F2}, {F2}) -> {LIST}',
        f'%y = torch.operator "onnx.SequenceAt"(%s, %i) : ({LIST}, {INDEX}) -> {F2}',
    ),
    "a quantized tensor": function(
        f"%x: {BYTES}",
        F2,
        "%scale = torch.constant.float 0.5\n%zero = torch.constant.int 1",
        "%q = torch.aten._make_per_tensor_quantized_tensor %x, %scale, %zero",
        f": {BYTES}, !torch.float, !torch.int -> {QUANTIZED}",
        f"%y = torch.aten.dequantize.self %q : {QUANTIZED} -> {F2}",
    ),
    "an op of Microsoft's": one_op("onnx.FusedMatMul", [f"{V}<[2,2],f32>"] * 2, f"{V}<[2,2],f32>"),
    "casts": function(
        "%x: tensor<2xf32>",
        "tensor<2xf32>",
        f"%v = torch_c.from_builtin_tensor %x : tensor<2xf32> -> {F2}",
        f"%n = torch.aten.neg %v : {F2} -> {F2}",
        f"%y = torch_c.to_builtin_tensor %n : {F2} -> tensor<2xf32>",
    ),
}


def test_a_number_that_is_declared_with_another_type_has_no_reference():
    line = "%y = torch.aten.add %x, %x : !torch.float, !torch.float -> !torch.int"
    found = triage(function("%x: !torch.float", "!torch.int", line))
    assert not found.ok and not found.findings and "declared as int64" in str(found)


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_ir_gets_a_verdict(name):
    assert (found := triage(UNUSUAL[name])).ok, found


def test_an_op_without_value_info_does_not_lower():
    model = onnx_model("""g (float[2,2] x) => (float[2,2] z) {
        y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)
        z = Relu(y)
    }""")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    (finding,) = triage(model).findings
    assert (finding.op, finding.kind) == ("ai.onnx.ml.Scaler", "does not lower")


def test_new_takes_an_op_of_another_domain_from_its_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnxtxt").write_text("""
        <ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
        g (float[2,4] x, float[4] b) => (float[2,4] y) { y = com.microsoft.BiasGelu(x, b) }""")
    assert main(["new", "com.microsoft.BiasGelu", "--from", "m.onnxtxt", "-o", "a.ipynb"]) == 0
    cells = [
        c.source for c in notebooks.read(tmp_path / "a.ipynb").cells if c.source.startswith("#|")
    ]
    body = "return torch.nn.functional.gelu(x0 + x1)"
    exec("\n".join(cells).partition("raise NotImplementedError")[0] + body, {})
    assert triage(tmp_path / "m.onnxtxt").ok
    assert main(["new", "RoiAlign"]) and "onnx.RoiAlign" in capsys.readouterr().err
    assert main(["new", "com.microsoft.FastGelu"]) and "--from" in capsys.readouterr().err


def test_new_takes_an_op_of_a_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("""import torch
@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2
twice.register_fake(torch.empty_like)
""")
    assert main(["new", "mine.twice", "--load", "mine.py", "-o", "a.ipynb"]) == 0
    assert "torch.ops.mine.twice.default" in (tmp_path / "a.ipynb").read_text()
    assert triage(torch.ops.mine.twice, T([1.0])).findings[0].op == "mine.twice"


def test_an_op_that_lowers_only_with_its_maker_is_no_finding():
    text = """!t = !torch.vtensor<[2],f32>
    !q = !torch.vtensor<[2],!torch.qint8>
    func.func @f(%x: !torch.vtensor<[2],si8>) -> !t {
      %scale = torch.constant.float 0.5
      %zero = torch.constant.int 0
      %0 = torch.aten._make_per_tensor_quantized_tensor %x, %scale, %zero
        : !torch.vtensor<[2],si8>, !torch.float, !torch.int -> !q
      %1 = torch.aten.dequantize.self %0 : !q -> !t
      return %1 : !t
    }"""
    assert wb.emit(text).compile()(torch.tensor([3, -4]).char()).tolist() == [1.5, -2]
    assert not wb.triage(text, jobs=0).findings
