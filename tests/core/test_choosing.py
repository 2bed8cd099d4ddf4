"""The order of an op's candidates: the user's, a shipped one, upstream's pattern, a fallback."""

import json
import re
import runpy

import pytest
import torch
from helpers import ROOT, T, assert_matches_eager, assert_same, aten, compiled, onnx_model

import workbench as wb
from workbench.cli import main
from workbench.core import audited
from workbench.support.common import primitives

INPUTS = T([1.0, 2]), T([[1.0, 2, 3], [4, 5, 6]]), T([1.0, 0, -1])
PASTED = """func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %0 = torch.operator "torch.aten.sinc"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}"""


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_program_says_what_it_borrowed(dynamic):
    program = wb.emit(torch.addmv, *INPUTS, dynamic=dynamic)
    assert program.borrowed == ("aten.addmv",)
    assert_same(program.compile()(*INPUTS), T([-1.0, 0]))
    assert wb.emit(torch.mv, *INPUTS[1:]).borrowed == ()


def test_so_does_the_report():
    report = wb.check(torch.addmv, *INPUTS, targets=["linalg"]).assert_ok()
    assert "fallback decompositions from PyTorch: aten.addmv" in repr(report)
    assert json.loads(report.to_json())["borrowed"] == ["aten.addmv"]


def test_pasted_ir_borrows_too():
    torch.testing.assert_close(compiled(PASTED)(T([0, 0.5])), T([1, 0.63661977]))


def test_a_borrowed_decomposition_may_copy_to_other_strides():
    x = torch.arange(12.0).reshape(3, 4)
    assert_matches_eager(lambda x, y: x.mT.lerp(y, 0.5).mT.view(-1), x, torch.ones(4, 3))


def test_upstream_alone_borrows_nothing():
    with pytest.raises(wb.WorkbenchError, match=r"aten\.addmv .* no lowering"):
        wb.emit(torch.addmv, *INPUTS, decompose=False)


def test_a_decomposition_of_ones_own_comes_first():
    wb.decomposition(aten.addmv.default)(lambda x, *_, **__: -x)
    program = wb.emit(torch.addmv, *INPUTS)
    assert program.borrowed == ()
    assert_same(program.compile()(*INPUTS), T([-1.0, -2]))


def test_an_op_that_borrowing_does_not_help_is_refused_by_its_own_name():
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.emit(lambda *inputs: torch.special.bessel_j0(torch.addmv(*inputs)), *INPUTS)
    assert [f.message.split()[0] for f in caught.value.findings] == ["aten.special_bessel_j0"]


def only_vectors(result):
    return lambda x, *_, **__: torch.full_like(x, result) if x.dim() == 1 else NotImplemented


@pytest.mark.parametrize(
    ("op", "function"),
    [
        (aten.roll.default, lambda x: x.roll(4, 0)),  # to a shipped function
        (aten.abs.default, torch.abs),  # to a primitive
        (aten.silu.default, torch.nn.functional.silu),  # to upstream's pattern
        (aten.sinc.default, torch.sinc),  # to PyTorch's decomposition
    ],
)
def test_a_function_that_declines_passes_on_that_node_alone(op, function):
    wb.decomposition(op)(only_vectors(7))
    x, y = T([1.0, -2, 3]), T([[1.0], [-2], [3]])
    run = compiled(lambda x, y: (function(x), function(y)), x, y)
    torch.testing.assert_close(run(x, y), (torch.full_like(x, 7), function(y)))


def test_it_may_decline_inside_another_decomposition():
    wb.decomposition(aten.silu.default)(only_vectors(7))
    wb.decomposition(aten.sin.default)(lambda x: torch.nn.functional.silu(x[None])[0])
    x = T([1.0, -2])
    torch.testing.assert_close(compiled(torch.sin, x)(x), torch.nn.functional.silu(x))


def test_an_onnx_function_declines_in_the_same_way():
    wb.decomposition("onnx.Selu")(only_vectors(7))
    model = onnx_model(
        "g (float[1] x, float[1,1] y) => (float[1] a, float[1,1] b) { a = Selu(x) b = Selu(y) }"
    )
    got = compiled(model)(T([-1.0]), T([[-1.0]]))
    torch.testing.assert_close(got, (T([7.0]), torch.selu(T([[-1.0]]))))


