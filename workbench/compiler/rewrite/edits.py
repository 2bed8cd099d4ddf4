"""Small edits between pipelines: restoring result types, and parting a module from its checks."""

from torch_mlir import ir

from workbench.errors import Finding
from workbench.runtime import mlir
from workbench.runtime.build import cast
from workbench.runtime.signature import ValueType

_ASSERT = "torch.runtime.assert"


def restore_results(code: bytes, declared: dict[str, list[str]]) -> bytes:
    """Upstream narrows result types, which would break the function's callers."""
    with mlir.opened(code) as module:
        for name, function in mlir.functions(module).items():
            for terminator in mlir.walk(function, "func.return"):
                values = list(terminator.operands)
                if len(values) != len(declared.get(name, ())):
                    continue  # a tuple was unpacked
                with ir.InsertionPoint(terminator), terminator.location:
                    values = [
                        cast(value, ir.Type.parse(wanted)) if ValueType.parse(wanted) else value
                        for value, wanted in zip(values, declared[name], strict=True)
                    ]
                _return(function, terminator, values)
        mlir.erase_unused(module)
        return mlir.save(module)


def regions(code: bytes) -> list[Finding]:
    """The loops and branches, outermost first."""
    with mlir.opened(code) as module:
        ops = mlir.walk(module, "torch.prim.Loop", "torch.prim.If")
        return [Finding(op.name, mlir.origin(op.location)) for op in ops]


def without_checks(code: bytes) -> tuple[bytes, list[str]]:
    """The module for a target that cannot assert, and the messages of the checks that it lost."""
    with mlir.opened(code) as module:
        checks = mlir.walk(module, _ASSERT)
        messages = list(dict.fromkeys(check.attributes["message"].value for check in checks))
        for check in checks:
            check.erase()
        mlir.erase_unused(module)
        return mlir.save(module), messages


def only_checks(code: bytes) -> bytes:
    """The same functions with no results: all that remains is what the checks need."""
    with mlir.opened(code) as module:
        for function in mlir.functions(module).values():
            for terminator in mlir.walk(function, "func.return"):
                _return(function, terminator, [])
            if "res_attrs" in function.attributes:
                del function.attributes["res_attrs"]
        mlir.erase_unused(module)
        return mlir.save(module)


def _return(function: ir.Operation, terminator: ir.Operation, values: list[ir.Value]) -> None:
    ir.Operation.create(
        "func.return", [], values, loc=terminator.location, ip=ir.InsertionPoint(terminator)
    )
    terminator.erase()
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(mlir.function_type(function).inputs, [v.type for v in values])
    )
