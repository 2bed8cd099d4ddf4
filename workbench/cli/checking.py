"""`workbench check` and `workbench bench`."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import workbench
from workbench import files
from workbench.cli.common import given, load_modules, note, write_bug_report


def check(options: Namespace) -> int:
    """Check an op or an ONNX model against its reference, or that MLIR runs."""
    from workbench import registry
    from workbench.checking import end_to_end
    from workbench.checking.judging.subjects import unknown
    from workbench.compiler.load import ONNX_SUFFIXES

    subject, inputs = _subject(options)
    if options.e2e:
        files.require_new(options.e2e)
        end_to_end.require_aten(subject)
    names = "targets", "runner", "repairs", "cases", "budget", "seconds", "seed", "jobs", "timeout"
    chosen = given(options, *names, "rtol", "atol", "decompose", "opt")
    if isinstance(subject, Path) and subject.suffix.lower() not in ONNX_SUFFIXES:
        files.read_bytes(subject)  # a file that is missing is no fault found
        chosen["reference"] = unknown
    if inputs and not isinstance(subject, Path) and not registry.registration(subject):
        chosen["decompose"] = False  # with inputs, `check` would take the op for a function
    report = workbench.check(subject, *inputs, **chosen)
    print(report.to_json() if options.json else report)
    if options.bug_report and (report.causes or report.upstream_faults or report.unjudged):
        write_bug_report(report, options.bug_report)
    if options.e2e:
        report.e2e_tests(options.e2e)
        note(f"wrote {options.e2e}")
    return 0 if report.ok else 1 if report.failures else 3


def bench(options: Namespace) -> int:
    """Time an op or an ONNX model beside eager torch, ONNX Runtime and upstream's lowering."""
    subject, inputs = _subject(options)
    chosen = given(options, "sizes", "threads", "dynamic", "timeout", "opt")
    benchmark = workbench.bench(subject, *inputs, runners=options.runner, **chosen)
    print(benchmark.to_json() if options.json else benchmark)
    return 0 if benchmark.ok else 1


def _subject(options: Namespace) -> tuple[Any, list]:
    from workbench import npy, registry
    from workbench.compiler.load import SUFFIXES

    load_modules(options)
    inputs = [npy.read(path) for path in options.input]
    if options.subject.lower().endswith(SUFFIXES) or os.path.isfile(options.subject):
        return Path(options.subject), inputs
    return registry.find_op(options.subject), inputs
