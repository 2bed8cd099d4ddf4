"""What a notebook shows, prints and reads is true, and can be used as it is."""

import html
import os
import re
import subprocess
import time
from pathlib import Path

import onnx
import pytest
import torch
from helpers import NONZERO_MLIR, T, assert_same, compiled, onnx_model, script, tool_path
from nbformat.v4 import new_code_cell, new_notebook

import workbench as wb
from workbench.checking.oracle.named_values import named_steps
from workbench.cli import main
from workbench.core import registry
from workbench.errors import NoLowering
from workbench.notebook import notebooks
from workbench.notebook.display.explorer import Explorer
from workbench.support import files, schemas
from workbench.support.drawing import pictures

aten = torch.ops.aten
X = T([True, False, True])


def exported(source):
    return notebooks.exported(new_notebook(cells=[new_code_cell(source)]))


@pytest.mark.parametrize(
    "mark", ["#| export  # helpers", "# @title Helpers\n#| export", "#|export"]
)
def test_a_mark_with_comments_exports(mark):
    assert exported(f"{mark}\nx = 1")


@pytest.mark.parametrize(
    "mark", ["%%time\n#| export", "import os\n#| export", "#| Export", "# export"]
)
def test_a_near_mark_is_an_error(mark):
    with pytest.raises(wb.WorkbenchError, match="cell 1 is nearly marked"):
        exported(f"{mark}\nx = 1")


def test_a_shared_copy_has_no_button(monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_SHARED", "1")
    wb.ship_button("absent.ipynb")
    assert "nothing ships" in capsys.readouterr().out


def labels(monkeypatch, **named):
    found = []
    monkeypatch.setattr(pictures, "as_png", lambda figure: found.extend(figure.axes[0].texts))
    pictures.picture(named)
    return [text.get_text() for text in found]


def test_a_picture_has_true_labels(monkeypatch):
    headings = {x for x in labels(monkeypatch, x=torch.ones(2, 2, 2, 1, 1)) if x.startswith("[")}
    assert "[1,1,0]" in headings and not any(re.search("[2-9]", x) for x in headings)
    assert {"1.0001", "1.0002"} <= {*labels(monkeypatch, a=T(1.0001), b=T(1.0002))}


def test_a_loop_that_never_runs_is_drawn():
    def idle(x):
        return wb.loop(lambda i, v: (True, [w := v + 1], [w]), [x], count=0)

    assert pictures.picture(named_steps(idle, T([1.0])))


NAMES = sorted(schemas.op_name(e.op) for e in registry.entries() if e.cases is not None)
QUICK = ["onnx.Loop", "aten.gcd"]


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK else pytest.param(name, marks=pytest.mark.slow)
        for name in NAMES
        if not re.fullmatch(r"workbench\..*|.*hacked_twin", name)
    ],
)
def test_the_explorer_opens_every_case(name):
    explorer = Explorer(name, ())
    for number in range(len(explorer.cases)):
        explorer.case.value = number
        assert "</b>" in explorer.verdict.value and "✗" not in explorer.verdict.value


def test_a_benchmark_takes_inputs_or_sizes():
    with pytest.raises(wb.WorkbenchError, match="either them, or sizes"):
        wb.bench(aten.nonzero.default, X, sizes=[4])
    found = wb.bench(aten.nonzero.default, sizes=[9, 4], runner="jit", rounds=1, upstream=False)
    assert [timing.size for timing in found.timings] == [4, 4, 4, 9, 9, 9]


def test_a_prototype_that_fails_in_eager_mode_is_reported_at_once():
    wb.decomposition(aten.flip.default, cases=[(T([1, 2]), [0])])(lambda x, dims: x + 0)
    report = wb.check(aten.flip.default, budget=0)
    assert {outcome.target for outcome in report.outcomes} == {"prototype"} and not report.ok
    assert re.search(r"input: self = int64\[2\] .*, dims = \[0\]", str(report))


def test_a_rule_may_take_keyword_only_arguments_by_position():
    seen = []
    rule = lambda actual, expected, *args: seen.append(args[1:])  # noqa: E731
    wb.decomposition(aten.nonzero_static.default, compare=rule)(
        lambda x, *, size, fill_value=-1: torch.zeros(size, 1, dtype=torch.int64)
    )
    assert wb.check(aten.nonzero_static.default, X, 2, targets=["linalg"]).ok and seen[0] == (2,)


