"""`opt=`: the user's own command in the place of our decompositions."""

import shlex
import subprocess

import psutil
import pytest
import torch
from helpers import TARGETS, T, assert_same, aten, onnx_model, script, tool_path

import workbench as wb
from workbench.cli import main
from workbench.errors import Crash, TimedOut

OPT = str(tool_path("torch-mlir-opt"))
DECOMPOSE = [OPT, "--torch-decompose-complex-ops"]
X = T([[-1.0, 2.5], [7.0, -4.0]])
STATIC_LINALG = {"targets": ["linalg"], "dynamic": False}


def lowering(target):
    name = "linalg-on-tensors" if target == "linalg" else target
    return [OPT, f"--torch-backend-to-{name}-backend-pipeline"]


@pytest.fixture
def swapping(tmp_path):
    """A build whose `add` subtracts."""
    return script(tmp_path / "my opt", '"$OPT" "$@" | sed s/arith.addf/arith.subf/')


@pytest.mark.parametrize("target", TARGETS)
def test_a_command_may_lower_all_the_way(target):
    program = wb.emit(torch.neg, X, opt=shlex.join(lowering(target)))
    assert program.target == target and list(program.stages) == ["imported", "opt", target]
    assert_same(program.compile()(X), -X)
    report = wb.check(aten.neg.default, X, opt=lowering(target))
    assert report.ok and {outcome.target for outcome in report.outcomes} == {target}


def test_stock_torch_mlir_does_what_remains():
    program = wb.emit(aten.relu6.default, X, opt=DECOMPOSE, target="tosa")
    assert list(program.stages) == ["imported", "opt", "torch", "tosa"]
    assert program.passes[1] == ("stage opt", program.elided("opt"))
    assert_same(program.compile()(X), X.clamp(0, 6))
    with pytest.raises(wb.WorkbenchError, match="writes tosa: make that the target"):
        wb.emit(torch.neg, X, opt=lowering("tosa"), target="linalg")


@pytest.mark.parametrize("target", ["torch", *TARGETS])
def test_a_bare_path_is_given_the_pipelines(target):
    x = T([200, 3], dtype=torch.uint8)
    assert_same(wb.emit(lambda x: x[:1], x, opt=OPT, target=target).compile()(x), x[:1])


def test_the_op_arrives_whole_and_a_pattern_passes(tmp_path):
    seeing = script(tmp_path / "opt", f'tee {tmp_path}/seen | "$OPT" "$@"')
    report = wb.check(aten.relu6.default, X, opt=[seeing, DECOMPOSE[1]], **STATIC_LINALG)
    assert report.ok and report.layers()["opt"] == {"right": 1}
    assert "torch.aten.relu6" in (tmp_path / "seen").read_text()  # torch itself would split it


def test_an_onnx_pattern():
    model = onnx_model("g (float[2, 2] x) => (float[2, 2] y) {y = Neg(x)}")
    assert wb.check("onnx.Neg", model, X, opt=[OPT, "--convert-torch-onnx-to-torch"]).ok
    assert wb.check(model, X, opt=OPT, targets=["linalg"]).ok
    assert not wb.check("onnx.Neg", model, X, opt=DECOMPOSE, targets=["linalg"]).ok


def test_a_swapped_op_is_caught_beside_the_prototype(swapping, tmp_path):
    prototype = wb.decomposition(aten.add.Tensor)(lambda x, y, *, alpha=1: x - (-alpha) * y)
    report = wb.check(prototype, X, X + 1, opt=swapping, **STATIC_LINALG)
    (cause,) = report.causes
    assert (cause.smallest.layer, cause.smallest.verdict) == ("opt", "wrong")
    assert report.layers()["prototype"] == {"right": 1}
    assert [x.numel() for x in cause.smallest.inputs] == [1, 1]
    assert "in Python, the prototype <lambda>: correct" in str(cause)
    assert "static, jit, opt" in report._repr_html_()

    text = report.bug_report()
    (tmp_path / "repro.mlir").write_text(text.split("```mlir\n")[1].split("```")[0])
    theirs = text.split("```sh\n")[1].splitlines()[0]
    assert theirs.startswith(shlex.quote(str(swapping)))
    assert "arith.subf" in subprocess.check_output(theirs, shell=True, cwd=tmp_path, text=True)


def test_a_wrong_prototype_and_a_correct_pattern_are_told_apart():
    wrong = wb.decomposition(aten.neg.default)(lambda x: x + 0)
    report = wb.check(wrong, X, opt=OPT, **STATIC_LINALG)
    assert [cause.smallest.target for cause in report.causes] == ["prototype"]
    assert report.layers()["opt"] == {"right": 1} and "workbench.check(" in report.bug_report()


