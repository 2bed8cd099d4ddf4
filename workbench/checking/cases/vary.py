"""Variations of a case, towards the inputs on which decompositions go wrong.

Nothing here knows what an op accepts. The reference is asked afterwards.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.checking.cases.draw import Draw
from workbench.checking.cases.samples import LARGEST
from workbench.support import schemas, tensors
from workbench.support.common.onnx_graph import onnx_nodes
from workbench.support.sources.load import is_model
from workbench.support.tensors import map_tensors, tensors_in

_SIZES = (0, 1, 1, 2, 3, 4, 5, 8, 17, 33, 70, 300, 1100)
_INDEX_TYPES = (torch.int32, torch.int64)
_ODD_FLOATS = (math.nan, -math.nan, math.inf, -math.inf, -0.0, 0.0)
_LARGE_INTEGERS = (200, 2**15 - 1, 2**24 + 1, 2**31 - 1, 2**32, 2**32 + 1, 2**53 + 1, 2**63 - 1)


def variation(case: tuple, draw: Draw, arguments: Sequence[torch.Argument]) -> tuple[tuple, bool]:
    """A changed case, and whether it is a fair test of rejection if the reference rejects it."""
    plain: list[Callable] = [_dtype, _dtype, revalued, _size, _size, _rank, _strided, _single]
    changes = [*plain, _empty, _index]
    if arguments:
        changes += [lambda case, draw: _option(case, draw, arguments)] * 3
    if case and is_model(case[0]):
        changes += [_attribute] * 3
    chosen = [draw.choice(changes) for _ in range(draw.integer(1, 3))]
    probing = len(chosen) == 1 and chosen[0] not in plain
    for change in chosen if probing else [*draw.choice([[], [revalued], [_dtype]]), *chosen]:
        case = change(case, draw)
    return (case if probing else _at_a_number(case, draw, arguments)), probing


def _at_a_number(case: tuple, draw: Draw, arguments: Sequence[torch.Argument]) -> tuple:
    """Now and then a float argument is one that no dtype holds exactly, and an element too."""
    pairs = enumerate(zip(case, arguments, strict=False))
    places = [n for n, (x, a) in pairs if isinstance(x, int | float) and "number" in str(a.type)]
    first = case[0] if case else None
    if not (places and torch.is_tensor(first) and first.is_floating_point() and first.numel()):
        return case
    if draw.integer(0, 5):
        return case
    place, number = draw.choice(places), draw.choice([0.1, 0.7])
    first = first.contiguous().clone()
    first.view(-1)[0] = number
    return first, *(number if n == place else x for n, x in enumerate(case[1:], 1))


def awkward(draw: Draw, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """In one of several styles: ordinary, tied, negative, wide, large, or with special values."""
    if dtype == torch.bool:
        return draw.tensor(shape, dtype)
    style = draw.choice(["ordinary", "ties", "negative", "wide", "large", "odd", "odd"])
    values = draw.integers(shape, -2, 2) if style == "ties" else draw.integers(shape, -99, 99)
    odd: Sequence[float] = _ODD_FLOATS
    if not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        large = [sign * n for n in _LARGE_INTEGERS for sign in (1, -1)]
        odd = [info.min, info.max, 0, *(n for n in large if info.min <= n <= info.max)]
    elif style == "wide":  # large and small, some of them next to each other
        steps = 1 + torch.finfo(dtype).eps * draw.integers(shape, 0, 3).double()
        exponents = draw.integers([4], -14, 14)[draw.integers(shape, 0, 3)]
        values = values.sign() * steps * 2.0**exponents
    elif style == "large":  # each fits a float16, but not their sum, nor a multiple
        values = 2.0**15 + 256 * values.double()
    elif style != "ties":
        # Only positive ones, since large terms that cancel make any order of adding look wrong.
        odd = [*odd, 100.0, torch.finfo(dtype).max ** 0.8, torch.finfo(dtype).tiny ** 0.8]
        values = draw.integers(shape, -(2**52), 2**52).double() / 2**50
    values = (-values.abs() if style == "negative" else values).to(dtype)
    if style != "odd":
        return values
    picked = torch.tensor(odd, dtype=dtype)[draw.integers(shape, 0, len(odd) - 1)]
    return torch.where(draw.integers(shape, 0, draw.choice([1, 3])) == 0, picked, values)


def _refilled(x: Tensor, draw: Draw, dtype: torch.dtype) -> Tensor:
    """Half the time in the old values' order, which keeps a sorted input sorted."""
    values = awkward(draw, [x.numel()], dtype)
    if draw.integer(0, 1):
        values = values.sort().values[x.flatten().argsort(stable=True).argsort()]
    return values.reshape(x.shape)


def revalued(case: tuple, draw: Draw) -> tuple:
    """The same types. An integer tensor after the first is often an index, so it often stays."""
    spare = draw.integer(0, 3) > 0

    def change(place: int, x: Tensor) -> Tensor:
        is_index = x.dtype in _INDEX_TYPES and (place or not x.dim())
        return x if spare and is_index else _refilled(x, draw, x.dtype)

    return map_tensors(case, change)


