"""`wb.triage`: all that stands between a model and a right result."""

import inspect
import os
from collections import Counter
from typing import Any

from workbench import tensors
from workbench.checking import check
from workbench.checking.cases.model_inputs import Shapes
from workbench.checking.cases.remembered import inputs_in
from workbench.checking.judging.compare import Tolerance
from workbench.checking.judging.outcome import OURS, UPSTREAM, Route
from workbench.compiler.load import as_path, onnx_model
from workbench.compiler.load_torch import is_torch
from workbench.compiler.lower import require_traced
from workbench.errors import Stopped, WorkbenchError
from workbench.process.jobs import time_limit
from workbench.targets import JIT, LINALG, checked_runners, checked_targets
from workbench.triaging import findings, of_mlir, of_onnx, of_torch
from workbench.triaging.findings import Triage
from workbench.triaging.graph import Graph
from workbench.triaging.hunt import Hunt
from workbench.triaging.trials import Options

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
) -> Triage:
    """Try each distinct op of `source` alone, on the values that the reference gave it there.

    Then the whole is tried, and what fails only in context is cut down to the least run of ops.
    `source` is anything that `emit` takes. The inputs of an ONNX model may be one dict by name.
    Those that a model or MLIR lacks are made up, in `shapes` if given.
    `decompose=False` asks what upstream alone makes of the model.
    """
    (target,), (runner,) = checked_targets([target]), checked_runners([runner])
    time_limit(timeout)  # refuses a bad one
    check.require_valid(jobs=jobs, rtol=rtol, atol=atol)
    require_traced(source, dynamic)
    is_set = timeout or os.environ.get("WORKBENCH_TIMEOUT")
    options = Options(
        Route(target, runner, repairs=decompose, by=OURS if decompose else UPSTREAM),
        timeout,
        timeout if is_set else OP_SECONDS,
        Tolerance(rtol=rtol, atol=atol),
        check.default_jobs() if jobs is None else jobs,
    )
    graphs = graphs_of(source, inputs, target, dynamic, shapes, seed, timeout)
    check.warm_up()
    hunts = [Hunt(graph, options) for graph in graphs]
    try:
        for hunt in hunts:
            hunt.run()
    except KeyboardInterrupt:
        hunts[0].notes.append("it was stopped, and this is what it had found")
        hunts[0].is_proven = False
        raise Stopped(_result(source, target, hunts)) from None
    return _result(source, target, hunts)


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


def _result(source: Any, target: str, hunts: list[Hunt]) -> Triage:
    counts = sum((hunt.counts for hunt in hunts), Counter())
    notes = list(dict.fromkeys(note for hunt in hunts for note in hunt.notes))
    if untried := counts.pop("untried", 0):
        notes.append(f"{untried} op(s) were NOT tried, since nothing is known of an operand")
    if random := sorted({s.op for hunt in hunts for s in hunt.graph.ops if s.role == "random"}):
        notes.append(f"only the shape and the dtype of {', '.join(random)} can be compared")
    whole = hunts[0].graph.whole if hunts else None
    given = tensors.tensors_in(whole.inputs if whole else ())
    name = source.__name__ if inspect.isroutine(source) else "the model"
    return Triage(
        path.name if (path := as_path(source)) else name,
        target,
        findings.merged(finding for hunt in hunts for finding in hunt.findings()),
        bool(hunts) and all(hunt.is_proven for hunt in hunts),
        dict(counts),
        ", ".join(str(tensors.type_of(x)) for x in given),
        notes,
    )
