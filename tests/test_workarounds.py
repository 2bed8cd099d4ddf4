"""Each repair makes its case right, and is still needed: without it, the case goes wrong.

When the second test of a case fails, upstream has been fixed. Delete the repair.
"""

import math

import pytest
import torch
from helpers import (
    NONZERO_MLIR,
    T,
    assert_matches_eager,
    assert_same,
    compiled,
    each_runner,
    each_target,
)
from torch_mlir import fx

import workbench as wb
from workbench.runtime import iree_runner, worker

I32 = T([-(2**31) + 1, 2**31 - 1, 2**30 + 1, -7], dtype=torch.int32)
I64 = T([-(2**63) + 1, 2**63 - 2, 2**62 + 1, -7])
U8 = T([200, 1, 255], dtype=torch.uint8)
DYNAMIC, IREE = {"dynamic": True}, {"runner": "iree"}


def gather(x):
    return torch.embedding(x[:, None], T([1, 0]))


CASES = {
    "empty_result": ("linalg", lambda x: x.view(0, 5).T.reshape(5, 2, 0), torch.ones(0), {}),
    "empty_result_in_tosa": ("tosa", lambda x: x[:0] + 1, I32, {}),
    "empty_result_in_stablehlo": ("stablehlo", lambda x: x.new_zeros(2, 0), U8, {}),
    "bitcast_in_linalg": ("linalg", lambda x: x.view(torch.float32), I32, DYNAMIC),
    "reshape_in_linalg": (
        "linalg",
        lambda x: x.reshape(1, math.prod(x.shape), 1),
        torch.ones(3, 4, 5, 2),
        DYNAMIC,
    ),
    "negate_integer, linalg": ("linalg", torch.neg, I32, {}),
    "negate_integer, tosa": ("tosa", torch.neg, I64, {}),
    "floor_divide_integer, linalg": ("linalg", lambda x: (x // 3, x % -7), I64, {}),
    "floor_divide_integer, tosa": ("tosa", lambda x: (x // 3, x % -7), I32, {}),
    "floor_divide_integer, stablehlo": ("stablehlo", lambda x: (x // 3, x % -7), I32, {}),
    "zero_by_bits, linalg": ("linalg", lambda x: x != 0, T([1e-40, -0.0]), IREE),
    "zero_by_bits, stablehlo": ("stablehlo", lambda x: x != 0, T([1e-40, -0.0]), IREE),
    "widen_uint8, linalg": ("linalg", lambda x: (x.sum(), x > 100, x + x), U8, {}),
    "widen_uint8, tosa": ("tosa", lambda x: (x.int(), x.float().byte()), U8, {}),
    "uint8_constant_in_tosa": ("tosa", lambda x: torch.cat([x, U8]), U8, {}),
    "compare_narrow, linalg": ("linalg", lambda x: x == 0.1, T([0.1, 0.2]).half(), {}),
    "compare_narrow, tosa": ("tosa", lambda x: x == 200, T([-56, 3], dtype=torch.int8), {}),
    "compare_without_64_bits": ("tosa", lambda x: x > 0.1, T([0.1, 0.2]), {}),
    "add_int64_in_tosa": ("tosa", lambda x: (x + 1, 5 - x, x.sub(x[:1], alpha=3)), I64, {}),
    "cast_by_detour": ("tosa", lambda x: x.long(), T([-3, 4], dtype=torch.int8), {}),
    "gather_int64": ("tosa", gather, I64, {}),
    "local_result": ("linalg", lambda x: wb.branch(x[0] > 0, lambda: I32, lambda: x), I32, {}),
    "a carried size": (
        "linalg",
        lambda x: wb.loop(lambda i, v: (True, [torch.cat([v, v])], []), [x], count=2),
        I32,
        {},
    ),
    "narrowing float64": ("tosa", lambda x: x.var(), T([1.0, 3.0]), {}),
}
each_case = pytest.mark.parametrize(
    ("target", "function", "x", "options"), CASES.values(), ids=CASES
)
pytestmark = pytest.mark.filterwarnings("ignore::workbench.errors.SubnormalWarning")


@each_case
def test_right_with_the_repair(target, function, x, options):
    assert_matches_eager(function, x, target=target, **options)


@each_case
def test_wrong_without_it(target, function, x, options):
    with pytest.raises((wb.WorkbenchError, AssertionError)):
        assert_matches_eager(function, x, target=target, decompose=False, **options)


@pytest.mark.parametrize(
    "function", [lambda x: x < 3, lambda x: x + torch.arange(4, dtype=torch.int32)]
)
def test_int32_needs_no_tosa_extension(function):
    ours, upstream = (wb.emit(function, I32, target="tosa", decompose=d) for d in (True, False))
    assert (ours.tosa.extensions, upstream.tosa.extensions) == ((), ("int64",))


def test_a_static_result_declared_dynamic_on_tosa():
    static, loose = "!torch.vtensor<[4],si32>", "!torch.vtensor<[?],si32>"
    text = f"""func.func @f(%x: {static}) -> {loose} {{
      %0 = torch.tensor_static_info_cast %x : {static} to {loose}
      return %0 : {loose}
    }}"""
    assert_same(compiled(text, target="tosa")(I32), I32)
    with pytest.raises(wb.WorkbenchError):
        wb.emit(text, target="tosa", decompose=False)


@each_target
@each_runner
def test_an_empty_uint8_result(target, runner):
    assert_matches_eager(lambda x, i: x[i], U8, I64[:0], target=target, runner=runner)


def test_a_view_of_nothing_with_dynamic_sizes():
    assert_matches_eager(
        lambda x: torch.kthvalue(x, 1, 0, True), U8.new_ones(3, 0, 2), dynamic=True
    )
    with pytest.raises(wb.WorkbenchError, match="ambiguous"):
        compiled(lambda x: x.repeat(0, 2), U8[None].repeat(2, 1), dynamic=True)(U8[None])


@each_target
def test_a_number_takes_the_dtype_of_the_tensor_it_is_compared_with(target):
    def function(u, h):
        return u == -56, u > -1, u < 300, h == 0.1, h.bfloat16() >= 0.1

    assert_matches_eager(function, U8, T([0.1, 3]).half(), target=target)


def test_symbolic_shape_hints():
    hints = """
      %s = torch.symbolic_int "s0" {min_val = 2, max_val = 100} : !torch.int
      torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],i1>
      %0 ="""
    text = NONZERO_MLIR.replace("%0 =", hints)
    assert_same(compiled(text)(T([False, True])), T([[1]]))
    with pytest.raises(wb.WorkbenchError, match="symbolic"):
        wb.emit(text, decompose=False)


def test_iree_gather_from_a_strided_slice():
    x, rows = torch.randn(50, 4), torch.randint(0, 50, (100,))
    program = wb.emit(lambda x, rows: x[:, 1][rows], x, rows, dynamic=True)
    assert_same(program.compile("iree")(x, rows), x[:, 1][rows])
    unrepaired = worker.call(
        iree_runner.source, program._modules[0].stages["linalg"], "linalg", step="test"
    )
    assert iree_runner._compile(unrepaired, "linalg").returncode != 0


def stock_import(function, x, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return fx.export_and_import(module, x, **options).operation


def test_the_importer_still_needs_our_help():
    def asserting(x):
        torch._assert_async(x.sum() > 0, "positive")
        return x + 1

    assert "assert" not in str(stock_import(asserting, I32))
    for function, x, options in [
        (lambda x: torch.kthvalue(x, 1), T(1.0), {}),
        (lambda x: x // x.shape[0], I32, {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)}),
    ]:
        with pytest.raises(Exception, match=r"Verification failed"):
            stock_import(function, x, **options).verify()
