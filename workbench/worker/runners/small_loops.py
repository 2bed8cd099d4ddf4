"""For IREE, a loop over small tensors as one dispatch, which does not wait for the host."""

import contextlib
import re

from torch_mlir import ir

from workbench.errors import WorkbenchError
from workbench.support.common.build import create, index, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import dynamic_sizes, is_tensor
from workbench.worker.runners import loop_kernel

_PLAIN_OPS = re.compile(r"(arith|math|tensor|linalg|scf|cf)\.")
_PLAIN_TYPES = re.compile(r"(tensor<[\d?x]*)?(i(1|8|16|32|64)|f32|f64|index)>?")
_MOST_OPERANDS = 30  # IREE's CPU dispatches take 32 buffers, and 32 numbers or offsets
_EXECUTABLE = """
"stream.executable"() ({
  "stream.executable.export"() ({
    %one = arith.constant 1 : index
    "stream.return"(%one, %one, %one) : (index, index, index) -> ()
  }) {sym_name = "NAME", function_ref = @NAME} : () -> ()
  builtin.module {}
  "stream.executable.end"() : () -> ()
}) {sym_name = "NAME", sym_visibility = "private"} : () -> ()
"""


def make_dispatches(module: ir.Module) -> list[ir.Module]:
    """Gives their executables, each in a module of its own, out of the reach of workarounds."""
    mlir.run_passes(module, "inline")
    loops = mlir.walk(module, "scf.for", "scf.while")
    executables: list[ir.Module] = []
    while loops:
        loop, name = loops.pop(0), f"workbench_loop_{len(executables)}"
        if not _is_small(loop):
            continue
        inside = len(mlir.walk(loop, "scf.for", "scf.while")) - 1
        given = [x for x in mlir.read_by(loop) if not loop_kernel.is_local(x)]
        with contextlib.suppress(WorkbenchError):  # it cannot be done in place, or on the stack
            if _has_few_operands(loop, given):
                kernel, checks = loop_kernel.of_loop(loop, name, given)
                executables.append(_executable(name, kernel))
                _dispatch(loop, name, given, checks)
                del loops[:inside]
    return executables


def _is_small(loop: ir.Operation) -> bool:
    ops = mlir.walk(loop)
    values = [x for op in ops for x in [*op.operands, *op.results]]
    computed_on = [x for op in ops if op.name.startswith("linalg.") for x in op.operands]
    return (
        not loop.parent.name.startswith("linalg.")
        and all(_PLAIN_OPS.match(op.name) for op in ops)
        and all(_PLAIN_TYPES.fullmatch(str(x.type)) for x in values)
        and all(loop_kernel.is_small(x) for x in computed_on if is_tensor(x))
        and all(check.parent == loop for check in mlir.walk(loop, "cf.assert"))
        and all(is_tensor(x) or not mlir.is_used(x) for x in loop.results)
        and (loop.name == "scf.for" or _only_passes_on(loop.regions[0].blocks[0]))
    )


def _has_few_operands(loop: ir.Operation, given: list[ir.Value]) -> bool:
    passed = [*given, *filter(is_tensor, loop.results)]
    return sum(1 + str(x.type).count("?") for x in passed) <= _MOST_OPERANDS


def _only_passes_on(before: ir.Block) -> bool:
    """As the first region of each `scf.while` that torch-mlir makes."""
    tensors = [x for x in terminator_of(before).operands if is_tensor(x)]
    return len(before.operations) == 1 and tensors == [*filter(is_tensor, before.arguments)]


def _executable(name: str, kernel: ir.Module) -> ir.Module:
    holder = mlir.parse(_EXECUTABLE.replace("NAME", name))
    inner = mlir.walk(holder, "builtin.module")[1]
    inner.regions[0].blocks[0].append(kernel.body.operations[0])
    return holder


def _dispatch(loop: ir.Operation, name: str, given: list[ir.Value], checks: list[str]) -> None:
    """Its last result is the number of the check that failed, from 1."""
    starts, results = ([*filter(is_tensor, values)] for values in (loop.operands, loop.results))
    with ir.InsertionPoint(loop), loop.location:
        sizes = [size for x in given if is_tensor(x) for size in dynamic_sizes(x)]
        result_sizes = [size for x in starts for size in dynamic_sizes(x)]
        groups = [[], [*sizes, *result_sizes, *given], sizes, result_sizes]
        attributes = {
            "entry_points": ir.Attribute.parse(f"[@{name}::@{name}]"),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get(list(map(len, groups))),
        }
        types = [*(x.type for x in results), ir.Type.parse("tensor<1xi32>")]
        operands = [x for group in groups for x in group]
        *made, status = ir.Operation.create("flow.dispatch", types, operands, attributes).results
        failed = create("tensor.extract", "i32", status, index(0))
        for number, message in enumerate(checks, 1):
            holds = loop_kernel.compared("ne", failed, number)
            ir.Operation.create("cf.assert", [], [holds], {"msg": ir.StringAttr.get(message)})
    for old, new in zip(results, made, strict=True):
        old.replace_all_uses_with(new)
    loop.erase()
