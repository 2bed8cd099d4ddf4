"""The `workbench` command. Each handler imports what it needs, so that `--help` is instant."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import workbench
from workbench import files
from workbench.errors import WorkbenchError
from workbench.targets import RUNNERS, TARGETS

if TYPE_CHECKING:
    from workbench.compiler.program import Program

STANDARD_STREAM = Path("-")

_STREAM: dict[str, Any] = {"type": Path, "default": STANDARD_STREAM}
_PATHS: dict[str, Any] = {"type": Path, "action": "append", "default": []}
_NPY_FILES = {**_PATHS, "action": "extend", "nargs": "+", "metavar": "NPY"}
_PAIRS = {"action": "append", "default": [], "nargs": 2, "metavar": ("NAME", "VALUE")}
_COPIES = {"type": Path, "default": Path("build/notebooks"), "metavar": "DIR"}


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    bug_report = getattr(options, "bug_report", None)
    try:
        if bug_report:
            files.require_new(bug_report)
        status = options.handler(options) or 0
        sys.stdout.flush()
    except WorkbenchError as error:
        _note(f"error: {error}")
        if bug_report and error.reporter:
            _write_bug_report(error, bug_report)
        return 2 if options.handler is _check else 1  # there 1 means that the check found a fault
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _write_bug_report(failure: Any, path: Path) -> None:
    try:
        failure.bug_report(path)
        _note(f"wrote {path}")
    except WorkbenchError as error:
        _note(f"error: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("workbench", description=workbench.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Callable) -> Callable:
        """Adds a command, and returns the function that adds an argument to it."""
        sub = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        sub.set_defaults(handler=handler)
        sub.add_argument("--load", **_PATHS, metavar="FILE", help="first load this module of ops")
        return sub.add_argument

    emit, run = command("emit", _emit), command("run", _run)
    for add in (emit, run):
        add("file", **_STREAM, nargs="?", metavar="FILE", help="MLIR or ONNX (default: stdin)")
        add("--target", default="linalg", help=f"{', '.join(TARGETS)} (default: linalg)")
        add(
            "--no-decompose",
            dest="decompose",
            action="store_false",
            help="upstream's own behaviour",
        )
    emit("--filecheck", action="store_true", help="write a lit test, with RUN and CHECK lines")
    emit("-o", "--output", **_STREAM, metavar="OUT", help="default: stdout")
    run("--input", **_NPY_FILES, help="one file for each argument")
    run("-o", "--output", **_NPY_FILES, help="one file for each result (default: print them)")
    run("--runner", default="jit", help=f"{', '.join(RUNNERS)} (default: jit)")
    run("--function", metavar="NAME", help="which of several functions to run")

    check, bench = command("check", _check), command("bench", _bench)
    for add in (check, bench):
        add("subject", metavar="OP|FILE", help="such as aten.nonzero, onnx.Loop or a model.onnx")
        add("--input", **_NPY_FILES, help="one file for each argument (default: generate them)")
        add("--runner", help=f"{', '.join(RUNNERS)}, or several with commas")
        add("--json", action="store_true", help="print JSON")
    check("--target", dest="targets", help="one or several, with commas (default: all that apply)")
    check("--cases", type=int, metavar="N", help="how many of the op's own, or of a model's inputs")
    check("--budget", type=int, metavar="N", help="how many further cases to compile")
    check("--seconds", type=float, help="stop early after this long")
    check("--seed", type=int, default=0)
    check("--jobs", type=int, metavar="N", help="processes (default: one for each core)")
    check("--rtol", type=float, help="relative tolerance (default: a few units in the last place)")
    check("--atol", type=float, help="absolute tolerance (default: measured for each value)")
    bench("--sizes", type=int, nargs="+", metavar="N", help="of the op's workload")
    bench("--threads", type=int, metavar="N", help="default: 2")
    bench("--dynamic", action="store_true", help="compile for `?` sizes")
    for add in (emit, run, check):
        add("--no-repairs", dest="repairs", action="store_false", help="do not repair upstream")
        add("--bug-report", type=Path, metavar="FILE", help="write Markdown for the first fault")
    for add in (emit, run, check, bench):
        add("--timeout", type=float, metavar="SECONDS", help="the limit for each step")

    new, share = command("new", _new), command("share", _share)
    new("op", metavar="OP", help="such as aten.median.dim or onnx.Det")
    new("-o", "--output", type=Path, metavar="NOTEBOOK", help="default: [notebooks/]<op>.ipynb")
    share("notebook", type=Path, metavar="NOTEBOOK")
    share("-o", "--output", type=Path, metavar="FILE", help="default: <notebook>.shared.ipynb")
    share("--source", metavar="URL", help="install from this git URL, and carry no wheel")

    ship, test = command("ship", _ship), command("test", _test)
    ship("notebook", type=Path, metavar="NOTEBOOK")
    ship("-o", "--output", type=Path, metavar="FILE", help="default: workbench/ops/<notebook>.py")
    ship("--check", action="store_true", help="only compare; exit 1 on drift")
    test("notebooks", type=Path, nargs="*", metavar="NOTEBOOK", help="default: all in notebooks/")
    test("-p", "--parameter", **_PAIRS, help="set a variable of the parameters cell")
    test("--save-outputs", action="store_true", help="store the outputs in a notebook that passes")
    for add in (ship, test):
        add("--output-dir", **_COPIES, help="for the executed copies (default: %(default)s)")
    return parser


def _emit(options: argparse.Namespace) -> None:
    """Lower a file to a target, and print the MLIR."""
    _keep_apart([options.output], [options.file, *options.load])
    program = _program(options)
    text = _lit_test(program, options) if options.filecheck else program.mlir
    if options.output == STANDARD_STREAM:
        sys.stdout.write(text)
    else:
        files.write_atomically(options.output, text.encode())
    if program.tosa:
        _note(f"note: needs {program.tosa}")
    for message in program.dropped_checks:
        _note(f"note: {program.target} cannot assert, so nothing checks for: {message}")


def _lit_test(program: "Program", options: argparse.Namespace) -> str:
    from workbench.authoring.filecheck import lit_test

    words = ["--target", options.target, *(f"--load={path.resolve()}" for path in options.load)]
    words += [f"--no-{part}" for part in ("decompose", "repairs") if not getattr(options, part)]
    command = shlex.join(words).replace("%", "%%").replace("\n", " ")
    imported = program.stages["imported"]
    return lit_test(imported, _emitted(imported, options).mlir, f"workbench emit %s {command}")


def _run(options: argparse.Namespace) -> None:
    """Compile a file, and run it on .npy inputs."""
    from workbench import npy, tensors

    if options.output == [STANDARD_STREAM]:
        options.output = []
    _keep_apart(options.output, [options.file, *options.load, *options.input])
    inputs = [npy.read(path) for path in options.input]
    run = _program(options).compile(options.runner, function=options.function)
    if options.output and len(set(options.output)) != len(run.signature.results):
        raise WorkbenchError(f"{run.signature} needs a different --output file for each result")
    results = [tensors.to_numpy(result) for result in tensors.leaves(run(*inputs))]
    for position, result in enumerate(results):
        if options.output:
            npy.write(options.output[position], result)
        else:
            print(f"result {position}: {result.dtype}{list(result.shape)}\n{result}")


def _check(options: argparse.Namespace) -> int:
    """Check an op's decomposition or an ONNX model against its reference, or that MLIR runs."""
    from workbench.checking.judging.subjects import unknown
    from workbench.compiler.load import ONNX_SUFFIXES

    subject, inputs = _subject(options)
    names = "targets", "runner", "repairs", "cases", "budget", "seconds", "seed", "jobs", "timeout"
    given = _given(options, *names, "rtol", "atol")
    if isinstance(subject, Path) and subject.suffix.lower() not in ONNX_SUFFIXES:
        files.read_bytes(subject)  # a file that is missing is no fault found
        given["reference"] = unknown
    report = workbench.check(subject, *inputs, **given)
    print(report.to_json() if options.json else report)
    if options.bug_report and (report.causes or report.upstream_faults or report.unjudged):
        _write_bug_report(report, options.bug_report)
    return 0 if report.ok else 1 if report.failures else 3


