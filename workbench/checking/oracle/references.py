"""The correct answers: eager torch, and ONNX Runtime."""

import contextlib
import copy
import functools
import resource
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import onnx
import psutil
import torch

from workbench.checking.cases import onnx_models
from workbench.checking.oracle import conventions, perturbation
from workbench.core import registry
from workbench.core.tracing.control.api import deadline, redirected
from workbench.errors import Diagnostic, NoReference, Origin, Refusal, WorkbenchError
from workbench.support import frames, tensors
from workbench.support.common.onnx_graph import reads
from workbench.support.common.records import EVALUATOR
from workbench.support.process import jobs
from workbench.support.sources import weights
from workbench.support.tensors import as_tensors, map_tensors, tensors_in
from workbench.support.torch_private.eager import Intercept

_HURRIED_SECONDS, _LOOP_SECONDS = 0.3, 3.0
# onnx.reference loops in Python, so it gets only a small case, and little time.
_OTHERS_BYTES, _OTHERS_SECONDS = 2**20, 10.0
_USUAL = {
    torch.float32: [torch.float16, torch.bfloat16, torch.float64],
    torch.int32: [torch.int8, torch.int16],
}
latest = ContextVar("latest", default="")  # the name of the reference that last ran a model
_hurried = ContextVar("hurried", default=False)
_passed_over = ContextVar("passed_over", default="")


class Rule(NamedTuple):
    """An op's own comparison, for the results at `positions`, which that op gave for `args`."""

    compare: Callable[..., Any]
    positions: Sequence[int]
    args: Sequence
    kwargs: dict[str, Any]


def call(function: Callable, inputs: Sequence, pure: bool = False) -> Any:
    """On copies with the same strides. If it must be `pure`, writing to one is an error."""
    copies = map_tensors(list(inputs), lambda _, x: copy.deepcopy(x.detach()))
    versions = tensors.versions(copies)
    with torch.no_grad(), redirected(), warnings.catch_warnings(action="ignore"):
        returned = function(*copies)
    if returned is NotImplemented:
        raise Refusal("the function returns NotImplemented")
    if pure and tensors.versions(copies) != versions:
        where = Diagnostic("defined", Origin(frames.definition(function)))
        raise WorkbenchError("it writes to its argument: work on a clone", [where])
    return returned


def in_float64(function: Callable) -> Callable:
    """`function` with every float widened, those of a module's weights too."""
    widen = functools.partial(_map_floats, torch.Tensor.double)

    def widened(*inputs: Any) -> Any:
        wide, default = widen(inputs), torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)  # in which an op computes on integers
        try:
            with Intercept(lambda op, args, kwargs: widen(op(*widen(args), **widen(kwargs)))):
                return function(*wide)
        finally:
            torch.set_default_dtype(default)

    return widened


def _map_floats(change: Callable, values: Any) -> Any:
    return map_tensors(values, lambda _, x: change(x) if x.is_floating_point() else x)


def exactness(function: Callable, cases: Sequence[tuple]) -> str:
    """Found by trying random floats: "equal" if the op only picks among its inputs' values, "bits"
    if it also picks without looking at them, and otherwise "close".
    """
    generator = torch.Generator().manual_seed(0)
    evidence, blind = 0, True

    def scramble(x: torch.Tensor) -> torch.Tensor:  # exact, and far from keeping the order
        return torch.where(x.abs() > 0.7, -2 * x, x)

    def floats(values: Any) -> torch.Tensor:
        found = [x.flatten().double() for x in tensors_in(values) if x.is_floating_point()]
        return torch.cat([torch.zeros(1, dtype=torch.float64), *found])

    for case in cases:
        case = _map_floats(lambda x: torch.randn(x.shape, generator=generator).to(x.dtype), case)
        with contextlib.suppress(Exception):
            results = floats(as_tensors(call(function, case)))
            if not torch.isin(results, floats(case)).all():
                return "close"
            scrambled = floats(as_tensors(call(function, _map_floats(scramble, case))))
            blind &= torch.equal(scrambled, scramble(results))
            evidence += int(results.count_nonzero()) if floats(case).numel() > 2 else 0
    return "close" if evidence < 2 else "bits" if blind else "equal"


@contextlib.contextmanager
def limited() -> Iterator[None]:
    """Little memory and time, for made-up inputs, which may be taken for sizes or counts."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = getattr(psutil.Process().memory_info(), "data", 0)
    token, until = _hurried.set(True), deadline.set(time.monotonic() + _LOOP_SECONDS)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (used + 2**31, before[1]) if used else before)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
        _hurried.reset(token)
        deadline.reset(until)


@contextlib.contextmanager
def asking_the_other(usual: str) -> Iterator[None]:
    """A model is run by whichever of ONNX's two references does not have that name."""
    token = _passed_over.set(usual)
    try:
        yield
    finally:
        _passed_over.reset(token)


