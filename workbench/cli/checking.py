"""`workbench check`, `triage` and `bench`."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import workbench
from workbench.cli.common import given, load_modules, note, write_bug_report
from workbench.cli.inputs import read, shapes
from workbench.support import files


def check(options: Namespace) -> int:
    """Check an op or an ONNX model against its reference, or that MLIR runs."""
    from workbench.checking import end_to_end
    from workbench.checking.oracle.under_test import unknown
    from workbench.support.sources.load import ONNX_SUFFIXES

    subject, inputs = _subject(options)
    if options.e2e:
        files.require_new(options.e2e)
        end_to_end.require_aten(subject)
    names = "targets", "runner", "repairs", "cases", "budget", "seconds", "seed", "jobs", "timeout"
    chosen = given(options, *names, "rtol", "atol", "decompose", "opt")
    if isinstance(subject, Path) and subject.suffix.lower() not in ONNX_SUFFIXES:
        files.read_bytes(subject)  # a file that is missing is no fault found
        chosen["reference"] = unknown
    report = workbench.check(subject, *inputs, shapes=shapes(options.shape), **chosen)
    print(report.to_json() if options.json else report)
    if options.bug_report and (report.causes or report.upstream_faults or report.without_reference):
        write_bug_report(report, options.bug_report)
    if options.e2e:
        report.e2e_tests(options.e2e)
        note(f"wrote {options.e2e}")
    return 0 if report.ok else 1 if report.failures else 3


def triage(options: Namespace) -> int:
    """List all that stands between a model and a correct result."""
    load_modules(options)
    names = "target", "runner", "decompose", "timeout", "seed", "jobs", "rtol", "atol"
    chosen = given(options, *names)
    inputs = read(options.input, options.file)
    found = workbench.triage(options.file, *inputs, shapes=shapes(options.shape), **chosen)
    print(found.to_json() if options.json else found)
    return 0 if found.ok else 1 if found.findings else 3


def bench(options: Namespace) -> int:
    """Time an op or an ONNX model beside eager torch, ONNX Runtime and upstream's lowering."""
    subject, inputs = _subject(options)
    chosen = given(options, "sizes", "threads", "dynamic", "timeout", "opt")
    benchmark = workbench.bench(subject, *inputs, runner=options.runner, **chosen)
    print(benchmark.to_json() if options.json else benchmark)
    return 0 if benchmark.ok else 1


def _subject(options: Namespace) -> tuple[Any, list]:
    from workbench.core import registry
    from workbench.support.sources.load import SUFFIXES

    load_modules(options)
    is_file = options.subject.lower().endswith(SUFFIXES) or os.path.isfile(options.subject)
    subject = Path(options.subject) if is_file else registry.find_op(options.subject)
    return subject, read(options.input, subject)