def test_a_rebuild_takes_effect(swapping):
    assert not wb.check(torch.add, X, X, opt=swapping, **STATIC_LINALG).ok
    script(swapping, '"$OPT" "$@"')
    assert wb.check(torch.add, X, X, opt=swapping, **STATIC_LINALG).ok


def test_the_command_has_our_folder_and_environment(tmp_path, monkeypatch):
    wb.emit(torch.neg, X)  # the worker is older than both
    script(tmp_path / "opt", 'test -f here && test "$MARK" = set && "$OPT" "$@"')
    (tmp_path / "here").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MARK", "set")
    assert "arith.negf" in wb.emit(torch.neg, X, opt="./opt").mlir


def test_nothing_of_ours_hides_a_fault():
    large = T([2**24 + 1], dtype=torch.int32)
    assert wb.check(torch.neg, large, **STATIC_LINALG).ok
    assert not wb.check(aten.neg.default, large, opt=OPT, **STATIC_LINALG).ok
    assert not wb.check(aten.nonzero.default, T(3), opt=OPT, **STATIC_LINALG).ok


def test_a_fault_of_stock_torch_mlir_is_named_as_one(tmp_path):
    to_neg = script(tmp_path / "opt", """sed 's/torch.operator \\(.*\\)negative/\\1neg/'""")
    large = T([2**24 + 1], dtype=torch.int32)
    report = wb.check(aten.negative.default, large, opt=[to_neg, "-"], **STATIC_LINALG)
    assert "stock torch-mlir gets wrong" in report.causes[0].explanation


@pytest.mark.parametrize(
    "subject", [aten.nonzero.default, aten.relu6.default, lambda x: -x.view(-1).view(-1)]
)
def test_a_command_that_leaves_the_op_proves_nothing(subject):
    report = wb.check(subject, X, opt=[OPT, "--canonicalize"])
    assert not report.ok and not report.failures
    assert "as it was, so nothing was proven" in report.headline()


def test_a_pattern_that_passes_over_a_question_mark_is_not_ok(tmp_path):
    shy = script(tmp_path / "opt", "sed '/?/!s/aten.relu6/aten.relu/'")
    report = wb.check(aten.relu6.default, X.clamp(max=6), opt=[shy, "-"], targets=["linalg"])
    assert report.passed and not report.ok and "left aten.relu6 as it was" in str(report)


def test_the_target_that_a_command_writes_is_required(tmp_path):
    text = (
        'given=$(cat); case $given in *si32*) echo "error: failed to legalize" >&2; exit 1;; esac'
    )
    partial = script(tmp_path / "opt", f'{text}; echo "$given" | "$OPT" "$@"')
    wb.decomposition(aten.neg.default, cases=[(X,), (X.int(),)])(lambda x: 0 - x)
    report = wb.check(aten.neg.default, opt=[partial, lowering("tosa")[1]], budget=0)
    assert [(f.target, f.inputs[0].dtype) for f in report.failures] == [("tosa", torch.int32)]


def test_ir_that_does_not_verify_fails_on_any_target(tmp_path):
    text = """case $1 in *tosa*) echo "error: 'tosa.neg' op has no type" >&2; exit 1;; esac"""
    report = wb.check(aten.neg.default, X, opt=script(tmp_path / "opt", f'{text}; "$OPT" "$@"'))
    assert [f.target for f in report.failures] == ["tosa"] and "has no type" in str(report)


def test_an_op_that_only_the_users_dialect_has(tmp_path):
    text = """given=$(cat)
    case $given in *func.func*) ;; *) echo "error: 'torch.aten.erfc' op has no operand" >&2;; esac
    echo "$given" | sed 's/= "torch.aten.erfc"/= "torch.aten.erf"/'"""
    knowing = [script(tmp_path / "opt", text), "-"]
    assert "torch.aten.erf " in wb.emit(torch.erfc, X, opt=knowing).stages["opt"]
    assert "left aten.erfc" in str(wb.check(aten.erfc.default, X, opt=DECOMPOSE))


def test_another_llvms_custom_form(tmp_path):
    older = script(
        tmp_path / "opt", '"$OPT" "$@" | sed "s/iterator_types = .\\"/iterators = [\\"/"'
    )
    assert_same(wb.emit(torch.neg, X, opt=older).compile()(X), -X)