def test_an_error_in_a_cell_is_short_and_names_the_bug_report():
    with pytest.raises(NoLowering) as raised:
        wb.emit(torch.special.i0e, T([1.0]))
    shown = "\n".join(raised.value._render_traceback_())
    assert "special_i0e" in shown and "bug_report()" in shown and "--pass-pipeline" not in shown
    assert raised.value.bug_report()._repr_markdown_().startswith("## ")


def test_reset_leaves_the_built_in_ops():
    wb.decomposition(aten.nonzero.default, cases=[(X,)])(lambda x: x)
    wb.decomposition(aten.sin.default)(torch.cos)
    wb.reset()
    entry, _ = registry.registration(aten.nonzero.default)
    assert callable(entry.cases) and registry.is_shipped(entry.functions[None])
    assert_same(compiled(torch.sin, T([0.0]))(T([0.0])), T([0.0]))


def test_an_audits_input_runs_as_it_is(tmp_path, capsys):
    output = tmp_path / "audit.json"
    assert main(["audit", "aten.clamp_max", "--target", "linalg", "-o", str(output)]) == 1
    page = output.with_suffix(".html").read_text()
    capsys.readouterr()
    exec(html.unescape(re.search(r"<pre>(from math.*?)</pre>", page, re.DOTALL)[1]), {})
    assert "NOT ok" in capsys.readouterr().out


ONE_OP = NONZERO_MLIR.splitlines()[1].strip()
PASTED = {
    "one op": ONE_OP,
    "an error's line": 'note: see current operation: %7 = "torch.operator"(%arg3) '
    '<{name = "onnx.NonZero"}> : (!torch.vtensor<[?],i1>) -> !torch.vtensor<[1,?],si64> loc("x")',
    "prose": f"Hi, see:\n```mlir\n{NONZERO_MLIR}```\nI ran:\n```\niree-compile x\n```\nThanks",
    "no-break spaces": NONZERO_MLIR.replace("  ", "\N{NO-BREAK SPACE} "),
}


@pytest.mark.parametrize("name", PASTED)
def test_what_is_pasted_is_read(name):
    assert compiled(PASTED[name])(X).tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NONZERO_MLIR.replace("func.func", "func"), "write `func.func`"),
        ("module {\n  torch.class_type @M {}\n}", "TorchScript"),
    ],
    ids=["func", "TorchScript"],
)
def test_an_old_form_is_named(text, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.emit(text)


def test_a_reproducer_is_private_and_expires(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    old = Path(files.save_reproducer(b"old", ".mlir"))
    os.utime(old, (0, time.time() - 8 * 24 * 3600))
    new = Path(files.save_reproducer(b"new", ".mlir"))
    assert not old.exists() and new.parent.stat().st_mode & 0o077 == 0


def test_a_folder_that_takes_no_reproducer_hides_no_error(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/dev/full")
    with pytest.raises(NoLowering, match="special_i1e"):
        wb.emit(torch.special.i1e, T([1.0]))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has a device that is full")
def test_a_full_standard_output_is_one_line():
    with open("/dev/full", "w") as full:
        command = [tool_path("workbench"), "ops", "roll"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "No space" in done.stderr


def test_a_wrappers_exit_status_is_no_signal(tmp_path):
    script(tmp_path / "opt", "exit 255")
    with pytest.raises(wb.WorkbenchError, match="exit status 255"):
        wb.emit(torch.neg, T([1.0]), opt=tmp_path / "opt")


HUGE = "g () => (y) <int64[2] s = {4294967296, 4294967296}> { y = ConstantOfShape(s) }"


def nested_ifs(depth):
    graph = onnx.parser.parse_graph("g () => (float[1] y0) { y0 = Identity(x) }")
    model = onnx_model("g (bool c, float[1] x) => (float[1] y) { y = Identity(x) }")
    inner = model.graph
    for n in range(depth):
        node = inner.node[0]
        node.op_type, node.input[0] = "If", "c"
        for name in ("else_branch", "then_branch"):
            (side := node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g).CopyFrom(
                graph
            )
            side.node[0].output[0] = side.output[0].name = f"{name}{n}"
        inner = side
    return model


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (lambda: lambda: torch.arange(2**40), "limit of 10..12 elements"),
        (lambda: onnx_model(HUGE), "limit of 10..12 elements"),
        (lambda: nested_ifs(40), "24"),
    ],
    ids=["arange", "ConstantOfShape", "If"],
)
def test_a_limit_is_named(source, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.emit(source(), target="tosa", timeout=20)
