"""The op and the line at which a wrong result arises."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from workbench import frames, tensors
from workbench.checking.judging import references
from workbench.checking.judging.compare import as_tensors, brief, difference
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import PROTOTYPE, Cause, Outcome
from workbench.compiler.load import onnx_model
from workbench.errors import Origin, WorkbenchError
from workbench.process import jobs
from workbench.tensors import tensors_in
from workbench.torch_private.eager import OnCall
from workbench.tracing import markers

Call = tuple[str, tuple, int]  # an op, the lines that called it, and which such call it is


class _Recorder(OnCall):
    """Each tensor that the user's own lines make, by a key that eager and traced runs share."""

    def __init__(self) -> None:
        super().__init__(self._record)
        self.values: dict[Call, torch.Tensor] = {}
        self.makers: dict[int, tuple[Call, torch.Tensor]] = {}
        self._calls: Counter = Counter()

    def _record(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        returned = func(*args, **kwargs)
        name, tracing = _op_name(func), markers.current.get()
        if "empty" in name or "mark" in name or (tracing and tracing.depth):
            return returned
        for value in tensors_in(returned):
            if lines := frames.current_lines():
                self._calls[name, lines] += 1
                step = (name, lines, self._calls[name, lines])
                self.values[step], self.makers[id(value)] = value.clone(), (step, value)
        return returned


def _op_name(func: Callable) -> str:
    name = getattr(func, "__name__", "").partition(".")[0].strip("_")
    name = {"getitem": "indexing", "floordiv": "floor_divide", "mod": "remainder"}.get(name, name)
    return f"aten.{name}" if hasattr(torch.ops.aten, name) else name


def _recorded(function: Callable, inputs: tuple) -> tuple[_Recorder, Any]:
    recorder = _Recorder()

    def call_traced_function(*args: Any) -> Any:  # `frames` looks no further out than this name
        with recorder:
            return function(*args)

    return recorder, references.call(call_traced_function, inputs)


def blame(judge: Judge, failure: Outcome) -> Cause:
    cause = Cause(failure, origin=failure.origin)
    with contextlib.suppress(Exception):  # the failure stands, with or without its place
        if failure.verdict == "wrong":
            locate = _in_prototype if failure.target == PROTOTYPE else _in_compiled
            cause = locate(judge, cause)
    if failure.target != PROTOTYPE:
        with contextlib.suppress(WorkbenchError):
            ir = judge.programs.torch_ir(failure.route, failure.traced_on or failure.inputs)
            return dataclasses.replace(cause, ir=ir)
    return cause


def _in_prototype(judge: Judge, cause: Cause) -> Cause:
    """With no intermediate value to compare with, all that is sure is what made the result."""
    failure = cause.smallest
    prototype = judge.subject.prototypes[failure.route.runner]
    recorder, returned = _recorded(prototype, failure.inputs)
    pairs = zip(tensors.leaves(returned), *failure.results, strict=False)
    wrong = [value for value, got, wanted in pairs if difference([got], [wanted], [])]
    for value in [*wrong, *tensors.leaves(returned)]:
        if id(value) in recorder.makers:
            op, lines, _ = recorder.makers[id(value)][0]
            return Cause(failure, 1, op, Origin(lines), f"the result is made by {op}")
    return dataclasses.replace(cause, origin=Origin(frames.definition(prototype)))


def _in_compiled(judge: Judge, cause: Cause) -> Cause:
    """Compile a program that returns every intermediate value, and find the first that differs."""
    failure = cause.smallest
    route, inputs, traced_on = failure.route, failure.inputs, failure.traced_on or failure.inputs
    if function := judge.subject.traced_function(route.target):
        steps: list[Call] = []

        def every_value(*args: Any) -> list:
            with _Recorder() as recorder:
                function(*args)
            steps[:] = recorder.values
            return list(recorder.values.values())

        program = judge.programs.emit(route, traced_on, every_value)
        eager = _recorded(function, inputs)[0].values
        expected = [eager.get(step) for step in steps]
        places = [(op, Origin(lines)) for op, lines, _ in steps]
    elif model := onnx_model(judge.subject.source(traced_on, route.dynamic)[0]):
        job = "onnx.read.with_every_value", model.SerializeToString()
        model, nodes = jobs.call(*job, stage="load", timeout=judge.timeout)
        program = judge.programs.emit(route, traced_on, model)
        expected = references.onnx_runtime(model, judge.timeout)(*tensors_in(inputs))
        places = nodes
    else:
        return cause
    actual = as_tensors(program.compile(route.runner)(*tensors_in(inputs)))
    for (op, origin), got, wanted in zip(places, actual, expected, strict=True):
        if wanted is not None and difference([got], as_tensors(wanted), []):
            words = f"the first value that differs is that of {op}: "
            words += f"{brief(got)}, not {brief(wanted)}"
            return Cause(failure, 1, op, origin, words)
    return cause
