"""Arguments and results of type `!torch.tensor`, which upstream's pipelines do not take."""

from torch_mlir import ir

from workbench.support.common.build import create, terminator_of
from workbench.worker.ir import edits, mlir

_MUTABLE = "!torch.tensor<"


def by_value(module: ir.Module) -> None:
    """An argument to which the function writes becomes a further result, as in a traced source."""
    functions = [
        f for f in mlir.functions(module).values() if _MUTABLE in str(mlir.function_type(f))
    ]
    for function in functions:
        block = function.regions[0].blocks[0]
        with function.location:
            with ir.InsertionPoint.at_block_begin(block):
                copies = [_copied(x) for x in block.arguments if _MUTABLE in str(x.type)]
            with ir.InsertionPoint(end := terminator_of(block)):
                written = [x for x in copies if _is_written(x) and x not in list(end.operands)]
                results = [*map(_read, [*end.operands, *written])]
        edits.set_results(function, end, results)
        inputs, made = [x.type for x in block.arguments], [x.type for x in results]
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, made))
    if functions:
        mlir.run_passes(
            module, "func.func(torch-reduce-op-variants,torch-maximize-value-semantics)"
        )


def _value_type(x: ir.Value) -> str:
    return str(x.type).replace(_MUTABLE, "!torch.vtensor<")


def _copied(argument: ir.Value) -> ir.Value:
    kind = argument.type
    argument.set_type(ir.Type.parse(_value_type(argument)))
    copy = create("torch.copy.to_tensor", kind, argument)
    argument.replace_all_uses_except(copy, copy.owner.operation)
    return copy


def _read(x: ir.Value) -> ir.Value:
    return create("torch.copy.to_vtensor", _value_type(x), x) if _MUTABLE in str(x.type) else x


def _is_written(x: ir.Value) -> bool:
    """In place, which an op shows by its last underscore."""
    for use in x.uses:
        name = mlir.op_name(use.owner.operation)
        is_in_place = name.startswith("aten.") and name.split(".")[1].endswith("_")
        if (is_in_place and not use.operand_number) or name == "overwrite.tensor.contents":
            return True
    return False