def eager(function: Callable, inputs: Sequence) -> tuple[Any, list[Rule]]:
    """What it returns, and the rules of the ops whose results are returned as they are."""
    comparisons = {entry.op: entry.compare for entry in registry.entries() if entry.compare}
    calls: list[tuple] = []

    def record(op: Any, args: tuple, kwargs: dict) -> Any:
        results = op(*args, **kwargs)
        if compare := comparisons.get(op) or conventions.tie_rule(op):
            calls.append((compare, tensors.leaves(results), args, kwargs))
        if isinstance(results, tuple) and (of_indices := conventions.tie_rule(op, True)):
            calls.append((of_indices, results[1:], args, kwargs))  # in case the values are dropped
        return results

    def recorded(*args: Any) -> Any:
        with Intercept(record):
            return function(*args)

    returned = call(recorded, inputs)
    leaves = (leaf for leaf in tensors.leaves(returned) if leaf is not None)
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    rules = [
        Rule(compare, [positions[id(result)] for result in results], args, kwargs)
        for compare, results, args, kwargs in calls
        if all(id(result) in positions for result in results)
    ]
    return returned, rules


def with_prototypes(function: Callable, table: Mapping[Any, Callable]) -> Callable:
    """`function`, run eagerly with each decomposition in its op's place."""

    def in_its_place(op: Any, args: tuple, kwargs: dict) -> Any:
        results = table.get(op, op)(*args, **kwargs)
        return op(*args, **kwargs) if results is NotImplemented else results

    def substituted(*args: Any) -> Any:
        with Intercept(in_its_place):
            return function(*args)

    substituted.__wrapped__ = function  # type: ignore[attr-defined]
    return substituted


def onnx_runtime(model: Any, timeout: float | None) -> Callable:
    bare, held = weights.of_model(model)
    serialized = bare.SerializeToString()

    def run(*inputs: Any) -> list:
        if _passed_over.get():
            return _by_the_other(bare, inputs, [*held.values()])
        results, name = _run_model("reference", serialized, inputs, [*held.values()], timeout)
        latest.set(name)
        return results

    return run


def _by_the_other(model: Any, inputs: Sequence, held: list) -> list:
    """Where ONNX Runtime lacks a kernel for a type, it may have one for a more usual type."""
    given = [*tensors.leaves(inputs), *held]
    if model.ByteSize() + sum(getattr(x, "nbytes", 0) for x in given) > _OTHERS_BYTES:
        raise NoReference("the case is too large for a second reference")
    job = "evaluated_if_valid"
    if _passed_over.get() == EVALUATOR:
        job, usual = "run_if_possible", {old: new for new, olds in _USUAL.items() for old in olds}
        inputs = map_tensors(inputs, lambda _, x: x.to(usual.get(x.dtype, x.dtype)))
        for new, olds in _USUAL.items():
            model = onnx_models.retyped(model, olds, new)
    return _run_model(job, model.SerializeToString(), inputs, held, _OTHERS_SECONDS)


def onnx_in_float64(model: Any, timeout: float | None) -> Callable:
    @functools.cache
    def widened() -> tuple[bytes, dict]:
        bare, held = weights.of_model(model)
        wide = onnx_models.retyped(bare, [torch.float32, torch.float16], torch.float64)
        return wide.SerializeToString(), held

    def run(*inputs: torch.Tensor) -> list:
        (wide, held), inputs = widened(), _map_floats(torch.Tensor.double, inputs)
        arrays = [array.astype("float64") for array in held.values()]
        return _run_model("run_in_float64", wide, inputs, arrays, timeout)

    return run


def _run_model(job: str, model: bytes, inputs: Sequence, held: list, timeout: float | None) -> Any:
    arrays = [*tensors.map_given(tensors.to_numpy, inputs), *perturbation.of_weights(held)]
    seconds = _HURRIED_SECONDS if _hurried.get() else jobs.time_limit(timeout, [model, arrays])
    options: dict[str, Any] = {"stage": "onnxruntime", "timeout": timeout}
    return jobs.call(
        f"onnx.runtime.{job}", perturbation.of_model(model), arrays, seconds, **options
    )


def onnx_node(model: Any, node: Any, values: Mapping[str, Any], timeout: float | None) -> list:
    """The results of one node of `model`, alone. A value is an array, or a list of them."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":  # often half of all nodes
        return [onnx.numpy_helper.to_array(node.attribute[0].t)]
    read = reads(node)
    inputs = {name: onnx_models.type_for(values[name], sized=False) for name in read}
    outputs = dict.fromkeys(filter(None, node.output))
    alone = onnx_models.of_nodes(model, [node], inputs, outputs).SerializeToString()
    job = "onnx.runtime.reference", alone, [values[name] for name in read], jobs.time_limit(timeout)
    results = iter(jobs.call(*job, stage="onnxruntime", timeout=timeout)[0])
    return [next(results) if name else None for name in node.output]
