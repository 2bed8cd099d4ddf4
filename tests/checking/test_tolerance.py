"""A fault is told from rounding."""

import io
import re
import subprocess
import sys
import warnings
import zipfile

import onnx
import pytest
import torch
from helpers import T, aten, onnx_model

import workbench as wb
from workbench.checking.oracle import under_test
from workbench.checking.oracle.oracle import Oracle

LINALG = {"targets": ["linalg"], "dynamic": False}
SMALL = T([1e-6, 1e-7])


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


def difference(reference, other, *inputs):
    oracle = Oracle(under_test.find(reference, None, ["linalg"], None), [], None)
    return oracle.expect(inputs).difference([other(*inputs)])


def in_order(x):
    return T(x.numpy().cumsum(-1))[..., -1]


def log_softmax(x):
    return (x - x.max()) - (x - x.max()).logsumexp(0) + 2**-52


def test_a_small_result_is_held_to_its_own_size():
    report = wb.check(wb.decomposition(aten.expm1.default)(lambda x: x.exp() - 1), SMALL, **LINALG)
    assert [outcome.verdict for outcome in report.outcomes] == ["wrong"]
    detail = report.failures[0].detail
    assert re.search(
        r"at \[0\], got 9.536743e-07, expected 1.0000005e-06, .* tolerance is \S+e-12", detail
    )
    assert wb.check(aten.expm1.default, SMALL, atol=1e-7, **LINALG).ok
    assert wb.check(aten.expm1.default, SMALL, rtol=0.2, **LINALG).ok
    assert not wb.check(aten.expm1.default, SMALL, rtol=0.1, atol=0, **LINALG).ok


def test_the_jit_keeps_small_results():
    assert wb.check(lambda x: (x.expm1(), x.log1p(), x.tanh(), x.erf()), SMALL, **LINALG).ok