ABORTING = """echo "opt: Pattern.cpp:12: Value match(): Assertion \\`rank > 0' failed." >&2
echo ' #0 0x0000a1 llvm::sys::PrintStackTrace(llvm::raw_ostream&, int)' >&2
echo ' #1 0x0000a2 abort (/lib/libc.so.6+0x2)' >&2
echo ' #2 0x0000a3 DecomposeMyOp::matchAndRewrite()' >&2
kill -ABRT $$"""


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("echo 'Segmentation is fine'", wb.WorkbenchError, "cannot parse(.|\n)*Segmentation is"),
        ("printf '\\377\\000'", wb.WorkbenchError, "cannot parse"),
        ("true", wb.WorkbenchError, "wrote nothing"),
        ("echo 'module {}'", wb.WorkbenchError, "wrote no func.func @neg"),
        ("sed s/f32/f64/g", wb.WorkbenchError, "changed the type of @neg"),
        ("echo 'no such pass' >&2; exit 1", wb.WorkbenchError, "exit status 1.\n  no such pass"),
        ("yes", wb.WorkbenchError, "wrote over 128 MiB"),
        (
            ABORTING,
            Crash,
            r"Aborted.\n.*`rank > 0' failed.\n.*stack:\n +#2 DecomposeMyOp::matchAndRewrite\n",
        ),
        ("sh -c 'kill -SEGV $$'; exit $?", Crash, "Segmentation fault"),
    ],
    ids=["rubbish", "bytes", "silent", "empty", "retyped", "fails", "endless", "aborts", "wrapped"],
)
def test_a_command_that_goes_wrong(text, kind, words, tmp_path):
    command = [script(tmp_path / "opt", text), "--flag"]
    with pytest.raises(kind, match=words) as caught:
        wb.emit(torch.neg, X, opt=command)
    assert caught.value.stage == "opt" and f"{command[0]} --flag" in caught.value.command
    assert f"{command[0]} --flag < repro.mlir" in caught.value.bug_report()


def test_a_crash_is_a_verdict_of_its_own_layer(tmp_path):
    report = wb.check(aten.neg.default, X, opt=script(tmp_path / "opt", ABORTING), **STATIC_LINALG)
    assert report.layers()["opt"] == {"crashed": 1} and "rank > 0" in str(report)


def test_a_hang_is_stopped_children_and_all(tmp_path):
    text = (
        f"sleep 600 & echo $! >>{tmp_path}/pids; timeout 600 sleep 600 & echo $! >>{tmp_path}/pids"
    )
    hanging = script(tmp_path / "opt", f"{text}; echo $$ >>{tmp_path}/pids; wait")
    with pytest.raises(TimedOut, match="opt was stopped, since it did not finish in 1 s"):
        wb.emit(torch.neg, X, opt=hanging, timeout=1)
    report = wb.check(aten.nonzero.default, opt=hanging, timeout=1, cases=8, budget=0)
    assert 1 <= report.layers()["opt"]["timed out"] <= 8  # not once for each case and configuration
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("opt", "words"),
    [
        ("build/bin/no-such-opt --flag", "build/bin/no-such-opt was not found"),
        (__file__, "is not an executable file"),
        (f"{OPT} --cse | cat", "no shell runs opt"),
        ("opt 'open", "cannot be split into words"),
        ("", "must be a command"),
        ([OPT, 3], "must be a command"),
    ],
)
def test_a_command_that_cannot_be_run(opt, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.check(aten.nonzero.default, opt=opt)


def test_no_shell_sees_it(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="failed"):
        wb.emit(torch.neg, X, opt=f"{OPT} $(touch${{IFS}}{tmp_path}/made)")
    assert not (tmp_path / "made").exists()


def test_the_command_is_a_peer_of_a_benchmark(swapping):
    options = {"runner": "jit", "rounds": 1, "upstream": False}
    timings = wb.bench(torch.add, X, X, opt=swapping, **options)
    assert {t.peer: t.status for t in timings.timings}["opt, jit"] == "wrong" and not timings.ok
    assert wb.bench(torch.add, X, X, opt=OPT, **options).ok


def test_the_commands(swapping, tmp_path, capsys):
    source = tmp_path / "add.mlir"
    source.write_text(wb.emit(torch.add, X, X).stages["imported"])
    assert main(["emit", str(source), "--opt", str(swapping)]) == 0
    assert "arith.subf" in capsys.readouterr().out
    check = ["check", "aten.nonzero", "--cases=1", "--budget=0", "--target", "linalg", "--opt"]
    assert main([*check, f"{OPT} --canonicalize"]) == 3
    assert main([*check, "no-such-opt"]) == 2
