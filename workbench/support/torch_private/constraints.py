"""What `torch.export` assumed of a program's sizes."""

from typing import Any

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis


def assume_constraints(program: torch.export.ExportedProgram, traced: list, given: tuple) -> None:
    """State their ranges, their relations and its branches again, for the sizes `given`."""
    before, after = ([n for x in xs for n in getattr(x, "shape", [x])] for xs in (traced, given))
    pairs = [pair for pair in zip(before, after, strict=True) if isinstance(pair[0], torch.SymInt)]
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
