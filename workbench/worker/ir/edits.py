"""Small edits between pipelines: hiding ops, restoring result types, and taking out checks."""

import contextlib
from collections.abc import Collection, Iterator

from torch_mlir import ir

from workbench.support.common.build import cast, recreate
from workbench.support.common.signature import ValueType
from workbench.worker.ir import mlir

HIDDEN = "hidden."  # before an op's name, it makes the op unregistered


def in_the_dialects_form(module: ir.Module) -> None:
    """A trace has our ops as opaque ones. Each takes the dialect's form, if that accepts it."""
    for opaque in mlir.walk(module, "torch.operator"):
        name = opaque.attributes["name"].value
        if not module.context.is_registered_operation(name):
            continue
        op = recreate(opaque, name)
        try:
            op.verify()
        except ir.MLIRError:
            op.erase()
            continue
        for old, new in zip(opaque.results, op.results, strict=True):
            old.replace_all_uses_with(new)
        opaque.erase()


@contextlib.contextmanager
def hiding(module: ir.Module, names: Collection[str]) -> Iterator[None]:
    """For a while the ops of these names are unregistered ones, which no pass touches."""
    hide([op for op in mlir.walk(module) if mlir.op_name(op) in names] if names else [])
    yield
    for op in mlir.walk(module) if names else []:
        if op.name.startswith(HIDDEN):
            _rename(op, op.name.removeprefix(HIDDEN))


def hide(ops: list[ir.Operation]) -> None:
    for op in ops:
        op.context.allow_unregistered_dialects = True
        _rename(op, HIDDEN + op.name)


def _rename(op: ir.Operation, name: str) -> None:
    attributes = {key: op.attributes[key] for key in op.attributes}
    parts = [result.type for result in op.results], list(op.operands), attributes
    with ir.InsertionPoint(op), op.location:
        new = ir.Operation.create(name, *parts, regions=len(op.regions))
    for old, region in zip(op.regions, new.regions, strict=True):
        old.blocks[0].append_to(region)
    for old, result in zip(op.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()


def restore_results(module: ir.Module, declared: dict[str, list[str]]) -> None:
    """Upstream narrows result types, which would break the function's callers."""
    for name, function in mlir.functions(module).items():
        for terminator in mlir.walk(function, "func.return"):
            if len(terminator.operands) != len(declared.get(name, ())):
                continue  # a tuple was unpacked
            with ir.InsertionPoint(terminator), terminator.location:
                values = [
                    cast(value, ir.Type.parse(wanted)) if ValueType.parse(wanted) else value
                    for value, wanted in zip(terminator.operands, declared[name], strict=True)
                ]
            set_results(function, terminator, values)
    mlir.erase_unused(module)


def dtypes(module: ir.Module) -> frozenset[str]:
    """Of the tensors that a torch-dialect module computes on, or returns."""
    types = {value.type for op in mlir.walk(module) for value in op.operands}
    return frozenset(t.dtype for t in map(ValueType.parse, types) if t and not t.scalar)


def drop_checks(module: ir.Module) -> list[str]:
    """For a target that cannot assert. Returns their messages."""
    checks = mlir.walk(module, "torch.runtime.assert")
    messages = list(dict.fromkeys(check.attributes["message"].value for check in checks))
    for check in checks:
        check.erase()
    mlir.erase_unused(module)
    return messages


def keep_only_checks(module: ir.Module) -> None:
    """The functions lose their results: all that remains is what the checks need."""
    for function in mlir.functions(module).values():
        for terminator in mlir.walk(function, "func.return"):
            set_results(function, terminator, [])
        if "res_attrs" in function.attributes:
            del function.attributes["res_attrs"]
    mlir.erase_unused(module)


def set_results(function: ir.Operation, terminator: ir.Operation, values: list[ir.Value]) -> None:
    ir.Operation.create(
        "func.return", [], values, loc=terminator.location, ip=ir.InsertionPoint(terminator)
    )
    terminator.erase()
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(mlir.function_type(function).inputs, [v.type for v in values])
    )