def test_a_case_that_a_function_declines_does_not_count_for_it():
    function = wb.decomposition(aten.roll.default)(only_vectors(7))
    report = wb.check(function, torch.ones(2, 2), [1], [0], targets=["linalg"])
    assert not report.ok and not report.passed


def test_only_applies_to_an_op_that_torch_would_split_first():
    wb.decomposition(aten.square.default, only=lambda x: x.dim() == 1)(lambda x: x + 100)
    run = compiled(lambda x: (x.square(), x[None].square()), T([3.0]))
    assert_same(run(T([3.0])), (T([103.0]), T([[9.0]])))


def test_an_op_that_the_audit_found_wrong_is_an_error(monkeypatch):
    monkeypatch.setattr(audited, "WRONG", {"aten.special_bessel_j0"})
    with pytest.raises(wb.WorkbenchError, match=r"(?s)gives wrong values.*special_bessel_j0"):
        wb.emit(torch.special.bessel_j0, T([1.0]))


def test_a_pattern_that_the_audit_has_not_passed_is_not_used():
    t = "!torch.vtensor<[1],f32>"
    text = (
        f"func.func @f(%x: {t}) -> {t} {{ %0 = torch.aten.selu %x : {t} -> {t} return %0 : {t} }}"
    )
    x = T([-6.1035e-5])
    assert "aten.selu" in wb.emit(text).borrowed
    torch.testing.assert_close(compiled(text)(x), torch.selu(x), rtol=1e-6, atol=0)
    assert abs(compiled(text, decompose=False)(x) / torch.selu(x) - 1) > 1e-5


def test_only_primitives_reach_the_conversion_of_a_transformer():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu").eval()
    text = wb.emit(layer, torch.ones(3, 2, 8), target="torch").mlir
    ops = set(re.findall(r"= torch\.(aten\.[\w.]+) .*-> !torch.vtensor", text))
    assert "aten.bmm" in ops and ops <= primitives.ALL


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32])
def test_wide_unsigned_operands_change_nothing_for_other_nodes(dtype):
    x = T([1, 40000, 5]).to(dtype)
    assert_matches_eager(lambda x: (x.roll(4), x.long().roll(4), x.sort()[0], x.float()), x)


def test_a_case_that_a_variant_declines_counts_for_the_general_function_alone():
    @wb.decomposition(aten.neg.default, cases=[(T([1.0, -2]),)])
    def general(x):
        return x * -1

    @wb.decomposition(aten.neg.default, targets=["linalg"])
    def never(x):
        return NotImplemented

    options = {"targets": ["linalg"], "budget": 0, "jobs": 0, "dynamic": False}
    assert wb.check(aten.neg.default, **options).ok
    assert not wb.check(never, **options).ok


def audit_script():
    return runpy.run_path(str(ROOT / "scripts/audit_patterns.py"))


def test_the_list_of_audited_ops_is_of_these_versions():
    script = audit_script()
    assert script["versions"]() == audited.VERSIONS, "run: make audited"
    assert all(map(script["may_reach_upstream"], audited.PASSED | audited.WRONG))


@pytest.mark.slow
@pytest.mark.parametrize("shard", [f"{n}/4" for n in range(1, 5)])
def test_the_list_of_audited_ops_is_current(shard):
    found = audit_script()["verdicts"]([], shard, jobs=1)
    listed = dict.fromkeys(audited.PASSED, "passed") | dict.fromkeys(audited.WRONG, "wrong")
    assert found == {name: listed.get(name, "") for name in found}, "run: make audited"


def test_the_listing_names_who_lowers_each_op_and_where(capsys):
    wb.decomposition(aten.rot90.default, targets=["tosa"])(only_vectors(7))
    assert main(["ops", "aten.ro*", "--json"]) == 0
    rows = {row["op"]: row for row in json.loads(capsys.readouterr().out)}
    assert rows["aten.round"]["targets"]["linalg"] == ["primitive"]
    assert rows["aten.rot90"]["targets"]["tosa"] == ["yours"]
    assert rows["aten.roll"]["targets"]["linalg"] == ["workbench"]
    path, cell, line = re.fullmatch(
        r"(.*), cell (\d+), line (\d+)", *rows["aten.roll"]["sources"]
    ).groups()
    source = json.loads((ROOT / path).read_text())["cells"][int(cell) - 1]["source"]
    assert source[int(line) - 1].startswith("def roll(")
    assert main(["ops", "no_such_op"]) == 1
