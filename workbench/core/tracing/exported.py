"""An ExportedProgram as a plain function, so that it is traced like any other."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from workbench.core.tracing.trace import Parameter
from workbench.errors import Refusal
from workbench.support import frames
from workbench.support.tensors import type_of
from workbench.support.torch_private.constraints import assume_constraints
from workbench.support.torch_private.sizes import example_of

_OUTPUTS = {OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.BUFFER_MUTATION}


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
        Parameter(name, value_type, [*map(example_of, getattr(value, "shape", ()))])
        for name, value in inputs
        if (value_type := type_of(value))
    ]
    outputs = program.graph_signature.output_specs
    if not {spec.kind for spec in outputs} <= _OUTPUTS:
        raise Refusal("the exported program changes its weights: export it in eval() mode")

    def function(*arguments: Any) -> list:
        assume_constraints(program, [value for _, value in inputs], arguments)
        remaining = iter(arguments)
        filled = [
            next(remaining) if keep else state.get(spec.target, value)
            for spec, value, keep in zip(specs, values, variable, strict=True)
        ]
        results = _Replay(program.graph_module).run(*filled, enable_io_processing=False)
        pairs = [*zip(results, outputs, strict=True)]
        named = {spec.target or spec.arg.name: x for spec, x in zip(specs, filled, strict=True)}
        for result, spec in (pair for pair in pairs if pair[1].kind != OutputKind.USER_OUTPUT):
            named[spec.target].copy_(result)
        return [result for result, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]

    return function, parameters


class _Replay(torch.fx.Interpreter):
    def run_node(self, node: torch.fx.Node) -> Any:
        found = re.findall(r'File "([^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
        lines = tuple((file, int(number)) for file, number in reversed(found))
        return frames.call_at(lines, super().run_node, node)
