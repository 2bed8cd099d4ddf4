"""What is being checked: an op with its cases, or a source with its inputs."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench import registry
from workbench.checking import references
from workbench.checking.draw import Draw
from workbench.compiler.load import onnx_model
from workbench.errors import WorkbenchError


@dataclass
class Subject:
    name: str
    source: Any  # what is emitted
    reference: Callable
    cases: list[tuple]
    prototypes: dict[str, Callable]
    tables: dict[str, dict]  # for each target that applies, the decompositions to use
    is_op: bool = False
    has_own_cases: bool = False  # then a case that the reference rejects tests the rejection
    compare: Callable | None = None


def of_op(
    subject: Any, inputs: tuple, count: int, seed: int, targets: Sequence[str]
) -> Subject | None:
    """None if `subject` is neither a registered op nor a decomposition."""
    registration = registry.registration(subject)
    if registration is None:
        return None
    entry, keys = registration
    op, name = entry.op, registry.op_name(entry.op)
    if not registry.is_traceable(op):
        raise WorkbenchError(f"eager torch cannot run {name}: check a model that holds the op")
    if not inputs and entry.cases is None:
        raise WorkbenchError(
            f"{name} has no cases: pass its arguments, as in wb.check(function, x, 2), or "
            "register some with @wb.decomposition(op, cases=...)"
        )
    cases = (
        [inputs]
        if inputs or entry.cases is None
        else list(itertools.islice(entry.cases(Draw(seed)), count))
    )
    most = len(registry.schema(op).arguments)
    if not all(isinstance(case, tuple | list) and len(case) <= most for case in cases):
        raise WorkbenchError(f"each case must be a tuple of the arguments of {registry.schema(op)}")
    tables = {target: registry.functions_for(target) for target in targets}
    functions = [entry.functions.get(None)]
    if not registry.is_op(subject):
        functions = [subject]
        tables = {target: table for target, table in tables.items() if {None, target} & set(keys)}
        if subject is not entry.functions.get(None):  # a variant, or one that was since replaced
            tables = {target: {**table, op: subject} for target, table in tables.items()}
    tables = {target: table for target, table in tables.items() if op in table}
    functions += [table[op] for table in tables.values()]

    def positional(function: Callable) -> Callable:
        def call(*values: Any) -> Any:
            args, kwargs = registry.bind(op, values)
            return function(*args, **kwargs)

        return call

    prototypes = {getattr(f, "__name__", name): positional(f) for f in functions if f}
    return Subject(
        name,
        positional(op),
        positional(op),
        cases,
        prototypes,
        tables,
        True,
        not inputs,
        entry.compare,
    )


def of_source(
    source: Any,
    inputs: tuple,
    reference: Callable | None,
    targets: Sequence[str],
    timeout: float | None,
) -> Subject:
    tables = {target: registry.functions_for(target) for target in targets}
    function = source.module() if isinstance(source, torch.export.ExportedProgram) else source
    name = getattr(source, "__name__", type(source).__name__)
    if callable(function):
        prototypes = {"eager": references.with_prototypes(function, registry.decomposition_table())}
        return Subject(name, source, reference or function, [inputs], prototypes, tables)
    model = onnx_model(source)
    if reference is None and model is None:
        raise WorkbenchError(
            "MLIR has no reference of its own: pass reference=, a torch function of the same inputs"
        )
    reference = reference or references.onnx_runtime(model, timeout)
    return Subject(
        "MLIR" if model is None else model.graph.name, source, reference, [inputs], {}, tables
    )
