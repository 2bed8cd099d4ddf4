"""An ExportedProgram as a plain function, so that it is traced like any other."""

import re
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from workbench.compiler.tracing import frames
from workbench.compiler.tracing.trace import Parameter
from workbench.errors import Refusal
from workbench.tensors import type_of


def unpack(program: torch.export.ExportedProgram) -> tuple[Callable, list[Parameter]]:
    specs = program.graph_signature.input_specs
    values = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    state = {**program.state_dict, **program.constants}
    variable = [
        spec.kind == InputKind.USER_INPUT and isinstance(value, torch.Tensor | torch.SymInt)
        for spec, value in zip(specs, values, strict=True)
    ]
    inputs = [(s.arg.name, v) for s, v, keep in zip(specs, values, variable, strict=True) if keep]
    parameters = [
        Parameter(name, value_type, [_example(size) for size in getattr(value, "shape", ())])
        for name, value in inputs
        if (value_type := type_of(value))
    ]
    outputs = [spec.kind for spec in program.graph_signature.output_specs]
    if not set(outputs) <= {OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION}:
        raise Refusal("the exported program changes its own state: export it in eval() mode")

    def function(*arguments: Any) -> list:
        _assume_constraints(program, [value for _, value in inputs], arguments)
        remaining = iter(arguments)
        filled = [
            next(remaining) if keep else state.get(spec.target, value)
            for spec, value, keep in zip(specs, values, variable, strict=True)
        ]
        results = _Replay(program.graph_module).run(*filled, enable_io_processing=False)
        return [
            r for r, kind in zip(results, outputs, strict=True) if kind == OutputKind.USER_OUTPUT
        ]

    return function, parameters


def _example(size: int | torch.SymInt) -> Any:
    return size if isinstance(size, int) else size.node.hint


def _assume_constraints(program: torch.export.ExportedProgram, traced: list, given: tuple) -> None:
    """What export assumed of the sizes: their ranges, their relations and its branches."""
    pairs = [
        (old, new)
        for before, after in zip(traced, given, strict=True)
        for old, new in zip(
            getattr(before, "shape", [before]), getattr(after, "shape", [after]), strict=True
        )
        if isinstance(old, torch.SymInt)
    ]
    if not pairs:
        return
    sizes = {old.node.expr: new for old, new in reversed(pairs) if old.node.expr.is_Symbol}
    for old, new in pairs:  # a size given only as a * symbol + b
        for symbol in old.node.expr.free_symbols - sizes.keys():
            step, start = old.node.expr.coeff(symbol), old.node.expr.subs(symbol, 0)
            sizes[symbol] = (new - int(start)) // int(step)

    def value(expression: sympy.Basic) -> Any:
        return sympy_interp(PythonReferenceAnalysis, sizes, expression)

    for old, new in pairs:
        torch._check(new == value(old.node.expr))
        bounds = program.range_constraints.get(old.node.expr)
        # Export reports a lower bound of 2 where it has none, and does not enforce it either.
        if bounds is not None and bounds.lower > 2:
            torch._check(new >= int(bounds.lower))
        if bounds is not None and bounds.upper.is_Integer:
            torch._check(new <= int(bounds.upper))
    shape_env = pairs[0][0].node.shape_env
    for guard in shape_env.guards:
        condition = shape_env.replace(guard.expr)
        if condition.free_symbols and condition.free_symbols <= sizes.keys():
            torch._check(value(condition))


class _Replay(torch.fx.Interpreter):
    def run_node(self, node: torch.fx.Node) -> Any:
        found = re.findall(r'File "([^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
        return frames.call_at(
            [(file, int(n)) for file, n in reversed(found)], super().run_node, node
        )
