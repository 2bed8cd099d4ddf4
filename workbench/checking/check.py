"""`wb.check`: the reference, the prototype and the compiled code, side by side."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from workbench.checking.cases.model_inputs import Shapes
from workbench.checking.cases.remembered import inputs_in
from workbench.checking.causes import find_causes
from workbench.checking.oracle.blame import blame
from workbench.checking.oracle.compare import Tolerance
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import NO_REFERENCE, Cause, Configuration
from workbench.checking.oracle.under_test import UnderTest, find
from workbench.checking.report import Report
from workbench.checking.search import Search
from workbench.core import registry
from workbench.core.calling import Keywords, by_position
from workbench.core.external import Opt, compiler_for
from workbench.core.tracing.source import traced_source
from workbench.errors import Stopped, WorkbenchError
from workbench.support import progress, schemas
from workbench.support.common.targets import (
    TARGETS,
    checked_runners,
    checked_targets,
    lowered_targets,
)
from workbench.support.process.jobs import positive
from workbench.support.process.pool import Pool

DEFAULT_CASES, DEFAULT_BUDGET = 12, 24
GENERATED_STEP_SECONDS = 30.0  # a generated case is small, and there are many
_MOST_JOBS = 8

observers: list[Callable[[Oracle, Report], None]] = []  # told of each check that ends


def check(
    subject: Any,
    *inputs: Any,
    targets: Iterable[str] | None = None,
    runner: str | Iterable[str] = "jit",
    dynamic: Any = None,
    cases: int | None = None,
    seed: int = 0,
    reference: Callable | None = None,
    timeout: float | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    repairs: bool = True,
    jobs: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    decompose: bool = True,
    opt: Opt = None,
    shapes: Shapes | None = None,
    kwargs: Keywords = None,
) -> Report:
    """Compare by shape, dtype and value with eager torch, or with ONNX Runtime for a model.

    `subject` is a decomposition or its op, or any source that `emit` takes. MLIR needs a
    `reference`. Without `inputs`, `cases` says how many of an op's registered cases are compiled,
    and `budget` how many others: PyTorch's or ONNX's samples, and variations. `seconds` stops a
    check early. A model's inputs may be one dict by name. Missing ones are generated, in `shapes`.
    `kwargs` are the keyword arguments of a torch model.

    By default every target is tried with static shapes, and an op on linalg with `?` shapes too.
    `repairs=False` turns off the workbench's workarounds for upstream's faults. `rtol` and `atol`
    take the place of the tolerance for floats that is otherwise measured.

    An op is checked as `emit` lowers it, or with `decompose=False` as stock torch-mlir does. `opt`
    checks your build of `torch-mlir-opt`, or any command from IR to IR, beside the prototype.
    """
    runners = checked_runners(runner)
    require_valid(cases, budget, jobs, rtol, atol)
    deadline = time.monotonic() + (math.inf if seconds is None else positive("seconds", seconds))
    required = [] if targets is None else checked_targets(targets)
    compiler = compiler_for(decompose, repairs, opt)
    subject, inputs, dynamic = by_position(subject, inputs, kwargs, dynamic)
    tested = find(
        subject, reference, required or lowered_targets(), timeout, compiler, bool(inputs)
    )
    if missing := [target for target in required if target not in tested.tables]:
        raise WorkbenchError(f"this decomposition is not registered for {', '.join(missing)}")
    inputs = tested.by_position(inputs or (() if shapes else inputs_in(subject)), shapes)
    user_given = bool(inputs) or type(tested) is UnderTest
    own = [tested.checked(inputs)] if inputs else tested.own_cases(cases or DEFAULT_CASES, seed)
    if budget is None:
        budget = DEFAULT_BUDGET if tested.is_op and not inputs else 0
    if (
        not user_given
        and timeout is None
        and tested.is_op
        and "WORKBENCH_TIMEOUT" not in os.environ
    ):
        timeout = GENERATED_STEP_SECONDS
    if jobs is None:
        jobs = 0 if user_given and not budget else default_jobs()
    if jobs:
        warm_up()
    oracle = Oracle(tested, required, timeout, Tolerance(rtol=rtol, atol=atol))
    with contextlib.closing(Pool(oracle, jobs)) as pool, progress.notice() as show:
        search = Search(pool, seed, deadline, varied=bool(budget))
        search.notes += _left_out(subject, tested)
        search.show = show if budget else None  # a short check ends as soon
        with _reporting_if_stopped(search):
            if budget and not user_given and not compiler.opt:
                search.glance(own, configs_of(tested, own, runners, dynamic))
            samples = search.samples(len(own), budget) if budget and not user_given else []
            search.screen(own, samples, budget, user_given)
            search.run_eagerly()
            configs = configs_of(tested, search.cases, runners, dynamic)
            if compiler.opt and not required and (written := search.target_written()):
                configs = [config for config in configs if config.target == written]
                oracle.required = required = [written]
                pool.close()  # its forks have the oracle as it was
            if compiler.is_ours and any(o.status == "failed" for o in search.outcomes):
                search.notes.append("nothing was compiled, since it fails in eager mode")
            else:
                search.compile(configs)
            if time.monotonic() > deadline:  # a target that was never reached is not correct
                untried = {r.target for r in configs} - {o.target for o in search.outcomes}
                required = sorted({*required, *untried})
            causes, upstream = find_causes(pool, search.outcomes, search.limit)
    failing = {outcome.target for outcome in search.outcomes if outcome.status == "failed"}
    # A failure of compiled code on further values may turn out to be the prototype's.
    search.outcomes += [cause.smallest for cause in causes if cause.smallest.target not in failing]
    without_reference = [
        blame(oracle, o) for o in search.outcomes[:1] if o.detail.startswith(NO_REFERENCE)
    ]
    results = search.outcomes, required, causes, upstream, seed, search.notes
    report = Report(
        tested.name, *results, tested.others, without_reference, left_out=search.left_out
    )
    for observer in observers:
        observer(oracle, report)
    return report


def require_valid(
    cases: Any = None, budget: Any = None, jobs: Any = None, rtol: Any = None, atol: Any = None
) -> None:
    for name, value, least in [("cases", cases, 1), ("budget", budget, 0), ("jobs", jobs, 0)]:
        if value is not None and (not isinstance(value, int) or value < least):
            raise WorkbenchError(f"{name} must be a whole number of {least} or more, not {value!r}")
    for name, bound in [("rtol", rtol), ("atol", atol)]:
        if bound is not None and not (isinstance(bound, int | float) and 0 <= bound < math.inf):
            raise WorkbenchError(f"{name} must be a finite number of 0 or more, not {bound!r}")


def default_jobs() -> int:
    return min(os.cpu_count() or 1, _MOST_JOBS)


@contextlib.contextmanager
def _reporting_if_stopped(search: Search) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        failures = {o.symptom: o for o in reversed(search.outcomes) if o.status == "failed"}
        causes = [Cause(failure, origin=failure.origin) for failure in failures.values()]
        found = search.outcomes, search.oracle.required, causes, (), search.seed, search.notes
        raise Stopped(Report(search.tested.name, *found, is_stopped=True)) from None


def configs_of(
    tested: UnderTest, cases: list[tuple], runners: list[str], dynamic: Any
) -> list[Configuration]:
    configs, is_free = [], any(map(tested.chooses_shapes, cases))
    for target in tested.tables:
        both = dynamic is None and is_free and not TARGETS[target].is_static
        for shapes in (False, True) if both else (dynamic or False,):
            configs += [Configuration(target, name, shapes, tested.compiler) for name in runners]
    return configs


def _left_out(function: Any, tested: UnderTest) -> list[str]:
    entries = (e for e in registry.entries() if any(f is function for f in e.functions.values()))
    others = [name for entry in entries if (name := schemas.op_name(entry.op)) != tested.name]
    return [f"it also decomposes {name}, which is NOT checked here" for name in others]


@functools.cache
def warm_up() -> None:
    """The first trace in a process takes seconds, which each fork would otherwise spend again."""
    traced_source(lambda x: (x + 1)[x > 0].sum(), [torch.ones(2)], dynamic=True, keep=())
