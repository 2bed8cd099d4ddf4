"""How a check finds its inputs, and what it says of a fault."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import onnx
import pytest
import torch
from helpers import T, aten, tool_path
from hypothesis import strategies

import workbench as wb
from workbench.checking import search
from workbench.checking.cases import samples, vary
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.compare import Tolerance, difference
from workbench.checking.oracle.oracle import Oracle
from workbench.errors import Crash, TimedOut
from workbench.ops.onnx.common import case
from workbench.support.sources.load import parse_onnx

LINALG = {"targets": ["linalg"], "dynamic": False}
BIG = T([[3, -5, 8], [0, -16777217, 40]], dtype=torch.int32)


def absolute(x):
    flat = x.reshape(x.numel())
    below = flat.clamp(max=0)
    mirrored = -below
    return (flat.clamp(min=0) + mirrored).reshape(x.shape)


@pytest.fixture
def negation():
    return wb.check(wb.decomposition(aten.abs.default)(absolute), BIG, repairs=False, **LINALG)


def test_a_wrong_lowering_is_blamed_on_its_line_with_one_element(negation):
    (cause,) = negation.causes
    assert cause.op == "aten.neg" and "mirrored = -below" in cause.origin.describe()
    assert cause.smallest.inputs[0].tolist() == [-16777217]
    assert negation.layers()["prototype"] == {"right": 1} and negation.layers()["jit"] == {
        "wrong": 1
    }
    with pytest.raises(AssertionError, match=r"input: self = int32\[1\] \[-16777217\]"):
        negation.assert_ok()
    repaired = wb.check(absolute, BIG, **LINALG)
    assert repaired.ok and "mirrored = -below" in str(repaired.upstream_faults[0])


def test_json_and_a_bug_report_that_repeats_the_fault(negation, tmp_path):
    data = json.loads(negation.to_json())
    assert (data["version"], data["ok"]) == (1, False)
    assert data["causes"][0]["inputs"] == [{"dtype": "int32", "shape": [1], "values": [-16777217]}]
    text = negation.bug_report(tmp_path / "bug.md")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)\n```", text, re.DOTALL))
    (tmp_path / "repro.mlir").write_text(blocks["mlir"])
    subprocess.run([sys.executable, "-c", blocks["python"]], cwd=tmp_path, check=True)
    command = [tool_path("workbench"), *shlex.split(blocks["sh"])[1:]]
    assert "[16777216]" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "torch-mlir 2026" in text
    with pytest.raises(wb.WorkbenchError, match="exists"):
        negation.bug_report(tmp_path / "bug.md")


def test_an_op_with_no_cases_gets_pytorchs_and_is_repeatable():
    @wb.decomposition(aten.flip.default)
    def flip(x, dims):
        for dim in dims:
            x = (
                x.index_select(max(dim, 0), torch.arange(x.shape[dim] - 1, -1, -1))
                if x.dim()
                else x
            )
        return x

    first, second = (wb.check(flip, budget=2, **LINALG) for _ in range(2))
    assert not first.ok and repr(first) == repr(second)
    assert len(first.causes) < len(first.failures)


def test_variations_reach_the_awkward_inputs():
    arguments = aten.kthvalue.default._schema.arguments
    cases = [vary.variation((torch.ones(2, 3), 1), wb.Draw(n), arguments)[0] for n in range(400)]
    inputs = [case[0] for case in cases]
    assert {x.dtype for x in inputs} == set(wb.Draw.dtypes)
    for is_awkward in [
        lambda x: x.dim() == 0,
        lambda x: x.numel() == 0,
        lambda x: 1 in x.shape,
        lambda x: not x.is_contiguous(),
        lambda x: x.isnan().any() and x.isinf().any(),
        lambda x: (x.signbit() & (x == 0)).any(),
        lambda x: x.dtype == torch.int64 and (x.abs() > 2**53).any(),
    ]:
        assert any(map(is_awkward, inputs))
    assert any(len(case) > 2 and case[2] == -2 for case in cases)
    assert any(case[3:] == (True,) for case in cases)


@pytest.mark.parametrize("name", ["_softmax", "max_pool2d_with_indices", "argwhere"])
def test_samples_are_found_for_an_op_under_another_name(name):
    assert samples.opinfo(getattr(aten, name).default)


def test_shrinking_stays_inside_a_narrow_dtype():
    wrong = wb.decomposition(aten.clone.default)(lambda x, **_: x.clamp(min=-127))
    (cause,) = wb.check(wrong, T([5, -128], dtype=torch.int8), **LINALG).causes
    assert cause.smallest.inputs[0].tolist() == [-128]


def test_cases_may_be_a_strategy():
    lists = strategies.lists(strategies.integers(-5, 5), min_size=1).map(lambda v: (T(v),))
    assert len(samples.declared(lists, 5, 0)) == 5
    wrong = wb.decomposition(aten.abs.default, cases=lists)(lambda x: x.clone())
    (cause,) = wb.check(wrong, cases=5, budget=0, **LINALG).causes
    assert cause.smallest.inputs[0].tolist() == [-1]


@pytest.mark.parametrize(
    ("function", "exactness"),
    [(lambda x: x.flip(0), "bits"), (lambda x: x.sort().values, "equal"), (torch.exp, "close")],
)
def test_tolerance_is_zero_for_an_op_that_only_moves_data(function, exactness):
    assert references.exactness(function, [(torch.ones(9),)]) == exactness
    standard = Tolerance(exactness)
    assert bool(difference([T([1 + 2e-7])], [T([1.0])], [], standard)) == (exactness != "close")
    assert bool(difference([T([0.0])], [T([-0.0])], [], standard)) == (exactness == "bits")


def test_a_size_that_tracing_pinned_is_a_failure_with_its_line():
    def function(x):
        return x + len(x)

    (cause,) = wb.check(function, torch.ones(3), targets=["linalg"], dynamic=True).causes
    assert "x + len(x)" in cause.origin.describe()


@pytest.mark.parametrize(
    ("trouble", "verdict"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed"), (signal.pause, "timed out")],
)
def test_a_prototype_that_kills_or_hangs_its_process(trouble, verdict):
    @wb.decomposition(aten.abs.default, cases=[(BIG,)])
    def risky(x):
        return trouble() if type(x) is torch.Tensor else x * x.sign()

    report = wb.check(risky, cases=1, budget=0, timeout=4, **LINALG)
    assert [(o.layer, o.verdict) for o in report.outcomes] == [("prototype", verdict)]


def test_a_result_of_the_wrong_type_fails_verification():
    wrong = wb.decomposition(aten.abs.default)(
        lambda x: x.abs() if type(x) is torch.Tensor else x.float()
    )
    assert wb.check(wrong, BIG, **LINALG).layers()["verify"] == {"crashed": 1}


def test_inputs_are_made_up_for_a_model_and_a_node_is_blamed():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]>'
        "g (float[n, 2] x, float[n, 2] y) => (float[n, 2] c) {a = Add(x, y) b = Abs(a) c = Neg(b)}"
    )
    options = {"targets": ["linalg"], "cases": 3, "jobs": 0}
    assert wb.check(model, **options).ok
    wb.decomposition("onnx.Abs")(lambda x: x * 2)
    (cause,) = wb.check(model, **options).causes
    assert cause.op == "onnx.Abs" and cause.origin.names == ("ONNX node b",)


def test_what_the_op_leaves_open_is_not_held_against_it():
    @wb.decomposition(aten.searchsorted.Tensor, cases=[(T([3, 1, 2]), T([2])), (T([1, 2]), T([2]))])
    def searchsorted(sequence, x, *, out_int32=False, right=False, side=None, sorter=None):
        return (sequence < x[:, None]).sum(1)

    report = wb.check(searchsorted, cases=2, budget=0, jobs=0, **LINALG)
    assert report.ok and {outcome.number for outcome in report.outcomes} == {0}


def test_an_op_that_torch_splits_in_python_is_kept_whole():
    @wb.decomposition(aten.softshrink.default)
    def softshrink(x, lambd=0.5):
        return x - x.clamp(-lambd, lambd)

    assert wb.check(softshrink, T([-2.0, 0.25, 1]), targets=["linalg"]).ok


def test_made_up_options_are_those_that_a_user_could_pass():
    arguments = aten.tril_indices.default._schema.arguments
    cases = [vary.variation((2, 3), wb.Draw(seed), arguments)[0] for seed in range(300)]
    assert {type(case[3]) for case in cases if len(case) > 3} == {torch.dtype, type(None)}
    assert not any(case[6:] for case in cases)  # pin_memory, which needs an accelerator


WITH_A_CARD = """
import os, torch, workbench as wb

