"""Opsets, domains, attributes, function bodies and references mean what they say."""

import pytest
import torch
from helpers import T, assert_same, compiled, onnx_model

import workbench as wb
from workbench.errors import NoLowering
from workbench.ops.onnx.common import case

X = T([[1.0, -2], [3, 4]])


def in_domain(domain, node, result="y"):
    header = f'<ir_version: 9, opset_import: ["" : 17, "{domain}" : 1]>'
    return f"{header} g (float[2, 2] x) => ({result}) {{ t = {domain}.{node} y = Abs(t) }}"


def test_an_op_of_another_domain_is_not_the_standard_one():
    with pytest.raises(wb.WorkbenchError, match=r"my\.domain\.Neg"):
        wb.emit(in_domain("my.domain", "Neg(x)"))
    with pytest.raises(NoLowering, match=r"com\.microsoft\.Gelu .*no lowering"):
        wb.emit(in_domain("com.microsoft", "Gelu(x)"))


def test_it_can_have_a_decomposition_and_onnx_runtime_judges_that():
    model = in_domain("com.microsoft", "Gelu(x)")
    wb.decomposition("com.microsoft.Gelu")(lambda x: torch.nn.functional.gelu(x))
    assert wb.check(model, X / 4, targets=["linalg"]).ok
    wb.decomposition("com.microsoft.Gelu")(lambda x: x.relu())
    assert wb.check("com.microsoft.Gelu", model, X / 4, targets=["linalg"]).failures


def test_upstream_keeps_those_of_microsofts_ops_that_it_means():
    assert_same(compiled(in_domain("com.microsoft", "FusedMatMul(x, x)"))(X), (X @ X).abs())


def test_a_function_can_ask_for_the_opset():
    wb.decomposition("onnx.Neg")(lambda x, *, opset: x + opset)
    results = [compiled(case("y = Neg(x)", opset, x=X)[0])(X) for opset in (20, 17, 13)]
    assert_same(results, [X + 20, X + 17, X + 17])  # an older model is converted


def test_a_function_for_some_opsets_gets_the_node_as_it_was_and_leaves_the_others():
    @wb.decomposition("onnx.ReduceSum", opsets=range(1, 13))
    def old_sum(x, *, axes):
        return x.sum(axes, keepdim=True) + 100

    old, new = (
        case("y = ReduceSum<axes = [1]>(x)", 11, x=X),
        case("y = ReduceSum(x, a)", x=X, a=T([1])),
    )
    sums = X.sum(1, keepdim=True)
    assert_same([compiled(model)(*inputs) for model, *inputs in (old, new)], [sums + 100, sums])
    with pytest.raises(wb.WorkbenchError, match="opsets must be a range"):
        wb.decomposition("onnx.Neg", opsets=11)


def test_a_tensor_attribute_keeps_its_dtype():
    @wb.decomposition("onnx.ConstantOfShape")
    def filled(shape, *, value):
        return torch.full(shape.tolist(), value.item() + 1, dtype=value.dtype)

    model, _ = case("y = ConstantOfShape<value = int8[1] {-7}>(n)", x=X, n=[2])
    assert_same(compiled(model)(X), T([-6, -6], dtype=torch.int8))


@pytest.mark.parametrize(("kind", "text"), [("int8", -3), ("uint16", 3), ("float16", 0x4200)])
def test_a_small_constant_of_any_type_can_be_read(kind, text):
    wb.decomposition("onnx.Pow")(lambda x, n: x + float(abs(n.tolist()[0])))
    model = f"""<ir_version: 9, opset_import: ["" : 17]>
    g (float[2, 2] x) => (y) <{kind}[1] n = {{{text}}}> {{ y = Pow(x, n) }}"""
    assert_same(compiled(model)(X), X + 3)


def test_onnxs_function_stands_in_and_the_program_says_so():
    model, x = case("y = HardSwish(x)", x=T([-4.0, 0, 3]).double())
    program = wb.emit(model)
    assert program.borrowed == ("onnx.HardSwish",)
    assert program.compile()(x).tolist() == pytest.approx([0, 0, 3])
    assert "fallback decompositions from ONNX" in repr(wb.check(model, x, targets=["linalg"]))
    assert wb.emit(case("y = Relu(x)", x=X)[0]).borrowed == ()
    assert wb.emit(model, decompose=False).borrowed == ()


def test_the_report_names_onnxs_reference_where_onnx_runtime_has_no_kernel():
    model, x = case("y = Acos(x)", x=X.double() / 4)
    report = wb.check(model, x, targets=["linalg"])
    assert report.ok and "the reference is onnx.reference" in repr(report)
    assert "onnx.reference" not in repr(wb.check(*case("y = Acos(x)", x=X / 4), targets=["linalg"]))


def test_an_op_is_checked_also_where_the_shipped_function_leaves_it_to_upstream():
    assert wb.check("onnx.Div", *case("y = Div(a, b)", a=X, b=X.T), targets=["linalg"]).ok


def test_a_check_takes_wide_unsigned_inputs_to_its_forks():
    model, _ = case("y = Abs(x)", x=T([1, 2], dtype=torch.uint32))
    assert wb.check(model, targets=["linalg"], cases=2, jobs=1).ok


def test_a_local_function_keeps_the_default_of_its_attribute():
    function = """<domain: "my", opset_import: ["" : 17]>
    F <alpha: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }"""
    assert_same(compiled(in_domain("my", "F(x)") + function)(X), T([[1.0, 1], [3, 4]]))


@pytest.mark.parametrize("target", ["linalg", "tosa", "stablehlo"])
def test_a_slice_that_goes_back_from_past_the_end(target):
    x = torch.arange(10.0).reshape(2, 5)
    bounds = {"starts": [9, -9], "ends": [-9, -9], "axes": [-1, 0], "steps": [-2, -1]}
    model, _ = case("y = Slice(x, starts, ends, axes, steps)", x=x, **bounds)
    assert_same(compiled(model, target=target)(x), T([[4.0, 2, 0]]))


@pytest.mark.parametrize(
    ("node", "x", "expected"),
    [
        ("ReduceL2(x)", T([300.0, 400]).half(), T([500.0]).half()),
        ("ReduceMean(x)", T([6e4, 6e4]).half(), T([6e4]).half()),
        ("Selu(x)", T([-(2.0**-14)]).half(), T([-1.7581 * 2**-14]).half()),
        ("GlobalLpPool(x)", T([[[300.0, 400]]]).half(), T([[[500.0]]]).half()),
        ("GlobalAveragePool(x)", T([[[6e4, 6e4]]]).half(), T([[[6e4]]]).half()),
        ("Softmax(x)", torch.ones(4096).half(), torch.full([4096], 2.0**-12).half()),
        ("Sign(x)", T([torch.nan, -2]), T([torch.nan, -1])),
        ("LpNormalization<p = 3>(x)", torch.ones(8), torch.full([8], 0.5)),
    ],
)
def test_a_value_at_the_edge_of_an_op(node, x, expected):
    model, _ = case(f"y = {node}", x=x)
    torch.testing.assert_close(compiled(model)(x), expected, rtol=1e-3, atol=0, equal_nan=True)


def test_a_function_that_onnx_lacks_for_these_types_is_named():
    wb.decomposition("onnx.Gemm")(lambda *operands: wb.FUNCTION_BODY)
    graph = "g (int64[2,2,2] a, int64[2,2] b) => (int64[2,2,2] y) { y = Gemm(a, b) }"
    with pytest.raises(wb.WorkbenchError, match="no function for it on these types"):
        wb.emit(onnx_model(graph, opset=29))