def _bench(options: argparse.Namespace) -> int:
    """Time an op or an ONNX model beside eager torch, ONNX Runtime and upstream's lowering."""
    subject, inputs = _subject(options)
    given = _given(options, "sizes", "threads", "dynamic", "timeout")
    benchmark = workbench.bench(subject, *inputs, runners=options.runner, **given)
    print(benchmark.to_json() if options.json else benchmark)
    return 0 if benchmark.ok else 1


def _subject(options: argparse.Namespace) -> tuple[Any, list]:
    from workbench import npy, registry, schemas
    from workbench.compiler.load import SUFFIXES

    _load_modules(options)
    inputs = [npy.read(path) for path in options.input]
    if options.subject.lower().endswith(SUFFIXES) or os.path.isfile(options.subject):
        return Path(options.subject), inputs
    op = registry.find_op(options.subject)
    if registry.registration(op) is None:
        name = schemas.op_name(op)
        raise WorkbenchError(
            f"{name} has no decomposition: pass --load FILE, or run `workbench new {name}`"
        )
    return op, inputs


def _new(options: argparse.Namespace) -> None:
    """Write the notebook for a new op."""
    from workbench.authoring.new import new

    _load_modules(options)
    print(f"wrote {new(options.op, options.output)}: open it, and write the body")


