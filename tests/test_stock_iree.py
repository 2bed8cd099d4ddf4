"""Emitted text in `torch-mlir-opt`, `iree-compile` and `iree-run-module`, as a user runs them."""

import math
import re
import shlex
import subprocess

import numpy as np
import onnxruntime
import pytest
import random_programs
import stock
import torch
import torch.nn.functional as F
from helpers import NONZERO_MLIR, T, assert_same, tool_path
from random_models import Generator

import workbench as wb
from workbench.cli import main
from workbench.core import registry
from workbench.errors import RegionWarning
from workbench.support import schemas, tensors

X = torch.arange(12.0).reshape(4, 3).flip(1)
EDGES = T([0, -0.0, 1, -2, math.inf, -math.inf])


def sampled(values, quick):
    return [v if v in quick else pytest.param(v, marks=pytest.mark.slow) for v in values]


def counted(x):
    return wb.loop(lambda _, a, b: (True, [b, a + b], [a]), [x[0], x[1]], count=5)


def scan_output(x):
    return wb.loop(lambda i, v: (v.sum() < 900, [v + v], [v, i]), [x])


def nested(x):
    def inner(i, v):
        return True, wb.loop(lambda j, u: (True, [u + i * j], []), [v], count=2)[0], []

    return wb.loop(inner, [x], count=3)[0]


def shifted(cache):
    return cache.slice_scatter(cache[:, :-1], 1, 1)


def shifted_flat(x):
    y = x.repeat(40, 13) + torch.arange(39)
    y.view(-1)[1:] = y.view(-1)[:-1] * 2
    return y


def filled_diagonal(x):
    y = x.clone()
    y.diagonal().fill_(200)
    return x.maximum(x), y


def angles(_):
    return [*(torch.atan2(EDGES[:, None] + 0 * _[0, 2], EDGES) * 100).round()]


