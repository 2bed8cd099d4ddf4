"""Which tensors are equal or constant, by scalar code that is simplified across kernels."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from torch_mlir import ir
from torch_mlir.dialects import arith, func, linalg

from workbench.support.common.build import create, index, producer_of, terminator_of
from workbench.worker.ir import mlir
from workbench.worker.ir.values import is_tensor

# A coordinate for each dimension that is not of size 1.
Place = tuple[Hashable, ...]

KERNELS = "linalg.generic", "linalg.transpose", "linalg.broadcast"
_RESHAPES = "tensor.collapse_shape", "tensor.expand_shape", "tensor.cast"
_DEEPEST = 100  # kernels in a row that are followed at a new place


class Found(NamedTuple):
    first: int  # the position of the first tensor that it equals, but for dimensions of size 1
    constant: ir.Attribute | None  # what each of its elements is


def compared(tensors: list[ir.Value], groups: Sequence[Hashable]) -> list[Found]:
    """Each tensor is compared with those of its own group."""
    scratch = ir.Module.create()
    with ir.InsertionPoint(scratch.body):
        function = func.FuncOp("elements", ([], [x.type.element_type for x in tensors]))
    with ir.InsertionPoint(block := function.add_entry_block()):
        code = _Code()
        func.return_([code.of(x, _any_place(x)) for x in tensors])
    mlir.run_passes(scratch, "cse,canonicalize,cse,canonicalize,cse")
    found: list[Found] = []
    firsts: dict[tuple, list[int]] = {}
    for n, (x, element) in enumerate(zip(tensors, terminator_of(block).operands, strict=True)):
        alike = firsts.setdefault((groups[n], element, _any_place(x)), [])
        if (first := next((m for m in alike if _have_equal_sizes(x, tensors[m])), n)) == n:
            alike.append(n)
        maker = element.owner.operation
        constant = maker.attributes["value"] if maker.name == "arith.constant" else None
        found.append(Found(first, constant))
    return found


def is_uniform(x: ir.Value) -> bool:
    maker = producer_of(x)
    held = maker.attributes.get("value") if maker else None
    return bool(maker) and (maker.name == "linalg.fill" or getattr(held, "is_splat", False))  # type: ignore[union-attr]


def long_dims(x: ir.Value) -> list[int]:
    return [dim for dim, size in enumerate(x.type.shape) if size != 1] if is_tensor(x) else []


def _any_place(x: ir.Value) -> Place:
    """A coordinate is named by the sizes from it on, which say what part of a flat index it is."""
    sizes = [x.type.shape[dim] for dim in long_dims(x)]
    return tuple(tuple(sizes[n:]) for n in range(len(sizes)))


def _have_equal_sizes(x: ir.Value, y: ir.Value) -> bool:
    """Of tensors with one `_any_place`: whether both take each `?` from the same tensor."""
    if x == y or x.type.has_static_shape:
        return True
    shared = {coordinate for _, _, coordinate in _sources(x) & _sources(y)}
    named = zip(long_dims(x), _any_place(x), strict=True)
    return all(coordinate in shared or not x.type.is_dynamic_dim(dim) for dim, coordinate in named)


def _sources(x: ir.Value) -> set[tuple[ir.Value, int, Hashable]]:
    """Each dimension that is read on the way to an element of `x`, with its coordinate."""
    waiting, seen = [(x, _any_place(x))], set()
    while waiting:
        if (read := waiting.pop()) not in seen:
            seen.add(read)
            waiting += _reads(*read) or []
    return {(y, n, coordinate) for y, place in seen for n, coordinate in enumerate(place)}


def _reads(x: ir.Value, place: Place) -> list[tuple[ir.Value, Place]] | None:
    """Where its producer reads each operand for that element. None if it reads many elements."""
    op = producer_of(x)
    if op and op.name in _RESHAPES:
        source = op.operands[0]
        is_shifted = op.name == "tensor.cast" and long_dims(source) != long_dims(x)
        if len(long_dims(source)) == len(place) and not is_shifted:
            return [(source, place)]
        is_static = x.type.has_static_shape and source.type.has_static_shape
        return [(source, _any_place(source))] if is_static and place == _any_place(x) else None
    if not op or op.name not in KERNELS or (loops := _loops(x, place)) is None:
        return None
    reads = []
    for y, places in zip(op.operands, linalg.get_indexing_maps(op), strict=True):
        steps = [places.value.results[dim] for dim in long_dims(y)]
        if not all(str(step) in loops or isinstance(step, ir.AffineConstantExpr) for step in steps):
            return None
        reads.append((y, tuple(loops.get(str(step), str(step)) for step in steps)))
    return reads


def _loops(x: ir.Value, place: Place) -> dict[str, Hashable] | None:
    """The coordinate of each loop, such as `d0`, that writes that element of a kernel's result."""
    op = x.owner.operation
    written = linalg.get_indexing_maps(op)[len(op.operands) - len(op.results) + x.result_number]
    steps = [written.value.results[dim] for dim in long_dims(x)]
    if len({str(step) for step in steps if isinstance(step, ir.AffineDimExpr)}) < len(steps):
        return None
    return dict(zip(map(str, steps), place, strict=True))


class _Code:
    """Makes the scalar code. What it cannot follow is an unknown."""

    def __init__(self) -> None:
        self._made: dict[Hashable, ir.Value] = {}
        self._numbers = itertools.count()

    def of(self, x: ir.Value, place: Place = (), depth: int = 0) -> ir.Value:
        if (x, place) not in self._made:
            known = self._known(x, place, depth) if depth < _DEEPEST else None
            self._made[x, place] = known or self._unknown(x)
        return self._made[x, place]

    def _unknown(self, x: ir.Value) -> ir.Value:
        name = ir.StringAttr.get(str(next(self._numbers)))
        kind = x.type.element_type if is_tensor(x) else x.type
        return create("builtin.unrealized_conversion_cast", kind, name_=name)

    def _known(self, x: ir.Value, place: Place, depth: int) -> ir.Value | None:
        if not (op := producer_of(x)):
            return None
        if op.name == "arith.constant" and not is_tensor(x):
            return op.clone().result
        if op.name == "linalg.fill":
            return self.of(op.operands[0])
        if is_uniform(x):
            return arith.constant(x.type.element_type, op.attributes["value"].get_splat_value())
        if (reads := _reads(x, place)) is None:
            return None
        given = [self.of(y, at, depth + 1) for y, at in reads]
        return self._by_kernel(x, place, given) if op.name in KERNELS else given[0]

    def _by_kernel(self, x: ir.Value, place: Place, given: list[ir.Value]) -> ir.Value:
        body, loops = x.owner.regions[0].blocks[0], _loops(x, place) or {}
        inner = dict(zip(body.arguments, given, strict=True))
        for step in (each.operation for each in body.operations):
            if step.name.startswith(("arith.", "math.")):
                operands = [inner.get(y) or self.of(y) for y in step.operands]
                copy = step.clone()
                for position, y in enumerate(operands):
                    copy.operands[position] = y
                inner |= dict(zip(step.results, copy.results, strict=True))
            elif step.name != "linalg.index":
                inner |= {y: self._unknown(y) for y in step.results}
            elif (coordinate := loops.get(f"d{step.attributes['dim'].value}")) is None:
                inner[step.result] = index(0)
            else:
                inner[step.result] = self._made.setdefault(coordinate, self._unknown(step.result))
        result = terminator_of(body).operands[x.result_number]
        return inner.get(result) or self.of(result)
