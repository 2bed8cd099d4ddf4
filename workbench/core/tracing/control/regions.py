"""A branch, a bare loop and an ONNX subgraph while they are traced."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.core.tracing import constants, markers
from workbench.errors import WorkbenchError
from workbench.support import tensors
from workbench.support.common.records import Body
from workbench.support.common.regions import BRANCHES, require_alike
from workbench.support.common.signature import ValueType
from workbench.support.torch_private.sizes import statically_known_true


def known_value(value: Any) -> Any:
    """The number that `value` is, if that is certain before the program runs; else None."""
    if markers.current.get() is None:
        return value.item() if isinstance(value, Tensor) else value
    if isinstance(value, Tensor):
        return value.item() if constants.is_known(value) else None
    if isinstance(value, torch.SymBool):
        certain = statically_known_true(value), statically_known_true(torch.sym_not(value))
        return certain[0] if any(certain) else None
    return value


def branch(condition: Tensor, then: Callable, otherwise: Callable) -> Any:
    markers.mark(markers.IF, condition=condition)
    first, structure = _tensors_of(then())
    markers.mark(markers.ELSE, first)
    second, other_structure = _tensors_of(otherwise())
    require_alike(types_of(first), types_of(second), BRANCHES)
    if first and structure != other_structure:
        raise WorkbenchError("the two branches return their tensors in different containers")
    layouts = list(map(_common_layout, first, second))
    results = markers.mark(markers.END_IF, second, layouts)
    return tensors.unflatten(results, structure)


def types_of(values: Sequence[Tensor]) -> list[Any]:
    return list(map(tensors.type_of, values))


def _tensors_of(returned: Any) -> tuple[list[Tensor], Any]:
    leaves, structure = tensors.flatten(() if returned is None else returned)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise WorkbenchError(f"a branch must return tensors, not a {type(leaf).__name__}")
    return leaves, structure


def bare_loop(
    body: Callable, carried: Sequence[Tensor], count: Any, condition: Any, changing: set
) -> list[Tensor]:
    """`body` returns (condition, carried). `changing` gains each size that an iteration changes."""

    def layouts() -> list[markers.Layout]:
        return [
            ([None if (i, d) in changing else size for d, size in enumerate(x.shape)], x.dtype)
            for i, x in enumerate(carried)
        ]

    arguments = [((), torch.int64), *layouts()]
    iteration, *before = markers.mark(markers.LOOP, carried, arguments, _operand(condition), count)
    condition, after = body(iteration, *before)
    for position, pair in enumerate(zip(before, after, strict=True)):
        for dim, size in enumerate(_common_layout(*pair)[0]):
            if size is None and (position, dim) not in changing:
                changing.add((position, dim))
                markers.active().stale = True
    return markers.mark(markers.END_LOOP, after, layouts(), _operand(condition))


def _operand(condition: bool | Tensor) -> Tensor | None:
    return None if condition is True else torch.as_tensor(condition)


def _common_layout(a: Tensor, b: Tensor) -> markers.Layout:
    pairs = zip(a.shape, b.shape, strict=True)
    return [m if statically_known_true(m == n) else None for m, n in pairs], a.dtype


def subgraph(number: int, region: Body) -> Callable[..., list[Tensor]]:
    """Region `number` of the op being decomposed. Each call of it is spliced in as a copy."""
    signature = region.signature
    known = [constant and constant.array() for constant in region.constant_results]

    def call(*arguments: Tensor) -> list[Tensor]:
        if len(arguments) != len(signature.inputs):
            raise WorkbenchError(f"the subgraph {signature} is given {len(arguments)} argument(s)")
        fitted = list(map(_fitted, arguments, signature.inputs))
        layouts = list(map(markers.layout, signature.results))
        results = markers.mark(markers.SUBGRAPH, fitted, layouts, number=number)
        return list(map(constants.attach, results, known))

    return call


def _fitted(x: Tensor, wanted: ValueType) -> Tensor:
    if x.dim() == 0 and wanted.shape in (
        (1,),
        (None,),
    ):  # as an iteration number or a condition may be
        x = x.reshape(1)
    given = tensors.type_of(x)
    if given is None or not given.agrees_with(wanted):
        raise WorkbenchError(f"a subgraph that takes {wanted} is given {given}")
    for size, declared in zip(x.shape, wanted.shape, strict=True):
        if declared is not None:
            torch._check(size == declared)
    return x
