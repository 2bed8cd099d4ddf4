"""PyTorch's own decompositions, for the ops that upstream does not lower."""

import json

import pytest
import torch
from helpers import T, assert_same, aten, compiled

import workbench as wb

INPUTS = T([1.0, 2]), T([[1.0, 2, 3], [4, 5, 6]]), T([1.0, 0, -1])
PASTED = """func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %two = torch.constant.float 2.0
  %0 = torch.aten.fmod.Scalar %x, %two
    : !torch.vtensor<[2],f32>, !torch.float -> !torch.vtensor<[2],f32>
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
    assert "borrowed from PyTorch: aten.addmv" in repr(report)
    assert json.loads(report.to_json())["borrowed"] == ["aten.addmv"]


def test_pasted_ir_borrows_too():
    assert_same(compiled(PASTED)(T([5.0, -3])), T([1.0, -1]))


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
