"""`wb.emit`: from any source to a Program."""

from collections.abc import Mapping, Sequence
from typing import Any

from workbench import registry
from workbench.compiler.load import load
from workbench.compiler.load_torch import is_torch, load_torch
from workbench.compiler.lower import Lowering
from workbench.compiler.program import Program
from workbench.compiler.rewrite.read import Unit
from workbench.errors import WorkbenchError


def emit(
    source: Any,
    *examples: Any,
    target: str = "linalg",
    dynamic: Any = False,
    decompose: bool = True,
    timeout: float | None = None,
    repairs: bool = True,
) -> Program:
    """Lower `source` to `target`: "torch", "linalg", "tosa" or "stablehlo".

    `source` is a callable or `nn.Module` with example arguments, an `ExportedProgram`, an
    `onnx.ModelProto`, MLIR text, or a path to `.onnx`, `.onnxtxt`, `.mlir` or `.mlirbc`.

    `dynamic=True` turns each dimension of size 2 or more into `?`; a list such as `[[0], None]`
    picks the dimensions of each argument. `decompose=False` gives upstream's own behaviour;
    `repairs=False` keeps our decompositions, but not our repairs of upstream's lowerings.
    `timeout` limits each compiler step, in seconds.
    """
    registry.checked_targets([target])
    functions = registry.functions_for(target) if decompose else None
    return emit_with(functions, source, examples, target, dynamic, timeout, repairs)


def emit_with(
    functions: Mapping[Any, registry.Function] | None,
    source: Any,
    examples: Sequence,
    target: str,
    dynamic: Any,
    timeout: float | None,
    repairs: bool = True,
) -> Program:
    lowering = Lowering(target, functions, timeout, repairs)
    units = load_any(lowering, source, examples, dynamic)
    return Program(lowering, [lowering.lower(unit) for unit in units])


def load_any(lowering: Lowering, source: Any, examples: Sequence, dynamic: Any) -> list[Unit]:
    if dynamic and not callable(source):
        raise WorkbenchError(
            "dynamic= applies to a torch callable or module. An exported program, an ONNX model "
            "and MLIR declare their own shapes: make the dimension dynamic there"
        )
    if is_torch(source):
        return load_torch(
            source, examples, dynamic, lowering.decomposer.functions, lowering.timeout
        )
    return load(source, lowering.stock, lowering.timeout)
