"""A torch callable, module or exported program, as a torch-dialect module."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from workbench.core.calling import ByPosition, argument_names
from workbench.core.tracing import broadcasting, exported, state, strides
from workbench.core.tracing.branches import without_idle_branches
from workbench.core.tracing.control.api import redirected
from workbench.core.tracing.fx_import import import_trace
from workbench.core.tracing.trace import Parameter, Trace, trace
from workbench.errors import Refusal, WorkbenchError
from workbench.support import libraries, progress, tensors
from workbench.support.common.signature import DTYPES, ValueType
from workbench.support.sources.weights import LEAST_TOTAL, Weights
from workbench.support.torch_private import tracer
from workbench.support.torch_private.eager import pytree
from workbench.support.torch_private.sizes import flipping


def is_torch(source: object) -> bool:
    return callable(source) or isinstance(source, torch.export.ExportedProgram)


def traced_source(
    source: Any, examples: Sequence, dynamic: Any, keep: Collection, broadcasts: bool = False
) -> tuple[bytes, Weights, list, Collection[str]]:
    """It is traced every time, since nothing can tell that Python code will do as it did before.

    The list has the present value of each tensor of its state. The last is `Trace.layout`.
    """
    name = getattr(source.source if isinstance(source, ByPosition) else source, "__name__", "")
    try:
        with progress.ticking("tracing"):
            traced, held = trace_of(source, examples, dynamic, keep, broadcasts), Weights()
            is_large = sum(x.nbytes for x in traced.constants.values()) >= LEAST_TOTAL
            name = name if name.isidentifier() else "main"
            code = import_trace(traced, name, weights=held if is_large else None)
            strides.require_plain(examples, traced.layout)
            return code, held, [tensors.to_numpy(x).copy() for x in traced.state], traced.layout
    except WorkbenchError as error:
        error.stage = "load"
        raise


def trace_of(
    source: Any, examples: Sequence, dynamic: Any, keep: Collection, broadcasts: bool = False
) -> Trace:
    """With `broadcasts`, a `?` that meets another size may turn out to be 1."""
    if isinstance(source, torch.export.ExportedProgram):
        function, parameters, nested = *exported.unpack(source), lambda *flat: flat
    else:
        function, (parameters, nested) = source, _unpack(source, examples, dynamic)

    def traced(call: Callable, held: Sequence[torch.Tensor] = ()) -> Trace:
        def flat(flipped: Collection, *given: torch.Tensor) -> list:
            args, rest = nested(*given[: len(parameters)]), given[len(parameters) :]
            with tracer.as_if_exporting(), flipping(flipped):
                return _results(call(*args, *rest))

        def attempt(flipped: Collection) -> Trace:
            whole: Callable = functools.partial(flat, flipped)
            if broadcasts:
                whole = broadcasting.allowing_ones(whole)
            every = [*parameters, *(_parameter("a buffer", x, None) for x in held)]
            return trace(redirected()(whole), every, keep)

        return without_idle_branches(attempt)._replace(state=held)

    with contextlib.suppress(state.WritesToState):
        return traced(state.with_updates(function))
    held: list[torch.Tensor] = []

    def finding_state(*args: Any) -> Any:
        held[:] = held or state.state_of(function, args)
        return 0

    traced(finding_state)
    return traced(state.with_updates(function, held), held)


def _unpack(source: Callable, examples: Sequence, dynamic: Any) -> tuple[list[Parameter], Callable]:
    """The examples' tensors, and what makes arguments of such. All else is fixed at its example."""
    libraries.register_containers(examples)
    choices = _choices(dynamic, len(examples))
    names = argument_names(source, len(examples))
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

    def nested(*arguments: torch.Tensor) -> Any:
        remaining = iter(arguments)
        copies = pytree.tree_map_only(_is_object, copy.deepcopy, examples)  # fakes stay in those
        return pytree.tree_map_only(tensors.is_array, lambda _: next(remaining), copies)

    return parameters, nested


def _is_object(value: Any) -> bool:
    """One with a state of its own, such as a cache. A module's weights are meant as constants."""
    is_plain = tensors.is_array(value) or callable(value) or inspect.ismodule(value)
    return hasattr(value, "__dict__") and not is_plain


def _holds_tensors(value: Any, depth: int = 4) -> bool:
    inside = tensors.leaves(vars(value))
    objects = filter(_is_object, inside if depth else ())
    return any(map(torch.is_tensor, inside)) or any(_holds_tensors(x, depth - 1) for x in objects)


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