def _dtype(case: tuple, draw: Draw) -> tuple:
    """Of the first tensor, of any one, or of all that share the first's."""
    found, dtype = tensors_in(case), draw.choice(draw.dtypes)
    alike = [place for place, x in enumerate(found) if x.dtype == found[0].dtype]
    places = draw.choice([alike, alike, [0], [draw.integer(0, max(len(found) - 1, 0))]])
    return map_tensors(case, lambda i, x: _refilled(x, draw, dtype) if i in places else x)


def with_size(x: Tensor, dim: int, size: int) -> Tensor:
    """Cut, or stretched by repeating each slice, so that order and index ranges hold."""
    old = x.shape[dim]
    if size <= old:
        return x.narrow(dim, 0, size).contiguous()
    if old == 0:
        return x.new_zeros([size if d == dim else n for d, n in enumerate(x.shape)])
    bits = x.view(tensors.SIGNED.get(x.dtype, x.dtype))
    return bits.index_select(dim, torch.arange(size) * old // size).view(x.dtype)


def resized(case: tuple, size_of: Callable[[int, int, int], int]) -> tuple:
    """`size_of(place, dim, size)` gives each new size."""

    def change(place: int, x: Tensor) -> Tensor:
        for dim, size in enumerate(x.shape):
            x = with_size(x, dim, size_of(place, dim, size))
        return x

    return map_tensors(case, change)


def _size(case: tuple, draw: Draw, new: int | None = None) -> tuple:
    """One size, alone or together with all that equal it."""
    dims = [(i, d, n) for i, x in enumerate(tensors_in(case)) for d, n in enumerate(x.shape)]
    if not dims:
        return case
    chosen, together = draw.choice(dims), draw.integer(0, 2) > 0 or new is not None
    size = draw.choice(_SIZES) if new is None else new

    def size_of(*where: int) -> int:
        return size if where == chosen or (together and where[2] == chosen[2]) else where[2]

    given = enumerate(tensors_in(case))
    shapes = [[size_of(i, d, n) for d, n in enumerate(x.shape)] for i, x in given]
    if max(map(math.prod, shapes)) > LARGEST:
        return case
    case = resized(case, size_of)
    return revalued(case, draw) if size > chosen[2] else case


def _empty(case: tuple, draw: Draw) -> tuple:
    return _size(case, draw, 0)


def _single(case: tuple, draw: Draw) -> tuple:
    """One element in each tensor. An index can then only be 0."""
    case = resized(revalued(case, draw), lambda place, dim, size: min(size, 1))
    return map_tensors(case, lambda i, x: x * 0 if i and x.dtype in _INDEX_TYPES else x)


def _rank(case: tuple, draw: Draw) -> tuple:
    how, only = draw.choice(["none", "less", "more"]), draw.choice([None, None, 0, 1])

    def change(place: int, x: Tensor) -> Tensor:
        if only not in (None, place) or not x.numel() or x.numel() > LARGEST // 2:
            return x
        if how == "more":
            return torch.stack([x, x])
        return x.flatten()[0].clone() if how == "none" or not x.dim() else x[0].clone()

    return map_tensors(case, change)


def _strided(case: tuple, draw: Draw) -> tuple:
    def change(_: int, x: Tensor) -> Tensor:
        if x.dim() > 1 and draw.integer(0, 1):
            return x.mT.contiguous().mT
        return torch.stack([x, x], -1)[..., 0]

    return map_tensors(case, change)


def _near_a_size(case: tuple, draw: Draw) -> int:
    """A rank or a size of the case, or one off it, from either end."""
    sizes = [n for x in tensors_in(case) for n in (x.dim(), *x.shape)]
    size = draw.choice([1, *sizes])
    return draw.choice([size, size - 1, size + 1, -size, -size - 1, 0, -1])


def _index(case: tuple, draw: Draw, chosen: int | None = None, value: int = 0) -> tuple:
    """One element of an integer tensor, moved to the edge of a range or just past it."""
    if chosen is None:
        chosen = draw.integer(0, max(len(tensors_in(case)) - 1, 0))

    def change(place: int, x: Tensor) -> Tensor:
        if place == chosen and x.numel() and x.dtype in _INDEX_TYPES:
            x = x.clone(memory_format=torch.contiguous_format)
            x.view(-1)[draw.integer(0, x.numel() - 1)] = value or _near_a_size(case, draw)
        return x

    return map_tensors(case, change)


def at_edges(case: tuple, draw: Draw) -> list[tuple]:
    """As `_index`, for a tensor after the first: the last place, and just past both ends."""
    found = tensors_in(case)
    places = [i for i, x in enumerate(found) if i and x.numel() and x.dtype in _INDEX_TYPES]
    size = max([1, *found[0].shape]) if places else 0
    return [_index(case, draw, draw.choice(places), n) for n in (size, -1, -size - 1) if places]


def _option(case: tuple, draw: Draw, arguments: Sequence[torch.Argument]) -> tuple:
    """Another value for one argument, or the optional ones at the end left out."""
    values = [*case, *map(schemas.default, arguments[len(case) :])]
    position = draw.integer(0, len(values) - 1)
    argument, value = arguments[position], values[position]
    kind = str(argument.real_type)
    if argument.name == "pin_memory":  # whether torch takes that depends on the machine
        return case
    if all(a.has_default_value() for a in arguments[position:]) and draw.integer(0, 3) == 0:
        return tuple(values[:position])
    if kind.startswith("Optional") and value is not None and draw.integer(0, 2) == 0:
        values[position] = None
    else:
        kind = kind.removeprefix("Optional[").replace("SymInt", "int").rstrip("]")
        values[position] = _other_value(kind, value, case, draw)
    return tuple(values[: max(len(case), position + 1)])


def _attribute(case: tuple, draw: Draw) -> tuple:
    """One attribute of an ONNX node is left to its default, or has another number."""
    model = copy.deepcopy(case[0])
    node, *others = onnx_nodes(model.graph)
    if node.attribute and not others:  # or other nodes would declare stale types
        for output in model.graph.output:
            output.ClearField("type")
        attribute = draw.choice(node.attribute)
        if attribute.HasField("i") and draw.integer(0, 2):
            attribute.i = 0 if attribute.i == 1 else attribute.i + 1  # 1 may stand for true
        else:
            node.attribute.remove(attribute)
    return model, *case[1:]


def _other_value(kind: str, value: Any, case: tuple, draw: Draw) -> Any:
    rank = next((x.dim() for x in tensors_in(case)), 0)

    def integer(old: int | None) -> int:
        near = _near_a_size(case, draw)  # and then well past it, as a shift may be
        from_other_end = (old or 0) + (rank if old and old < 0 else -rank)
        return draw.choice([from_other_end, draw.integer(-rank, rank), near, 3 * near + 1])

    if kind == "bool":
        return not value
    if kind == "int":
        return integer(value)
    if kind in ("float", "number"):
        floats = [0.0, 0.5, -1.5, 2.0]
        return draw.choice(floats if kind == "float" else [*floats, 0, 1, -2, 3])
    if kind == "ScalarType":
        return draw.choice(draw.dtypes)
    if kind == "List[int" and isinstance(value, list | tuple | None):
        old = list(value or [0])
        cancelling = [-1, 1, *[0] * len(old)][: len(old)]
        changed = [old[::-1], old[1:], [*old[:-1], integer(old[-1])]]
        return draw.choice([*changed, cancelling, cancelling])
    return value


def features(case: tuple, results: Sequence[Tensor]) -> set:
    """What sets a case apart to a compiler. Most count only if there is a result to compare."""
    found: set = {("arguments", len(case))}
    for place, leaf in enumerate(tensors.leaves(case)):
        if isinstance(leaf, Tensor):
            found |= {(place, "rank", min(leaf.dim(), 4)), (place, "one", 1 in leaf.shape)}
            found |= {(place, "empty", d) for d, size in enumerate(leaf.shape[:2]) if size == 0}
            found.add((place, "long", leaf.numel() > 256))
            if leaf.numel() > 2:
                found |= {(place, leaf.dtype, weight) for weight in range(1 if place else 3)}
        elif isinstance(leaf, bool | str | torch.dtype | None):
            found.add((place, leaf))
        elif isinstance(leaf, int | float):
            found.add((place, type(leaf), leaf < 0, leaf == 0))
        else:
            found.add((place, hash(str(leaf))))
    if case and isinstance(first := case[0], Tensor) and first.dtype == torch.float32:
        inexact = [x for x in case if isinstance(x, float) and float(torch.tensor(x)) != x]
        found |= {("at", x, n) for x in inexact if (first == x).any() for n in range(4)}
    if any(result.numel() for result in results):
        # A folder that goes by types alone takes such a case for one that does nothing.
        for x in tensors_in(case)[:1]:
            is_alike = tensors.type_of(x) == tensors.type_of(results[0])
            if is_alike and not x.nan_to_num().equal(results[0].nan_to_num()):
                found |= {("same type", weight) for weight in range(4)}
        return found
    return {"no values", *(("no values", feature) for feature in found if "empty" in feature)}


def most_varied(described: Sequence[set], count: int) -> list[int]:
    """Positions of `count` cases, each adding the most features that those before it lack."""
    chosen: list[int] = []
    left, seen = list(range(len(described))), set()  # type: ignore[var-annotated]
    while left and len(chosen) < count:
        best = max(left, key=lambda position: len(described[position] - seen))
        seen = (seen if described[best] - seen else set()) | described[best]
        chosen.append(best)
        left.remove(best)
    return chosen
