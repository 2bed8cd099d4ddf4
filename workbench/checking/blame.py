"""The op and the line at which a wrong result arises."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench import tensors
from workbench.checking import onnx_models, references, vary
from workbench.checking.compare import as_tensors, brief, difference
from workbench.checking.judge import Judge
from workbench.checking.outcome import PROTOTYPE, Cause, Outcome
from workbench.compiler.load import onnx_model
from workbench.compiler.tracing import frames, markers
from workbench.errors import Origin, WorkbenchError

Step = tuple[str, tuple, int]  # an op, the lines that called it, and which such call it is


class _Recorder(TorchFunctionMode):
    """Each tensor that the user's own lines make, by a key that eager and traced runs share."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Step, torch.Tensor] = {}
        self.makers: dict[int, tuple[Step, torch.Tensor]] = {}
        self._calls: Counter = Counter()

    def __torch_function__(
        self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        returned = func(*args, **(kwargs or {}))
        name, tracing = _op_name(func), markers.current.get()
        if "empty" in name or "mark" in name or (tracing and tracing.depth):
            return returned
        for value in filter(torch.is_tensor, tensors.leaves(returned)):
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
            cause = (
                _in_prototype(judge, cause)
                if failure.target == PROTOTYPE
                else _in_compiled(judge, cause)
            )
    if failure.target != PROTOTYPE:
        with contextlib.suppress(WorkbenchError):
            ir = judge.programs.torch_ir(failure.way, failure.traced_on or failure.inputs)
            return dataclasses.replace(cause, ir=ir)
    return cause


def _in_prototype(judge: Judge, cause: Cause) -> Cause:
    """With no intermediate value to compare with, all that is sure is what made the result."""
    failure = cause.smallest
    recorder, returned = _recorded(judge.subject.prototypes[failure.way.runner], failure.inputs)
    pairs = zip(tensors.leaves(returned), *failure.results, strict=False)
    wrong = [value for value, got, wanted in pairs if difference([got], [wanted], [])]
    for value in [*wrong, *tensors.leaves(returned)]:
        if id(value) in recorder.makers:
            op, lines, _ = recorder.makers[id(value)][0]
            return Cause(failure, 1, op, Origin(lines), f"the result is made by {op}")
    return dataclasses.replace(cause, origin=judge.subject.definition(failure.way.runner))


def _in_compiled(judge: Judge, cause: Cause) -> Cause:
    """Compile a program that returns every intermediate value, and find the first that differs."""
    failure = cause.smallest
    way, inputs, traced_on = failure.way, failure.inputs, failure.traced_on or failure.inputs
    if function := judge.subject.traced_function(way.target):
        steps: list[Step] = []

        def every_value(*args: Any) -> list:
            with _Recorder() as recorder:
                function(*args)
            steps[:] = recorder.values
            return list(recorder.values.values())

        program = judge.programs.emit(way, traced_on, every_value)
        eager = _recorded(function, inputs)[0].values
        expected = [eager.get(step) for step in steps]
        places = [(op, Origin(lines)) for op, lines, _ in steps]
    elif model := onnx_model(judge.subject.source(traced_on, way.dynamic)[0]):
        model, nodes = onnx_models.with_every_value(model)
        program = judge.programs.emit(way, traced_on, model)
        expected = list(
            as_tensors(references.onnx_runtime(model, judge.timeout)(*vary.tensors_of(inputs)))
        )
        places = [(op, Origin(names=(name,))) for op, name in nodes]
    else:
        return cause
    actual = as_tensors(program.compile(way.runner)(*vary.tensors_of(inputs)))
    for (op, origin), got, wanted in zip(places, actual, expected, strict=True):
        if wanted is not None and difference([got], as_tensors(wanted), []):
            words = (
                f"the first value that differs is that of {op}: {brief(got)}, not {brief(wanted)}"
            )
            return Cause(failure, 1, op, origin, words)
    return cause
