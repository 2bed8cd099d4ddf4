"""`workbench emit` and `workbench run`."""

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
    if options.lit:
        options.decompose = False  # torch-mlir-opt has none of ours
    program = _program(options, "keep")
    imported = program.stages["imported"] if options.lit else ""
    text = lit.for_upstream(imported, program.target, options.opt) if imported else program.mlir
    if options.output == STANDARD_STREAM:
        sys.stdout.write(text)
    else:
        files.write_atomically(options.output, text.encode())
    if program.tosa:
        note(f"note: needs {program.tosa}")
    for message in program.dropped_checks:
        note(f"note: {program.target} cannot assert, so nothing checks for: {message}")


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