FAULTS = {
    "expm1 in float64": (torch.expm1, lambda x: x.exp() - 1, SMALL.double()),
    "log1p": (torch.log1p, lambda x: (1 + x).log(), SMALL),
    "float64 by way of float32": (torch.exp, lambda x: x.float().exp().double(), noise(9).double()),
    "a tie rounded away": (torch.round, lambda x: (x + 0.5).floor(), T([2.5])),
    "the other side of a step": (
        torch.floor,
        lambda x: x.ceil() - 1,
        T([2.0], dtype=torch.bfloat16),
    ),
    "the sign of a tie": (lambda x: (x[0] - x[1]).sign(), lambda x: x[0] / x[1], T([3.0, 3])),
    "tanh for erf": (torch.nn.GELU(), torch.nn.GELU("tanh"), noise(9)),
    "a variance by its moments": (
        torch.var,
        lambda x: (x @ x - x.sum() ** 2 / 9) / 8,
        noise(9) + 3e3,
    ),
    "an angle that is too large": (torch.sin, lambda x: (x % (2 * torch.pi)).sin(), T([1e20])),
    "a random reference": (torch.rand_like, torch.zeros_like, noise(9)),
    "a sum in float16": (torch.sum, in_order, torch.full([3000], 0.1, dtype=torch.float16)),
    "a difference that overflows": (torch.clone, torch.neg, T([1.7e308], dtype=torch.float64)),
    "infinity kept": (torch.nan_to_num, torch.clone, T([torch.inf])),
}
ROUNDINGS = {
    "sums that cancel": (lambda x: x.sum(1), in_order, 1e3 * noise(500, 300)),
    "a long sum": (torch.sum, in_order, noise(100_000).abs()),
    "a product of matrices": (lambda x: x @ x.T, lambda x: in_order(x[:, None] * x), noise(40, 99)),
    "the tail of gelu": (torch.nn.GELU(), lambda x: x * (-x / 2**0.5).erfc() / 2, 3 * noise(999)),
    "beside a root of sin": (torch.sin, lambda x: (torch.pi - x).sin(), T([3.14159])),
    "log_softmax": (lambda x: x.log_softmax(0), log_softmax, T([0, 0, 0, 32, -0.25]).double()),
    "a constant channel": (
        lambda x: torch.nn.functional.batch_norm(x, None, None, training=True),
        torch.zeros_like,
        torch.full([1, 1, 2], 36608.0),
    ),
    "huge integers": (
        lambda x: x.cumsum(0, dtype=torch.float32)[-1],
        lambda x: in_order(x.float()),
        T([2**32, 1, -(2**32)]),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_wrong(name):
    assert "where the tolerance is" in difference(*FAULTS[name])


@pytest.mark.parametrize("name", ROUNDINGS)
def test_rounding_is_not(name):
    reference, other, x = ROUNDINGS[name]
    assert not torch.equal(reference(x), other(x)) and not difference(reference, other, x)


def test_a_model_with_weights():
    layers = [torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU(), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers * 3, torch.nn.Linear(64, 999))
    assert wb.check(model, noise(8, 64), **LINALG).ok
    assert not wb.check(model, noise(8, 64), reference=lambda x: model(x) + 1e-4, **LINALG).ok


def test_digits_that_float64_loses_and_a_nan_that_only_float32_gives():
    x = T([0, 0, 0, 32.000000000000014, -0.25], dtype=torch.float64)
    in_order = lambda x: (x - 32) - (x - 32).exp().flip(0).cumsum(0)[-1].log()  # noqa: E731
    assert wb.check(in_order, x, reference=lambda x: x.log_softmax(0), **LINALG).ok
    by_erf = lambda x: x / 2 * (1 + torch.erf(x * 0.5**0.5))  # noqa: E731
    assert wb.check(by_erf, T([torch.inf, 0]), reference=torch.nn.functional.gelu, **LINALG).ok


def test_the_exact_result_for_integers():
    x, by_halves = T([89] * 32), lambda x: (x / 2).exp() / 2 * (x / 2).exp()  # torch may overflow
    assert wb.check(by_halves, x, reference=torch.cosh, **LINALG).ok
    assert torch.get_default_dtype() == torch.float32


def test_a_model_whose_inputs_cannot_be_moved():
    layers = torch.nn.Embedding(50, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 999)
    model, tokens, file = torch.nn.Sequential(*layers).eval(), torch.arange(9), io.BytesIO()
    assert wb.check(model, tokens, **LINALG).ok
    assert not wb.check(model, tokens, reference=lambda x: model(x) + 1e-4, **LINALG).ok
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (tokens,), file, dynamo=False, opset_version=17)
    assert wb.check(onnx.load_from_string(file.getvalue()), tokens, **LINALG).ok


def test_what_onnx_runtime_approximates_is_not_held_against_us():
    model = onnx_model("g (float[3] x) => (float[3] y) {s = Sigmoid(x) e = Erf(x) y = Mul(s, e)}")
    assert wb.check(model, T([-20, -9, 1e-3]), **LINALG).ok
    assert not wb.check(model, T([-20, -9, 1e-3]), rtol=1e-3, atol=0, **LINALG).ok


def test_an_ops_own_rule_gives_the_place_too():
    wrong = wb.decomposition(aten.index.Tensor)(lambda x, indices: x[:2] + 0)
    detail = wb.check(wrong, T([4, 5, 6]), [T([0, 2])], **LINALG).failures[0].detail
    assert "the bits differ" in detail and "at [1], got 5, expected 6" in detail


@pytest.mark.parametrize("bound", [-1, float("nan"), "1e-3"])
def test_a_bad_tolerance(bound):
    with pytest.raises(wb.WorkbenchError, match="atol must be"):
        wb.check(torch.neg, SMALL, atol=bound)


@pytest.mark.slow
def test_silero_vad(tmp_path):
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tmp_path, "silero-vad"]
    subprocess.run(pip, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        model = wheel.extract("silero_vad/data/silero_vad_16k_op15.onnx", tmp_path)
    for scale, state in [(1, 0), (0.1, 0), (30, 1), (0.01, 1)]:
        inputs = scale * noise(1, 576), state * noise(2, 1, 128), T(16000)
        wb.check(model, *inputs, targets=["linalg"], runner=["jit", "iree"]).assert_ok()
