"""The op and the line at which a wrong result arises."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from workbench.checking.oracle import references
from workbench.checking.oracle.compare import of_one
from workbench.checking.oracle.named_values import named_steps
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import PROTOTYPE, Cause, Configuration, Outcome, in_words
from workbench.checking.oracle.rounding import Rounding
from workbench.core.tracing import markers
from workbench.errors import Origin
from workbench.support import frames
from workbench.support.process import jobs
from workbench.support.sources.load import onnx_model
from workbench.support.tensors import as_tensors, tensors_in
from workbench.support.torch_private.eager import OnCall

_STOCK_FAULT = "with workarounds it is correct, so it uses an op that stock torch-mlir gets wrong"

Call = tuple[str, tuple, int]  # an op, the lines that called it, and which such call it is


class _Recorder(OnCall):
    """Each tensor that the user's own lines make, by a key that eager and traced runs share."""

    def __init__(self) -> None:
        super().__init__(self._record)
        self.values: dict[Call, torch.Tensor] = {}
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
                self.values[step] = value.clone()
        return returned


def _op_name(func: Callable) -> str:
    name = getattr(func, "__name__", "").partition(".")[0].strip("_")
    name = {"getitem": "indexing", "floordiv": "floor_divide", "mod": "remainder"}.get(name, name)
    return f"aten.{name}" if hasattr(torch.ops.aten, name) else name


def _recorded(function: Callable, inputs: tuple) -> dict[Call, torch.Tensor]:
    recorder = _Recorder()

    def call_traced_function(*args: Any) -> Any:  # `frames` looks no further out than this name
        with recorder:
            return function(*args)

    references.call(call_traced_function, inputs)
    return recorder.values


def blame(oracle: Oracle, failure: Outcome) -> Cause:
    cause = Cause(failure, origin=failure.origin)
    with contextlib.suppress(Exception):  # the failure stands, with or without its place
        if not failure.config.compiler.is_ours and oracle.tested.is_op:
            cause = _beside_others(oracle, cause)
        elif failure.verdict == "wrong":
            locate = _in_prototype if failure.target == PROTOTYPE else _in_compiled
            cause = locate(oracle, cause)
    with contextlib.suppress(Exception):
        traced_on = failure.traced_on or failure.inputs
        bounds = {"rtol": oracle.tolerance.rtol, "atol": oracle.tolerance.atol}
        repro = oracle.programs.repro(failure.config, failure.inputs, traced_on, bounds)
        cause = dataclasses.replace(cause, repro=repro)
    return dataclasses.replace(cause, arguments=[a.name for a in oracle.tested.arguments])


def _beside_others(oracle: Oracle, cause: Cause) -> Cause:
    """C++ has no lines to blame. But the prototype can be asked, and so can our workarounds."""
    failure, lines = cause.smallest, []
    for name in list(oracle.tested.prototypes)[:1]:
        config = Configuration(PROTOTYPE, name, exactness=failure.config.exactness)
        verdict = oracle.attempt(config, failure.inputs).verdict
        lines.append(f"in Python, the prototype {name}: {in_words(verdict)}")
    compiler = failure.config.compiler
    if compiler.opt and not compiler.opt.is_build and failure.verdict != "timed out":
        config = failure.config.with_workarounds(True)
        if oracle.attempt(config, failure.inputs, failure.traced_on).status == "passed":
            lines.append(_STOCK_FAULT)
    return dataclasses.replace(cause, explanation="\n".join(lines))


def _in_prototype(oracle: Oracle, cause: Cause) -> Cause:
    """There is no intermediate value to compare with, so the reader gets them all."""
    failure = cause.smallest
    prototype = oracle.tested.prototypes[failure.config.runner]
    defined = frames.definition(prototype)
    ran = dict.fromkeys(lines[0] for _, lines, _ in _recorded(prototype, failure.inputs))
    values = references.call(functools.partial(named_steps, prototype), failure.inputs)
    words = f"{Origin(defined).describe()}\nwhich made these values, in this order:"
    return Cause(failure, 1, "", Origin((*defined, *ran)), words.strip(), values)


def _in_compiled(oracle: Oracle, cause: Cause) -> Cause:
    """Compile a program that returns every intermediate value, and find the first that differs."""
    failure = cause.smallest
    config, inputs, traced_on = failure.config, failure.inputs, failure.traced_on or failure.inputs
    if oracle.tested.is_traced_whole(inputs):
        function: Any = oracle.tested.function_for(config.target)
        in_eager_mode = _recorded(function, inputs)
        steps: list[Call] = []

        def every_value(*args: Any) -> list:
            with _Recorder() as recorder:
                function(*args)
            steps[:] = [step for step in recorder.values if step in in_eager_mode]
            return [recorder.values[step] for step in steps]

        def reference(*args: Any) -> list:
            return list(map(_recorded(function, args).get, steps))

        program = oracle.programs.emit(config, traced_on, every_value)
        in_float64 = references.in_float64(reference)
        places = [(op, Origin(lines)) for op, lines, _ in steps]
    elif model := onnx_model(oracle.tested.source(traced_on, config.dynamic)[0]):
        job = "onnx.read.with_every_value", model.SerializeToString()
        model, places = jobs.call(*job, stage="load", timeout=oracle.timeout)
        program, inputs = oracle.programs.emit(config, traced_on, model), (*tensors_in(inputs),)
        reference = references.onnx_runtime(model, oracle.timeout)
        in_float64 = references.onnx_in_float64(model, oracle.timeout)
    else:
        return cause
    actual = as_tensors(program.compile(config.runner)(*tensors_in(inputs)))
    expected = as_tensors(reference(*inputs))
    tolerance = oracle.tolerance._replace(
        measured=Rounding(reference, in_float64, inputs, expected)
    )
    for n, ((op, origin), got, wanted) in enumerate(zip(places, actual, expected, strict=True)):
        if words := of_one(got, wanted, tolerance, n, op):
            return Cause(failure, 1, op, origin, f"the first value that differs: {words}")
    return cause
