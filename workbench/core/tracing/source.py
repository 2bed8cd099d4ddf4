"""A torch callable, module or exported program, as a torch-dialect module."""

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from workbench.core.tracing import broadcasting, exported
from workbench.core.tracing.control.api import redirected
from workbench.core.tracing.fx_import import import_trace
from workbench.core.tracing.trace import Parameter, Trace, trace
from workbench.errors import Refusal, WorkbenchError
from workbench.support import progress, tensors
from workbench.support.common.signature import DTYPES, ValueType
from workbench.support.sources.weights import LEAST_TOTAL, Weights
from workbench.support.torch_private.eager import pytree


def is_torch(source: object) -> bool:
    return callable(source) or isinstance(source, torch.export.ExportedProgram)


def traced_source(
    source: Any, examples: Sequence, dynamic: Any, keep: Collection, broadcasts: bool = False
) -> tuple[bytes, Weights]:
    """It is traced every time, since nothing can tell that Python code will do as it did before."""
    name = getattr(source, "__name__", "")
    try:
        with progress.ticking("tracing"):
            traced, held = trace_of(source, examples, dynamic, keep, broadcasts), Weights()
            is_large = sum(x.nbytes for x in traced.constants.values()) >= LEAST_TOTAL
            name = name if name.isidentifier() else "main"
            return import_trace(traced, name, weights=held if is_large else None), held
    except WorkbenchError as error:
        error.stage = "load"
        raise


def trace_of(
    source: Any, examples: Sequence, dynamic: Any, keep: Collection, broadcasts: bool = False
) -> Trace:
    """With `broadcasts`, either of two `?` that meet may turn out to be 1."""
    if isinstance(source, torch.export.ExportedProgram):
        function, parameters = exported.unpack(source)
    else:
        function, parameters = _unpack(source, examples, dynamic)
    if broadcasts and sum(p.type.shape.count(None) for p in parameters) > 1:
        function = broadcasting.allowing_ones(function)
    return trace(redirected()(lambda *args: _results(function(*args))), parameters, keep)


def _unpack(source: Callable, examples: Sequence, dynamic: Any) -> tuple[Callable, list[Parameter]]:
    """A function of the examples' tensors alone. Every other argument is fixed at its example."""
    choices = _choices(dynamic, len(examples))
    names = argument_names(getattr(source, "forward", source), len(examples))
    parameters = []
    for name, example, choice in zip(names, examples, choices, strict=True):
        for holder in filter(_holds_tensors, filter(_is_object, tensors.leaves(example))):
            raise WorkbenchError(
                f"{name} is a {type(holder).__name__}, whose tensors would become constants: "
                "pass the tensors themselves, or register its class with torch's pytree"
            )
        arrays = list(filter(tensors.is_array, tensors.leaves(example)))
        for position, array in enumerate(arrays):
            label = name if tensors.is_array(example) else f"{name}[{position}]"
            parameters.append(_parameter(label, array, choice))

    def function(*arguments: torch.Tensor) -> Any:
        remaining = iter(arguments)
        copies = pytree.tree_map_only(_is_object, copy.deepcopy, examples)  # fakes stay in those
        return source(*pytree.tree_map_only(tensors.is_array, lambda _: next(remaining), copies))

    return function, parameters


def _is_object(value: Any) -> bool:
    """One with a state of its own, such as a cache. A module's weights are meant as constants."""
    is_plain = tensors.is_array(value) or callable(value) or inspect.ismodule(value)
    return hasattr(value, "__dict__") and not is_plain


def _holds_tensors(value: Any, depth: int = 4) -> bool:
    inside = tensors.leaves(vars(value))
    objects = filter(_is_object, inside if depth else ())
    return any(map(torch.is_tensor, inside)) or any(_holds_tensors(x, depth - 1) for x in objects)


def argument_names(function: Callable, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except ValueError:  # a builtin
        names = []
    return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]


def _choices(dynamic: Any, count: int) -> list:
    if dynamic is None or isinstance(dynamic, bool):
        return [dynamic] * count
    if isinstance(dynamic, list | tuple) and len(dynamic) == count:
        return list(dynamic)
    raise WorkbenchError(
        f"dynamic={dynamic!r} does not fit {count} argument(s): give True, False, or a list with "
        "one entry for each argument, such as [[0], None]"
    )


def _parameter(label: str, array: Any, choice: Any) -> Parameter:
    shape, dtype = tuple(array.shape), tensors.dtype_name(array.dtype)
    if dtype not in DTYPES.values():
        raise WorkbenchError(f"{label} has dtype {dtype}: use {', '.join(DTYPES.values())}")
    if choice is None or isinstance(choice, bool):
        dims = [dim for dim, size in enumerate(shape) if choice and size >= 2]
    else:
        dims = list(choice) if isinstance(choice, Collection) else [choice]
    rank = len(shape)
    for dim in dims:
        if dim not in range(-rank, rank):
            raise WorkbenchError(f"dynamic names dimension {dim!r} of {label}, of rank {rank}")
    chosen = {dim % rank for dim in dims}
    sizes = tuple(None if dim in chosen else size for dim, size in enumerate(shape))
    return Parameter(label, ValueType(sizes, dtype), shape)


def _results(returned: Any) -> list:
    results = [leaf for leaf in tensors.leaves(returned) if leaf is not None]
    for result in results:
        if tensors.type_of(result) is None:
            raise WorkbenchError(
                f"the source returns a {type(result).__name__}: wrap it in a function that "
                "returns only tensors, such as lambda ids: model(ids).logits"
            )
    if not results:
        kind = Refusal if isinstance(returned, list | tuple) else WorkbenchError
        raise kind("the function returns nothing: return a tensor, or several")
    return results
