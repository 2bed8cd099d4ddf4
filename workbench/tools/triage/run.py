"""`wb.triage`: all that stands between a model and a correct result."""

import inspect
import os
from collections import Counter
from typing import Any

from workbench.checking import check
from workbench.checking.cases.model_inputs import Shapes
from workbench.checking.cases.remembered import inputs_in
from workbench.checking.oracle.compare import Tolerance
from workbench.checking.oracle.outcome import Configuration
from workbench.core.calling import Keywords, by_position
from workbench.core.external import compiler_for
from workbench.core.lowering import require_traced
from workbench.core.tracing.source import is_torch
from workbench.errors import Stopped, WorkbenchError
from workbench.support import tensors
from workbench.support.common.targets import JIT, LINALG, checked_runners, checked_targets
from workbench.support.process.jobs import time_limit
from workbench.support.sources.load import as_path, onnx_model
from workbench.tools.triage import findings, of_mlir, of_onnx, of_torch
from workbench.tools.triage.findings import Triage
from workbench.tools.triage.graph import Graph
from workbench.tools.triage.reduction import Reduction
from workbench.tools.triage.tester import Options

OP_SECONDS = 60.0  # for each step of one op alone


def triage(
    source: Any,
    *inputs: Any,
    target: str = LINALG.name,
    dynamic: Any = False,
    runner: str = JIT.name,
    decompose: bool = True,
    shapes: Shapes | None = None,
    seed: int = 0,
    timeout: float | None = None,
    jobs: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    kwargs: Keywords = None,
) -> Triage:
    """Try each distinct op of `source` alone, on the values that the reference gave it there.

    Then the whole is tried, and what fails only in context is cut to the shortest sequence.
    `source` is anything that `emit` takes. The inputs of an ONNX model may be one dict by name.
    Missing inputs of a model or of MLIR are generated, in `shapes` if you give those.
    `kwargs` are the keyword arguments of a torch model.
    `decompose=False` asks what upstream alone makes of the model.
    """
    (target,), (runner,) = checked_targets([target]), checked_runners([runner])
    time_limit(timeout)  # refuses a bad one
    check.require_valid(jobs=jobs, rtol=rtol, atol=atol)
    require_traced(source, dynamic)
    given, inputs, dynamic = by_position(source, inputs, kwargs, dynamic)
    is_set = timeout or os.environ.get("WORKBENCH_TIMEOUT")
    options = Options(
        Configuration(target, runner, compiler=compiler_for(decompose)),
        timeout,
        timeout if is_set else OP_SECONDS,
        Tolerance(rtol=rtol, atol=atol),
        check.default_jobs() if jobs is None else jobs,
    )
    graphs = graphs_of(given, inputs, target, dynamic, shapes, seed, timeout)
    check.warm_up()
    reductions = [Reduction(graph, options) for graph in graphs]
    try:
        for reduction in reductions:
            reduction.run()
    except KeyboardInterrupt:
        reductions[0].notes.append("it was stopped, and this is what it had found")
        reductions[0].is_proven = False
        raise Stopped(_result(source, target, reductions)) from None
    return _result(source, target, reductions)


def graphs_of(
    source: Any,
    inputs: tuple,
    target: str = LINALG.name,
    dynamic: Any = False,
    shapes: Shapes | None = None,
    seed: int = 0,
    timeout: float | None = None,
) -> list[Graph]:
    """One for each of its functions."""
    if is_torch(source):
        if shapes:
            raise WorkbenchError("shapes are those of a file's inputs: pass the inputs here")
        return [of_torch.of_source(source, inputs, dynamic, target)]
    inputs = inputs or (() if shapes else inputs_in(source))
    if (model := onnx_model(source)) is not None:
        return [of_onnx.of_model(model, inputs, shapes, seed, target, timeout)]
    return of_mlir.of_source(source, inputs, shapes, seed, target, timeout)


def _result(source: Any, target: str, reductions: list[Reduction]) -> Triage:
    counts = sum((reduction.counts for reduction in reductions), Counter())
    notes = list(dict.fromkeys(note for reduction in reductions for note in reduction.notes))
    if untried := counts.pop("untried", 0):
        notes.append(f"{untried} op(s) were NOT tried, since nothing is known of an operand")
    if random := sorted(
        {s.op for reduction in reductions for s in reduction.graph.ops if s.role == "random"}
    ):
        notes.append(f"only the shape and the dtype of {', '.join(random)} can be compared")
    whole = reductions[0].graph.whole if reductions else None
    given = tensors.tensors_in(whole.inputs if whole else ())
    name = source.__name__ if inspect.isroutine(source) else "the model"
    return Triage(
        path.name if (path := as_path(source)) else name,
        target,
        findings.merged(finding for reduction in reductions for finding in reduction.findings()),
        bool(reductions) and all(reduction.is_proven for reduction in reductions),
        dict(counts),
        ", ".join(str(tensors.type_of(x)) for x in given),
        notes,
    )
