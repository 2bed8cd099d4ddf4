"""`workbench emit`, `compile`, `run` and `export`."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import workbench
from workbench.cli.common import STANDARD_STREAM, given, load_modules, note
from workbench.cli.inputs import in_order, paths, read
from workbench.errors import WorkbenchError
from workbench.support import files

if TYPE_CHECKING:
    from workbench.core.program import Program


def emit(options: Namespace) -> None:
    """Lower a file to a target, and print the MLIR."""
    from workbench.tools import lit

    _keep_apart([options.output], [options.file, *options.load])
    is_of_prototype = options.lit and options.load and not options.opt
    if is_of_prototype:
        options.target = "torch"
    elif options.lit:
        options.decompose = False  # torch-mlir-opt has none of ours
    program = _program(options, "keep")
    if is_of_prototype:
        stages = program.stages["imported"], program.stages["decomposed"]
        text = lit.from_prototype(*(stage.split("// -----\n") for stage in stages))
    elif options.lit:
        text = lit.for_upstream(program.stages["imported"], program.target, options.opt)
    else:
        text = program.mlir
        for flag in program.iree_flags:
            note(f"note: iree-compile needs {flag} for this text")
    if options.output == STANDARD_STREAM:
        sys.stdout.write(text)
    else:
        files.write_atomically(options.output, text.encode())
    if program.tosa:
        note(f"note: needs {program.tosa}")
    _note_dropped_checks(program)


def compile(options: Namespace) -> None:
    """Compile a file with IREE, as the iree runner does. Other flags go to iree-compile."""
    _keep_apart([options.output], [options.file, *options.load])
    program = _program(options)
    chosen = given(options, "function", "optimize")
    files.write_atomically(options.output, program.vmfb(*options.flags, **chosen))
    _note_dropped_checks(program)
    signature = program.signature(options.function)
    inputs = [f"--input=@input{n}.npy" for n in range(len(signature.inputs))]
    for n, scalar in ((n, t) for n, t in enumerate(signature.inputs) if t.scalar):
        inputs[n] = f"--input={'1.0' if scalar.dtype == 'float64' else '1'}"
    named = (flag.partition("=")[2] for flag in options.flags if "-hal-target-device=" in flag)
    device = next((name for name in named if name != "local"), "local-task")
    note(f"wrote {options.output}, which holds {signature}")
    note("save each input with numpy.save, and then run:")
    words = [f"--module={options.output}", f"--device={device}", f"--function={signature.name}"]
    print(shlex.join(["iree-run-module", *words, *inputs]))


def _note_dropped_checks(program: "Program") -> None:
    for message in program.dropped_checks:
        note(f"note: {program.target} cannot assert, so nothing checks for: {message}")


def export(options: Namespace) -> None:
    """Write the files of a pull request for torch-mlir, from decompositions that pass."""
    from workbench.core import registry
    from workbench.tools.export import run

    load_modules(options)
    for path in run.export([*map(registry.find_op, options.ops)], options.output):
        note(f"wrote {path}")


def run(options: Namespace) -> None:
    """Compile a file, and run it on inputs from files."""
    from workbench.cli import npy
    from workbench.support import tensors

    if options.output == [STANDARD_STREAM]:
        options.output = []
    _keep_apart(options.output, [options.file, *options.load, *paths(options.input)])
    inputs = in_order(read(options.input, options.file), options.file)
    run = _program(options).compile(options.runner, function=options.function)
    if options.output and len(set(options.output)) != len(run.signature.results):
        raise WorkbenchError(f"{run.signature} needs a different --output file for each result")
    results = [tensors.to_numpy(result) for result in tensors.leaves(run(*inputs))]
    for position, result in enumerate(results):
        if options.output:
            npy.write(options.output[position], result)
        else:
            print(f"result {position}: {result.dtype}{list(result.shape)}\n{result}")


def _program(options: Namespace, *more: str) -> "Program":
    source = options.file
    if source == STANDARD_STREAM:
        if sys.stdin.isatty():
            note("(reading MLIR from standard input; Ctrl-D ends it)")
        source = sys.stdin.buffer.read()
    load_modules(options)
    names = "target", "decompose", "timeout", "repairs", "opt"
    return workbench.emit(source, **given(options, *names, *more))


def _keep_apart(outputs: list[Path], inputs: list[Path]) -> None:
    """Refuse before any work, so that no result is written when another cannot be."""
    for output in outputs:
        if output == STANDARD_STREAM:
            continue
        if output.is_dir() or not output.parent.is_dir():
            raise WorkbenchError(f"cannot write {output}: name a file in a folder that exists")
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise WorkbenchError(f"{output} is also an input: write to another file")
