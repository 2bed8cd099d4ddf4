"""`wb.check`: the reference, the prototype and the compiled code, side by side."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from workbench import progress, registry, schemas
from workbench.checking.cases.model_inputs import Shapes
from workbench.checking.cases.remembered import inputs_in
from workbench.checking.causes import find_causes
from workbench.checking.judging.blame import blame
from workbench.checking.judging.compare import Tolerance
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import OURS, UNJUDGED, Cause, Route
from workbench.checking.judging.subjects import Subject, find
from workbench.checking.pool import Pool
from workbench.checking.report import Report
from workbench.checking.search import Search
from workbench.compiler.load_torch import traced_source
from workbench.compiler.port import Opt, port_of
from workbench.errors import Stopped, WorkbenchError
from workbench.process.jobs import positive
from workbench.targets import TARGETS, checked_runners, checked_targets, lowered_targets

DEFAULT_CASES, DEFAULT_BUDGET = 12, 24
GENERATED_STEP_SECONDS = 30.0  # a generated case is small, and there are many
_MOST_JOBS = 8

observers: list[Callable[[Judge, Report], None]] = []  # told of each check that ends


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
) -> Report:
    """Compare by shape, dtype and value with eager torch, or with ONNX Runtime for a model.

    `subject` is a decomposition or its op, or any source that `emit` takes. MLIR needs a
    `reference`. Without `inputs`, an op is tried on the first `cases` of its own, and on `budget`
    more: PyTorch's or ONNX's samples, and variations. `seconds` stops a check early.
    A model's inputs may be one dict by name. Those that it lacks are made up, in `shapes` if given.

    By default every target is tried with static shapes, and an op on linalg with `?` shapes too.
    `repairs=False` lowers without the workbench's repairs of upstream's faults. `rtol` and `atol`
    take the place of the tolerance for floats that is otherwise measured.

    `decompose=False` checks upstream's own lowering, as does an op that has no decomposition.
    `opt` checks your build of `torch-mlir-opt`, or any command from IR to IR, beside the prototype.
    """
    runners = checked_runners(runner)
    require_valid(cases, budget, jobs, rtol, atol)
    deadline = time.monotonic() + (math.inf if seconds is None else positive("seconds", seconds))
    required = [] if targets is None else checked_targets(targets)
    whose: dict = {"decompose": decompose, "port": port_of(opt), "has_inputs": bool(inputs)}
    found = find(subject, reference, required or lowered_targets(), timeout, **whose)
    if missing := [target for target in required if target not in found.tables]:
        raise WorkbenchError(f"this decomposition is not registered for {', '.join(missing)}")
    inputs = found.by_position(inputs or (() if shapes else inputs_in(subject)), shapes)
    user_given = bool(inputs) or type(found) is Subject
    own = [found.checked(inputs)] if inputs else found.own_cases(cases or DEFAULT_CASES, seed)
    if budget is None:
        budget = DEFAULT_BUDGET if found.is_op and not inputs and not (cases and own) else 0
        budget = cases if cases and not own else budget
    if not user_given and timeout is None and found.is_op and "WORKBENCH_TIMEOUT" not in os.environ:
        timeout = GENERATED_STEP_SECONDS
    if jobs is None:
        jobs = 0 if user_given and not budget else default_jobs()
    if jobs:
        warm_up()
    judge = Judge(found, required, timeout, Tolerance(rtol=rtol, atol=atol))
    with contextlib.closing(Pool(judge, jobs)) as pool, progress.notice() as show:
        search = Search(pool, seed, deadline, varied=bool(budget))
        search.notes += _left_out(subject, found)
        search.show = show if budget else None  # a short check ends as soon
        with _reporting_if_stopped(search):
            if budget and not user_given and not found.port:
                search.glance(own, routes_of(found, own, runners, dynamic, repairs))
            samples = search.samples(len(own), budget) if budget and not user_given else []
            search.screen(own, samples, budget, user_given)
            search.run_eagerly()
            routes = routes_of(found, search.cases, runners, dynamic, repairs)
            if found.port and not required and (written := search.target_written()):
                routes = [route for route in routes if route.target == written]
                judge.required = required = [written]
                pool.close()  # its forks have the judge as it was
            search.compile(routes)
            if time.monotonic() > deadline:  # a target that was never reached is not right
                untried = {r.target for r in routes} - {o.target for o in search.outcomes}
                required = sorted({*required, *untried})
            causes, upstream = find_causes(pool, search.outcomes, search.limit)
    unjudged = [blame(judge, o) for o in search.outcomes[:1] if o.detail.startswith(UNJUDGED)]
    results = search.outcomes, required, causes, upstream, seed, search.notes
    report = Report(found.name, *results, found.others, unjudged, left_out=search.left_out)
    for observer in observers:
        observer(judge, report)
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
        found = search.outcomes, search.judge.required, causes, (), search.seed, search.notes
        raise Stopped(Report(search.subject.name, *found, is_stopped=True)) from None


def routes_of(
    subject: Subject, cases: list[tuple], runners: list[str], dynamic: Any, repairs: bool
) -> list[Route]:
    routes, is_free = [], any(map(subject.chooses_shapes, cases))
    repairs = repairs and subject.by == OURS
    for target in subject.tables:
        both = dynamic is None and is_free and not TARGETS[target].is_static
        for shapes in (False, True) if both else (dynamic or False,):
            routes += [Route(target, runner, shapes, repairs, by=subject.by) for runner in runners]
    return routes


def _left_out(function: Any, subject: Subject) -> list[str]:
    entries = (e for e in registry.entries() if any(f is function for f in e.functions.values()))
    others = [name for entry in entries if (name := schemas.op_name(entry.op)) != subject.name]
    return [f"it also decomposes {name}, which is NOT checked here" for name in others]


@functools.cache
def warm_up() -> None:
    """The first trace in a process takes seconds, which each fork would otherwise spend again."""
    traced_source(lambda x: (x + 1)[x > 0].sum(), [torch.ones(2)], dynamic=True, keep=())
