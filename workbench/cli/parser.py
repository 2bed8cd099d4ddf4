"""Every command, with its options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import workbench
from workbench.cli import auditing, checking, compiling, notebooks
from workbench.cli.common import STANDARD_STREAM
from workbench.support.common.targets import RUNNERS, TARGETS

_STREAM: dict[str, Any] = {"type": Path, "default": STANDARD_STREAM}
_PATHS: dict[str, Any] = {"type": Path, "action": "append", "default": []}
_NPY_FILES = {**_PATHS, "action": "extend", "nargs": "+", "metavar": "NPY"}
_INPUTS = {**_NPY_FILES, "metavar": "INPUT"}
_INPUT_FORMS = ".npy files in order, NAME=FILE.npy, NAME=16000, a .npz, or a test_data_set_N folder"
_PAIRS = {"action": "append", "default": [], "nargs": 2, "metavar": ("NAME", "VALUE")}
_SHAPES = {"action": "extend", "nargs": "+", "default": [], "metavar": "NAME=1x128"}
_COPIES = {"type": Path, "default": Path("build/notebooks"), "metavar": "DIR"}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("workbench", description=workbench.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(handler: Callable, on_error: int = 1) -> Callable:
        """Adds a command, and returns the function that adds an argument to it."""
        sub = commands.add_parser(
            handler.__name__, help=handler.__doc__, description=handler.__doc__
        )
        sub.set_defaults(handler=handler, on_error=on_error)
        sub.add_argument("--load", **_PATHS, metavar="FILE", help="first load this module of ops")
        return sub.add_argument

    emit, run = command(compiling.emit), command(compiling.run)
    compile_, export = command(compiling.compile), command(compiling.export)
    for add in (emit, run, compile_):
        add("file", **_STREAM, nargs="?", metavar="FILE", help="MLIR or ONNX (default: stdin)")
        add("--target", help=f"{', '.join(TARGETS)} (default: linalg)")
    emit("--keep", action="append", metavar="OP", help="leave this op whole, in the torch dialect")
    emit("--lit", action="store_true", help="write a lit test for torch-mlir's tree")
    emit("-o", "--output", **_STREAM, metavar="OUT", help="default: stdout")
    run("--input", **_INPUTS, help=_INPUT_FORMS)
    run("-o", "--output", **_NPY_FILES, help="one file for each result (default: print them)")
    run("--runner", default="jit", help=f"{', '.join(RUNNERS)} (default: jit)")
    for add in (run, compile_):
        add("--function", metavar="NAME", help="which of several functions")
    compile_("-o", "--output", type=Path, required=True, metavar="VMFB")
    compile_("--optimize", action="store_true", help="make each small loop one dispatch")
    export("ops", nargs="+", metavar="OP", help="such as aten.cummax")
    export("-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder")

    # Where 1 means that a fault was found, an error of the command's own is 2.
    check, audit = command(checking.check, 2), command(auditing.audit, 2)
    triage, bench = command(checking.triage, 2), command(checking.bench)
    triage("file", type=Path, metavar="FILE", help="ONNX or MLIR")
    triage("--target", help=f"{', '.join(TARGETS)} (default: linalg)")
    triage("--runner", help=f"{', '.join(RUNNERS)} (default: jit)")
    for add in (check, bench):
        add("subject", metavar="OP|FILE", help="such as aten.nonzero, onnx.Loop or a model.onnx")
    for add in (check, triage, bench):
        add("--input", **_INPUTS, help=f"{_INPUT_FORMS} (default: generate them)")
    for add in (check, audit, bench):
        add("--runner", help=f"{', '.join(RUNNERS)}, or several with commas")
    for add in (check, audit, triage, bench):
        add("--json", action="store_true", help="print JSON")
    for add in (check, audit):
        add("--target", dest="targets", help="one or several, with commas (default: all)")
        add("--budget", type=int, metavar="N", help="how many further cases of an op to compile")
    for add in (check, audit, triage):
        add("--seed", type=int)
        add("--jobs", type=int, metavar="N", help="processes (default: one for each core)")
    for add in (check, triage):
        add(
            "--rtol", type=float, help="relative tolerance (default: a few units in the last place)"
        )
        add("--atol", type=float, help="absolute tolerance (default: measured for each value)")
    check("--cases", type=int, metavar="N", help="how many of the op's own, or of a model's inputs")
    check("--seconds", type=float, help="stop early after this long")
    check("--e2e", type=Path, metavar="FILE", help="write cases for torch-mlir's end-to-end suite")
    audit("ops", nargs="*", metavar="aten|onnx|PATTERN", help="such as 'aten.*sort' (default: all)")
    audit("--decompose", action=argparse.BooleanOptionalAction, help="with ours (default: without)")
    audit("--shard", default="1/1", metavar="I/N", help="take every Nth op, from the Ith")
    audit("--baseline", **_PATHS, metavar="OLD.json", help="list only what changed since")
    audit("--merge", **{**_NPY_FILES, "metavar": "JSON"}, help="run nothing, but join these shards")
    audit("-o", "--output", type=Path, metavar="JSON", help="default: audit.json, or a free name")
    bench("--sizes", type=int, nargs="+", metavar="N", help="of the op's workload")
    bench("--threads", type=int, metavar="N", help="default: 2")
    bench("--dynamic", action="store_true", help="compile for `?` sizes")
    for add in (emit, run, compile_, check, triage):
        add("--no-decompose", dest="decompose", action="store_false", help="upstream alone")
    for add in (emit, run, compile_, check):
        add("--no-repairs", dest="repairs", action="store_false", help="without workarounds")
        add("--bug-report", type=Path, metavar="FILE", help="write Markdown for the first fault")
    for add in (emit, run, compile_, check, audit, bench):
        add("--opt", metavar="COMMAND", help="your torch-mlir-opt, or any command from IR to IR")
    for add in (emit, run, compile_, check, audit, triage, bench):
        add("--timeout", type=float, metavar="SECONDS", help="the limit for each step")

    ops = command(notebooks.ops)
    ops("pattern", nargs="?", default="", metavar="PATTERN", help="such as pool, or 'onnx.Re*'")
    ops("--json", action="store_true", help="print JSON")

    new, share = command(notebooks.new), command(notebooks.share)
    new("op", metavar="OP", help="such as aten.median.dim or onnx.Det")
    new("-o", "--output", type=Path, metavar="NOTEBOOK", help="default: [notebooks/]<op>.ipynb")
    new("--from", dest="model", type=Path, metavar="MODEL", help="take the cases from its uses")
    new("--input", **_INPUTS, help="the inputs of that model (default: generate them)")
    for add in (check, triage, new):
        add("--shape", **_SHAPES, help="of an ONNX model's input that is to be generated")
    share("notebook", type=Path, metavar="NOTEBOOK")
    share("-o", "--output", type=Path, metavar="FILE", help="default: <notebook>.shared.ipynb")
    share("--source", metavar="URL", help="install from this git URL, and carry no wheel")

    ship, test = command(notebooks.ship), command(notebooks.test)
    ship("notebook", type=Path, metavar="NOTEBOOK")
    ship("-o", "--output", type=Path, metavar="FILE", help="default: [workbench/ops/]<notebook>.py")
    ship("--check", action="store_true", help="only compare; exit 1 on drift")
    test("notebooks", type=Path, nargs="*", metavar="NOTEBOOK", help="default: all in notebooks/")
    test("-p", "--parameter", **_PAIRS, help="set a variable of the parameters cell")
    test("--save-outputs", action="store_true", help="store the outputs in a notebook that passes")
    for add in (ship, test):
        add("--output-dir", **_COPIES, help="for the executed copies (default: %(default)s)")
    return parser
