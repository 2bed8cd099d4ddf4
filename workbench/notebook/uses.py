"""`workbench new --from`: code for a model's own uses of an op, and for its triage."""

import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from workbench.errors import WorkbenchError
from workbench.support import tensors
from workbench.support.as_code import MOST_ELEMENTS, as_python, as_text
from workbench.support.common.onnx_graph import onnx_inputs
from workbench.support.sources.load import is_model, onnx_model
from workbench.support.tensors import tensors_in

if TYPE_CHECKING:
    from workbench.tools.triage.graph import Graph

MOST_CASES = 8
_MOST_WRITTEN = 64  # elements
_USES = '''
def uses(draw: wb.Draw) -> Iterator[tuple]:
    """As the model has them. A large tensor is drawn within the range of its values."""
{}


EXAMPLE = next(uses(wb.Draw()))'''


class Model(NamedTuple):
    path: Path
    inputs: list
    shapes: dict


def cases_code(cases: list[tuple]) -> str:
    return _USES.format("\n".join(f"    yield {case_code(case, '    ')}" for case in cases))


def triage_code(model: Model, notebook: Path) -> str:
    """Inputs that are too large to write out are made up again, in their shapes."""
    words = [repr(os.path.relpath(model.path.absolute(), notebook.absolute().parent))]
    inputs, shapes = tensors.map_leaves(_as_tensor, model.inputs), model.shapes
    if all(x.numel() <= MOST_ELEMENTS for x in tensors_in(inputs)):
        words += map(as_python, inputs)
    else:
        shapes = shapes | _shapes_of(model.path, inputs)
    words += [f"shapes={shapes}"] if shapes else []
    imports = "from math import inf, nan\n\n" if re.search(r"\b(inf|nan)\b", str(words[1:])) else ""
    return f"{imports}found = wb.triage({', '.join(words)}, target=targets[0], runner=runner)"


def _as_tensor(value: Any) -> Any:
    return tensors.to_torch(value) if tensors.is_array(value) else value


def _shapes_of(path: Path, inputs: list) -> dict[str, tuple]:
    model = onnx_model(path)
    names = [v.name for v in onnx_inputs(model.graph)] if model else map("arg{}".format, count())
    named = inputs[0] if isinstance(inputs[0], dict) else dict(zip(names, inputs, strict=False))
    return {name: tuple(x.shape) for name, x in named.items() if torch.is_tensor(x)}


def uses_in(name: str, model: Model) -> list[tuple]:
    """One for each signature, the smallest first."""
    from workbench.tools.triage.run import graphs_of  # which is slow to import

    graphs = graphs_of(model.path, tuple(model.inputs), shapes=model.shapes)
    found: dict[Any, tuple] = {}
    ops = set[str]()
    for graph in _with_bodies(graphs):
        ops.update(step.op for step in graph.ops)
        for step in (step for step in graph.ops if step.op == name):
            if (subgraph := graph.subgraph([step])) and (case := graph.case(step)) is not None:
                found.setdefault(subgraph.key, case)
    if name not in ops:
        raise WorkbenchError(f"the model has no {name}: its ops are {', '.join(sorted(ops))}")
    if not found:
        raise WorkbenchError(f"the reference gives {name} no tensors there: leave out --from")
    by_size = sorted(found.values(), key=lambda c: sum(x.numel() for x in tensors.tensors_in(c)))
    return by_size[:MOST_CASES]


def _with_bodies(graphs: list["Graph"]) -> Iterator["Graph"]:
    for graph in graphs:
        yield graph
        yield from _with_bodies([body for step in graph.ops for body in graph.inside(step)])


def case_code(case: tuple, indent: str = "") -> str:
    """A large tensor is drawn by a `draw`, within the range of its values."""
    lines = (f"{indent}    {_code(value, indent)},\n" for value in case)
    return f"(\n{''.join(lines)}{indent})"


def _code(value: Any, indent: str) -> str:
    if is_model(value):
        lines = (repr(line)[1:-1].replace('"""', r"\"\"\"") for line in as_text(value).split("\n"))
        return "".join(['"""', *(f"\n{indent}    {line}" for line in lines), '"""'])
    if isinstance(value, list):
        return f"[{', '.join(_code(part, indent) for part in value)}]"
    if not (indent and torch.is_tensor(value)) or value.numel() <= _MOST_WRITTEN:
        return as_python(value)
    if not value.is_floating_point():
        drawn = f"draw.integers({list(value.shape)}, {int(value.min())}, {int(value.max())})"
        return f"{drawn}.to({value.dtype})"
    low, high = map(float, value.double().nan_to_num(0, 0, 0).aminmax())
    shares = f"draw.integers({list(value.shape)}, 0, 999) / 999"
    return f"({low:.4g} + {high - low:.4g} * {shares}).to({value.dtype})"