def _share(options: argparse.Namespace) -> None:
    """Write a copy of a notebook that installs the workbench, for Colab."""
    from workbench.authoring.share import share

    print(f"wrote {share(options.notebook, options.output, options.source, options.load)}")


def _ship(options: argparse.Namespace) -> None:
    """Run a notebook and, if its checks are ok, write its exported cells to a module."""
    from workbench.authoring import ship

    if not options.check:
        module = ship.ship(options.notebook, options.output, options.output_dir, options.load)
        print(f"shipped {module}")
    elif diff := ship.drift(options.notebook, options.output):
        print(diff, end="", flush=True)
        raise WorkbenchError(f"the module differs from {options.notebook}: ship the notebook again")
    else:
        print(f"the module agrees with {options.notebook}")


def _test(options: argparse.Namespace) -> int:
    """Run notebooks headless through papermill."""
    from workbench.authoring import headless, notebooks

    paths = notebooks.find(options.notebooks or [Path("notebooks")])
    parameters = {name: headless.parameter_value(text) for name, text in options.parameter}
    failed = 0
    for number, path in enumerate(paths):
        twin = path.name in (earlier.name for earlier in paths[:number])
        folder = options.output_dir / str(number) if twin else options.output_dir
        try:
            notebook = notebooks.read(path)
            executed = headless.run_notebook(path, notebook, folder, parameters, options.load)
            if options.save_outputs:
                if notebooks.read(path) != notebook:
                    raise WorkbenchError(f"{path} changed during the run, so it is left as it is")
                notebooks.write(path, executed)
            print(f"passed {path} (executed copy: {folder / path.name})", flush=True)
        except WorkbenchError as error:
            failed += 1
            _note(f"error: {error}")
    print(f"{len(paths) - failed} passed, {failed} failed")
    return 1 if failed else 0


def _program(options: argparse.Namespace) -> "Program":
    source = options.file
    if source == STANDARD_STREAM:
        if sys.stdin.isatty():
            _note("(reading MLIR from standard input; Ctrl-D ends it)")
        source = sys.stdin.buffer.read()
    _load_modules(options)
    return _emitted(source, options)


def _emitted(source: Any, options: argparse.Namespace) -> "Program":
    return workbench.emit(source, **_given(options, "target", "decompose", "timeout", "repairs"))


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _load_modules(options: argparse.Namespace) -> None:
    from workbench.authoring import modules

    with contextlib.redirect_stdout(sys.stderr):  # what they print is not our output
        for path in options.load:
            modules.load(path)


def _keep_apart(outputs: list[Path], inputs: list[Path]) -> None:
    """Refuse before any work, so that no result is written when another cannot be."""
    for output in outputs:
        if output == STANDARD_STREAM:
            continue
        if output.is_dir() or not output.parent.is_dir():
            raise WorkbenchError(f"cannot write {output}: name a file in a folder that exists")
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise WorkbenchError(f"{output} is also an input: write to another file")


def _note(text: str) -> None:
    print(text, file=sys.stderr)
