"""A torch callable, module or exported program, as a torch-dialect module."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from workbench import tensors
from workbench.compiler.load import STAGE
from workbench.compiler.rewrite.read import Unit, read_traced
from workbench.compiler.tracing import exported
from workbench.compiler.tracing.fx_import import import_trace
from workbench.compiler.tracing.remembered import remembered
from workbench.compiler.tracing.trace import Parameter, trace
from workbench.errors import WorkbenchError
from workbench.progress import progress
from workbench.runtime import worker
from workbench.runtime.signature import DTYPES, ValueType


def is_torch(source: object) -> bool:
    return callable(source) or isinstance(source, torch.export.ExportedProgram)


def load_torch(
    source: Any, examples: Sequence, dynamic: Any, keep: Collection, timeout: float | None
) -> list[Unit]:
    try:
        if isinstance(source, torch.export.ExportedProgram):
            function, parameters = exported.unpack(source)
        else:
            function, parameters = _unpack(source, examples, dynamic)
        name = getattr(source, "__name__", "")

        def make() -> bytes:
            traced = trace(lambda *args: _results(function(*args)), parameters, keep)
            return import_trace(traced, name if name.isidentifier() else "main")

        with progress("tracing"):
            if callable(source):
                fixed = tensors.map_leaves(lambda x: ... if tensors.is_array(x) else x, examples)
                code = remembered(make, [source, fixed], parameters, sorted(map(str, keep)), name)
            else:
                code = make()
    except WorkbenchError as error:
        error.stage = STAGE
        raise
    return worker.compute(read_traced, code, step=STAGE, timeout=timeout)


def _unpack(source: Callable, examples: Sequence, dynamic: Any) -> tuple[Callable, list[Parameter]]:
    """A function of the examples' tensors alone. Every other argument is fixed at its example."""
    choices = _choices(dynamic, len(examples))
    names = argument_names(getattr(source, "forward", source), len(examples))
    parameters = []
    for name, example, choice in zip(names, examples, choices, strict=True):
        arrays = list(filter(tensors.is_array, tensors.leaves(example)))
        for position, array in enumerate(arrays):
            label = name if tensors.is_array(example) else f"{name}[{position}]"
            parameters.append(_parameter(label, array, choice))
    leaves, structure = tensors.flatten(list(examples))

    def function(*arguments: torch.Tensor) -> Any:
        remaining = iter(arguments)
        filled = [next(remaining) if tensors.is_array(leaf) else leaf for leaf in leaves]
        return source(*tensors.unflatten(filled, structure))

    return function, parameters


def argument_names(function: Callable, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    except ValueError:  # a builtin
        names = []
    return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]


def _choices(dynamic: Any, count: int) -> list:
    if dynamic is None or isinstance(dynamic, bool):
        return [dynamic] * count
    if isinstance(dynamic, Mapping) and all(key in range(count) for key in dynamic):
        return [dynamic.get(position) for position in range(count)]
    if isinstance(dynamic, list | tuple) and len(dynamic) == count:
        return list(dynamic)
    raise WorkbenchError(
        f"dynamic={dynamic!r} does not fit {count} argument(s): give True, False, or a list with "
        "one entry for each argument, such as [[0], None]"
    )


def _parameter(label: str, array: Any, choice: Any) -> Parameter:
    shape, dtype = tuple(array.shape), str(array.dtype).removeprefix("torch.")
    dtype = getattr(array.dtype, "name", dtype)
    if dtype not in DTYPES.values():
        raise WorkbenchError(f"{label} has dtype {dtype}: use {', '.join(DTYPES.values())}")
    if choice is None or isinstance(choice, bool):
        dims = [dim for dim, size in enumerate(shape) if choice and size >= 2]
    else:
        dims = list(choice) if isinstance(choice, Collection) else [choice]
    for dim in dims:
        if dim not in range(-len(shape), len(shape)):
            raise WorkbenchError(
                f"dynamic names dimension {dim!r} of {label}, of rank {len(shape)}"
            )
    chosen = {dim % len(shape) for dim in dims}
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
        raise WorkbenchError("the function returns nothing: return a tensor, or several")
    return results