PROGRAMS = {
    "nonzero": (torch.nonzero, {"dynamic": True}),
    "topk": (lambda x: tuple(x.topk(2)), {"dynamic": True}),
    "tosa": (lambda x: x.view(3, 4).amax(0), {"target": "tosa"}),
    "a pool in tosa": (
        lambda x: F.avg_pool2d(x[None, 1:].repeat(1, 2, 2)[:, :4, :4] * 36, 3, 2, 1, True).round(),
        {"target": "tosa"},
    ),
    "a scan output": (scan_output, {"dynamic": True}),
    "a counted loop": (counted, {}),
    "a counted loop in stablehlo": (counted, {"target": "stablehlo"}),
    "nested loops": (nested, {}),
    "an argument that is also a result": (filled_diagonal, {"dynamic": True}),
    "a shift": (shifted, {}),
    "a shift in the torch dialect": (shifted, {"target": "torch"}),
    "a computed shift": (shifted_flat, {}),
    "a computed shift in the torch dialect": (shifted_flat, {"target": "torch"}),
    "a sort in the torch dialect": (
        lambda x: tuple(x.sort()),
        {"target": "torch", "dynamic": True},
    ),
    "a dynamic branch in the torch dialect": (
        lambda x: wb.branch(x.sum() > 0, lambda: x.flip(0), lambda: -x),
        {"target": "torch", "dynamic": True},
    ),
    "a quotient in the torch dialect": (lambda x: x // 0.1, {"target": "torch"}),
    "atan2": (angles, {}),
    "atan2 in stablehlo": (angles, {"target": "stablehlo"}),
}


@pytest.mark.filterwarnings("error::workbench.errors.RegionWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_correct_with_only_the_flags_of_the_device(name):
    function, options = PROGRAMS[name]
    run = stock.Compiled(wb.emit(function, X, **options))
    assert_same(tensors.leaves(run(X)), tensors.leaves(function(X)))


def test_long_sums_keep_their_digits_where_float64_is_demoted():
    x = torch.randn(2003, 2001, generator=torch.manual_seed(0)) + 100
    run = stock.Compiled(wb.emit(torch.var_mean, x, dynamic=True))
    torch.testing.assert_close(run(x), torch.var_mean(x), rtol=1e-5, atol=0)


def test_a_long_cumsum_keeps_its_digits_where_float64_is_demoted():
    x = torch.full((4_000_001,), 0.1)
    run = stock.Compiled(wb.emit(lambda x: x.cumsum(0), x, dynamic=True))
    for part in (x, x[:256], x[:1], x[:0]):
        torch.testing.assert_close(run(part), part.cumsum(0), rtol=1e-5, atol=0)


def test_an_op_that_needs_float64_stops_without_it():
    a, x = T([300.0, 2]), T([310.0, 1])
    program = wb.emit(torch.igamma, a, x)
    with pytest.raises(wb.WorkbenchError, match="needs float64: pass --iree-input-demote"):
        stock.Compiled(program)(a, x)
    torch.testing.assert_close(stock.Compiled(program, *program.iree_flags)(a, x), a.igamma(x))


def constants_of_one_element(x, _):
    mask = x.logical_and(x)
    place = (products := mask.cumprod(-2)).argmin()
    ones = (products >= place).bitwise_or(-1)
    return mask, place, ones, x << 3, ones.signbit()


def selected_quotients(x, y):
    quotients = x // y
    return quotients.nonzero(), quotients.argmin(), quotients[y != 0].max(0)[1]


def result_and_its_clone(x, y):
    size = (fraction := y.frac()).abs()
    norm, negated = x.norm(2, 2), size.clone()
    negated.view(-1)[7:].neg_()
    windows, square = size.unfold(-1, 2, 1), negated.square()
    return fraction, size, norm, windows, square, square.cummax(-1)[1]


def constant_mask(x, y):
    chosen = torch.where(y > 0, y, y)
    return (mask := chosen.isclose(chosen)), x[mask != 0]


INTEGERS = torch.arange(20).view(5, 4) * 7 % 17 - 8
HALVES = (torch.arange(48).view(3, 4, 4) * 5 % 17 - 8) / 2


@pytest.mark.parametrize(
    ("function", "x", "y", "dynamic"),
    [
        (constants_of_one_element, T([[249]]).byte(), X, False),
        (selected_quotients, INTEGERS, (INTEGERS | 1).byte(), True),
        (result_and_its_clone, HALVES.half(), HALVES, False),
        (constant_mask, INTEGERS.view(4, 5)[:2].int(), INTEGERS.view(4, 5)[2:].char(), False),
    ],
)
def test_what_iree_fuses_or_folds_keeps_its_values(function, x, y, dynamic):
    run = stock.Compiled(wb.emit(function, x, y, dynamic=dynamic))
    assert_same(run(x, y), function(x, y))


def every_other_negated(x):
    wide = x.long().flip(1)
    wide.view(-1)[::2].neg_()
    return wide


def filled_and_as_it_was(x):
    return x.index_fill(0, T([0, -1]), 0), x.min(0, True).values


@pytest.mark.parametrize(
    ("function", "x", "dynamic"),
    [
        (every_other_negated, torch.arange(9, dtype=torch.int32).view(3, 1, 3), False),
        (lambda x: (x.float()[:, ::2] * 2, x.float()[:, 1::2] * 3), torch.eye(5).half(), True),
        (lambda x: x.T[:1].flatten()[T([3, 1, 2])], torch.arange(20.0).view(4, 5), True),
        *[(filled_and_as_it_was, T(one), False) for one in (4.0, 4, True)],
    ],
)
def test_slices_keep_their_steps_and_one_element_is_copied(function, x, dynamic):
    got = stock.Compiled(wb.emit(function, x, dynamic=dynamic))(x)
    torch.testing.assert_close(got, function(x), rtol=0, atol=0)


def sampled_and_whole(x):
    return (y := x + 1), (z := y.abs()), F.max_pool2d(z, 1, (1, 3)).neg()


@pytest.mark.parametrize("target", ["torch", "linalg", "tosa", "stablehlo"])
def test_a_pool_of_one_leaves_its_input_whole(target):
    x = torch.arange(252.0).view(2, 3, 6, 7) * 7 % 19 - 5
    run = stock.Compiled(wb.emit(sampled_and_whole, x, target=target))
    assert_same(run(x), sampled_and_whole(x))


def test_large_angles():
    def function(x):
        return x.sin(), x.cos(), x.tan()

    x = torch.cat([EDGES, torch.logspace(-30, 38, 999), torch.arange(-99, 99) * math.pi / 2])
    got = stock.Compiled(wb.emit(function, x))(x)
    torch.testing.assert_close(got, function(x), rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("function", [scan_output, nested])
def test_the_text_of_a_loop_comes_back_as_a_source(function):
    text = wb.emit(function, X, dynamic=True).mlir
    assert "ml_program.global" in text
    assert_same(tensors.leaves(wb.emit(text).compile()(X)), tensors.leaves(function(X)))


def test_a_plain_loop_stays_structured():
    assert "scf.for" in wb.emit(counted, X).mlir


def test_a_loop_without_a_portable_form_is_named():
    with pytest.warns(RegionWarning, match="a loop inside a loop"):
        assert wb.emit(nested, X, target="tosa").mlir


def two_carried(x):
    return wb.loop(lambda _, u, v: (True, [v.flip(0), u.roll(1) + v], []), [x + 1] * 2, count=3)[0]


def two_branched(x):
    y, z = x + 1, x * 2
    return wb.branch(x.sum() > 0, lambda: [z.flip(1) - y, y + x], lambda: [y.flip(0), x])


@pytest.mark.filterwarnings("ignore::workbench.errors.RegionWarning")
@pytest.mark.parametrize("function", [two_carried, two_branched])
def test_dynamic_regions_of_the_torch_dialect_are_refused_by_iree_alone(function):
    program, expected = wb.emit(function, X, target="torch", dynamic=True), function(X)
    with pytest.warns(RegionWarning, match="branch of dynamic size"):
        text = program.mlir
    with pytest.raises(wb.WorkbenchError, match=r"(?s)iree-compile.*emit it for linalg"):
        stock.Compiled(program)
    assert_same(stock.Compiled(wb.emit(text))(X), expected)
    plain = stock.Compiled(wb.emit(function, X, target="torch", dynamic=True, repairs=False))
    assert not all(map(torch.equal, plain(X), expected)), "IREE no longer needs the refusal"


def test_float64_names_its_flag():
    program = wb.emit(lambda x: x + 1e-12, X.double())
    assert program.mlir.startswith("// iree-compile needs: --iree-input-demote-f64-to-f32=false")
    assert_same(stock.Compiled(program)(X.double()), X.double() + 1e-12)


def test_a_function_of_float64_names_the_flags_that_link_it():
    run = stock.Compiled(wb.emit(torch.tanh, x := X.double() / 9))
    torch.testing.assert_close(run(x), x.tanh(), rtol=1e-14, atol=0)


def test_pasted_nonzero_where_int64_is_demoted():
    run = stock.Compiled(wb.emit(NONZERO_MLIR), "--iree-input-demote-i64-to-i32")
    run.signature = run.signature._replace(
        results=[run.signature.results[0]._replace(dtype="int32")]
    )
    x = torch.arange(300) % 7 == 2
    assert_same(run(x.to(getattr(torch, run.signature.inputs[0].dtype))), x.nonzero().T.int())


@pytest.mark.parametrize("seed", sampled(range(2000, 2040), quick=[2000, 2001]))
def test_a_random_loop_model(seed):
    model = (generator := Generator(seed)).model()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    run = stock.Compiled(wb.emit(model))
    for inputs in (generator.inputs() for _ in range(2)):
        feeds = {v.name: np.asarray(x) for v, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_same(run(*inputs), [*map(tensors.to_torch, session.run(None, feeds))])


@pytest.mark.parametrize("seed", sampled(range(3000, 3300), quick=range(3002, 3006)))
def test_a_generated_program(seed):
    verdict, words = random_programs.verdict(seed, "stock", dynamic=seed % 2 == 1)
    if (
        verdict == "unsupported"
        and random_programs.verdict(seed, "jit", seed % 2 == 1)[0] == verdict
    ):
        pytest.skip("it is unsupported on the jit too")
    assert verdict == "correct", words


NAMES = sorted(schemas.op_name(e.op) for e in registry.entries() if e.cases is not None)
WITH_A_REFERENCE = [n for n in NAMES if not re.fullmatch(r"workbench\..*|.*hacked_twin", n)]
QUICK = ["aten.cummax", "aten.linalg_matrix_exp", "onnx.Pack"]
# Without `program.iree_flags` these end in an error, which the text or the compiler raises.
NEEDS_FLOAT64 = ["aten.hash_tensor", "aten.igamma", "aten.igammac", "onnx.MelWeightMatrix"]


@pytest.mark.parametrize("name", sampled(WITH_A_REFERENCE, quick=QUICK))
def test_a_shipped_ops_own_cases(name, monkeypatch):
    assert stock.failures_of(name, monkeypatch.setattr, 2, name in NEEDS_FLOAT64) == []


def test_compile_writes_a_module_and_the_command_that_runs_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shift.mlir").write_text(wb.emit(shifted, X).stages["imported"])
    assert (
        main(["compile", "shift.mlir", "-o", "a b.vmfb", "--iree-llvmcpu-target-cpu=generic"]) == 0
    )
    np.save("input0.npy", X.numpy())
    tool, *words = shlex.split(capsys.readouterr().out)
    subprocess.run([tool_path(tool), *words, "--output=@result.npy"], check=True)
    assert_same(T(np.load("result.npy")), shifted(X))
    assert main(["compile", "shift.mlir", "-o", "b.vmfb", "--iree-no-such-flag"]) == 1
    assert "--iree-no-such-flag" in capsys.readouterr().err and not (tmp_path / "b.vmfb").exists()
    assert main(["compile", "shift.mlir", "-o", "b.vmfb", "--iree-hal-target-backends=vmvx"]) == 0