def start(kernel=os.getpid()):
    if os.getpid() != kernel:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda._lazy_init = start
wb.decomposition(torch.ops.aten.neg.default)(lambda x: x * -1)
report = wb.check("aten.neg", targets=["linalg"], dynamic=False, budget=1)
print(report.layers()["reference"]["right"])
"""


def test_samples_are_found_on_a_machine_with_a_card():
    done = subprocess.run([sys.executable, "-c", WITH_A_CARD], capture_output=True, text=True)
    assert done.returncode == 0 and int(done.stdout) > 10, done.stderr


def test_a_failure_is_shown_before_the_samples_are_sought(capsys, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "samples_of", interrupted)
    wrong = wb.decomposition(aten.abs.default, cases=[(T([-1, 2]),)])(lambda x: x + 0)
    with pytest.raises(KeyboardInterrupt):
        wb.check(wrong)
    assert "failed on int64[2] [-1, 2]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "tied", "wrong"),
    [
        (lambda x: x.argsort(), [[2, 0, 1], [2, 1, 0]], [1, 2, 0]),
        (lambda x: x.topk(2).indices, [[0, 1], [1, 0]], [0, 0]),
        (lambda x: x.median(0).indices, [0, 1], 2),
        (lambda x: x.kthvalue(3).indices, [0, 1], 3),
    ],
)
def test_indices_without_their_values_may_break_ties_in_any_way(function, tied, wrong):
    expectation = Oracle(under_test.find(function, None, [], None), [], None).expect(
        (T([5.0, 5, 1]),)
    )
    assert not any(expectation.difference([T(indices)]) for indices in tied)
    assert expectation.difference([T(wrong)])


def test_a_made_up_input_cannot_hold_the_reference_in_one_node():
    """It samples each of 2,000 regions at 4 million points, which takes minutes."""
    given = {"x": torch.ones(1, 64, 2, 2), "rois": T([[0.0, 0, 2e3, 2e3]] * 2000)}
    text, *inputs = case("y = RoiAlign(x, rois, at)", **given, at=T([0] * 2000))
    run = references.onnx_runtime(parse_onnx(text), None)
    with references.limited(), pytest.raises(Crash) as raised:
        run(*inputs)
    assert not isinstance(raised.value, TimedOut)
