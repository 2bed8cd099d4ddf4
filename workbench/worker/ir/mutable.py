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
    arguments = [_return_arguments(function) for function in functions]
    if functions:
        mlir.run_passes(
            module, "func.func(torch-reduce-op-variants,torch-maximize-value-semantics)"
        )
    for function, given in zip(functions, arguments, strict=True):
        returned = list((end := terminator_of(function.regions[0].blocks[0])).operands)
        results, last = (
            returned[: len(returned) - len(given)],
            returned[len(returned) - len(given) :],
        )
        written = [x for x, first in zip(last, given, strict=True) if x not in [first, *results]]
        edits.set_results(function, end, results + written)


def _return_arguments(function: ir.Operation) -> list[ir.Value]:
    """The mutable ones, each of which is then returned too, as it is at the end."""
    block = function.regions[0].blocks[0]
    given = [x for x in block.arguments if _MUTABLE in str(x.type)]
    with function.location:
        with ir.InsertionPoint.at_block_begin(block):
            copies = [*map(_copied, given)]
        with ir.InsertionPoint(end := terminator_of(block)):
            results = [*map(_read, [*end.operands, *copies])]
    edits.set_results(function, end, results)
    inputs, made = [x.type for x in block.arguments], [x.type for x in results]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, made))
    return given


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
