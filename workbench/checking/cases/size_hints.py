"""Values for an input that holds sizes or axes, from the shapes that its node is declared with."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from workbench.support.common.onnx_graph import onnx_inputs

_MOST_NUMBERS = 16  # of such an input


def declared_shapes(graph: Any) -> dict[str, list[int]]:
    """Those that are static."""
    values = (v for v in [*graph.input, *graph.value_info, *graph.output])
    shapes = {
        v.name: v.type.tensor_type.shape for v in values if v.type.tensor_type.HasField("shape")
    }
    static = (n for n, s in shapes.items() if all(d.HasField("dim_value") for d in s.dim))
    found = {name: [d.dim_value for d in shapes[name].dim] for name in static}
    return found | {tensor.name: [*tensor.dims] for tensor in graph.initializer}


def hints(graph: Any) -> dict[str, list[list[int]]]:
    """By input, the values that may give its node's result the declared shape."""
    shapes, found = declared_shapes(graph), {}
    kinds = onnx.TensorProto.INT32, onnx.TensorProto.INT64
    integers = {v.name for v in onnx_inputs(graph) if v.type.tensor_type.elem_type in kinds}
    for node in (node for node in graph.node if node.output and node.output[0] in shapes):
        before = shapes.get(node.input[0] if node.input else "", [])
        results = [shapes[name] for name in node.output if name in shapes]
        for name in (name for name in node.input if name in integers and name in shapes):
            if (count := math.prod(shapes[name])) <= _MOST_NUMBERS:
                fitting = (
                    guess for guess in _guesses(before, results, count) if len(guess) == count
                )
                found[name] = [[*guess] for guess in dict.fromkeys(map(tuple, fitting))]
    return found


def _guesses(before: list[int], results: list[list[int]], count: int) -> Iterator[Sequence[int]]:
    after = results[0]
    pairs = [*zip(before, after, strict=False)]
    changed = [dim for dim, (n, m) in enumerate(pairs) if n != m]
    more = [m - n for n, m in pairs]
    yield from (after, [0] * count, [1] * count, changed, [after[dim] for dim in changed])
    yield from ([0] * len(more) + more, [0] * len(changed) + [more[dim] for dim in changed])
    yield from ([m // max(n, 1) for n, m in pairs], after[2:], after[:count], range(count))
    for dim in changed[:1]:
        yield [shape[dim] for shape in results if dim < len(shape)]
    yield from ([n] for n in after)
    yield from itertools.islice(
        itertools.combinations(range(max(len(before), len(after))), count), 10
    )
