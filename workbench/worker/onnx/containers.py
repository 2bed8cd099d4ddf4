"""Sequences and optionals, each held as a few tensors, and the type that two values share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from workbench.errors import Refusal, WorkbenchError
from workbench.support.common.containers import MAX_RANK, OPTIONAL, SEQUENCE
from workbench.support.common.regions import require_alike, unlike
from workbench.worker.onnx.builder import Builder
from workbench.worker.onnx.values import Shape, Value

LISTED = "listed"  # the parts are the elements
STACKED = "stacked"  # the one part has the elements along its first axis
PACKED = "packed"  # as in common/containers.py
FLAG = Value(TensorProto.BOOL, ())


class Container(NamedTuple):
    """The parts of an optional are whether it has an element and, unless it never has, that."""

    form: str
    parts: tuple
    dtype: int = 0
    element: Shape | None = None  # of a packed sequence, if all its elements have one rank

    @property
    def shapes(self) -> list[Shape | None]:
        if self.form == STACKED:
            return [self.parts[0].shape[1:]]
        return [self.element] if self.form == PACKED else [part.shape for part in self.parts]

    def __str__(self) -> str:
        kind = TensorProto.DataType.Name(self.dtype).lower()
        return "an optional" if self.form == OPTIONAL else f"a sequence of {kind}"


Held = Value | Container


class UnlikeRanks(Refusal):
    position: int


def declared(proto: onnx.TypeProto) -> Held:
    if proto.HasField("optional_type"):
        return Container(OPTIONAL, (FLAG, declared(proto.optional_type.elem_type)))
    if proto.HasField("sequence_type") and proto.sequence_type.elem_type.HasField("tensor_type"):
        element = Value.declared(proto.sequence_type.elem_type)
        return packed_type(element.dtype, [element.shape])
    if proto.WhichOneof("value") not in (None, "tensor_type"):
        raise Refusal("maps, sparse tensors and nested sequences are not supported: use tensors")
    return Value.declared(proto)


def kind_of(value: Held) -> tuple[str, ...]:
    """The containers around its tensors, outermost first."""
    if isinstance(value, Value):
        return ()
    inner = [kind for part in value.parts[1:] for kind in kind_of(part)]
    return (OPTIONAL, *inner) if value.form == OPTIONAL else (SEQUENCE,)


def packed_type(dtype: int, shapes: Sequence[Shape | None]) -> Container:
    parts = Value(dtype, (None,)), Value(TensorProto.INT64, (None, 1 + MAX_RANK))
    return Container(PACKED, parts, dtype, common_shape(shapes))


def common_shape(shapes: Sequence[Any]) -> Shape | None:
    """With a `?` for each size in which they differ."""
    if None in shapes or len(set(map(len, shapes))) != 1:
        return None
    return tuple(sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*shapes, strict=True))


def tensors_of(values: Sequence[Any]) -> list[Value]:
    nested = (tensors_of(v.parts) if isinstance(v, Container) else [v] for v in values)
    return [tensor for tensors in nested for tensor in tensors]


def mapped(change: Callable[[Value], Value], value: Held) -> Any:
    if isinstance(value, Value):
        return change(value)
    return value._replace(parts=tuple(mapped(change, part) for part in value.parts))


def joined(a: Sequence[Held], b: Sequence[Held], words: tuple[str, str, str]) -> list[Held]:
    """The types that hold for both."""
    if len(a) != len(b):
        require_alike(a, b, words)
    return [
        _joined(x, y, position, words) for position, (x, y) in enumerate(zip(a, b, strict=True))
    ]


def _joined(a: Any, b: Any, position: int, words: tuple[str, str, str]) -> Held:
    if OPTIONAL in kind_of(a) + kind_of(b):
        inner = [x for v in (a, b) for x in (v.parts[1:] if OPTIONAL in kind_of(v) else [v])]
        shared = [_joined(inner[0], inner[-1], position, words)] if inner else []
        return Container(OPTIONAL, (FLAG, *shared))
    if kind_of(a) != kind_of(b) or (a.dtype and b.dtype and a.dtype != b.dtype):
        raise unlike(position, a, b, words)
    if isinstance(a, Value):
        if len(a.shape or ()) != len(b.shape):
            error = UnlikeRanks(unlike(position, a, b, words).summary)
            error.position = position
            raise error
        return Value(a.dtype, common_shape([a.shape, b.shape]))
    dtype, ranks = a.dtype or b.dtype, [[len(part.shape) for part in v.parts] for v in (a, b)]
    if a.form == b.form != PACKED and ranks[0] == ranks[1]:
        return Container(a.form, tuple(joined(a.parts, b.parts, words)), dtype)
    return packed_type(dtype, a.shapes + b.shapes)


def at_the_boundary(value: Held) -> Held:
    """The type in which a function returns it."""
    if isinstance(value, Value):
        return value
    if value.form != OPTIONAL:
        return packed_type(value.dtype, value.shapes)
    return Container(OPTIONAL, (FLAG, at_the_boundary(value.parts[-1])))


def converted(value: Any, wanted: Held, new: Builder) -> Held:
    """In the form of `wanted`, a type that holds for it."""
    if isinstance(wanted, Value) or wanted.form in (LISTED, STACKED):
        return value
    if wanted.form == PACKED:
        return packed(value._replace(dtype=wanted.dtype), new)
    flag, *inner = value.parts if OPTIONAL in kind_of(value) else (new.array(1, FLAG.dtype), value)
    parts = [converted(inner[0], t, new) if inner else _blank(t, new) for t in wanted.parts[1:]]
    return Container(OPTIONAL, (flag, *parts))


def packed(sequence: Container, new: Builder) -> Container:
    if sequence.form == PACKED:
        return sequence
    if any(len(shape or ()) > MAX_RANK for shape in sequence.shapes):
        raise WorkbenchError(f"the elements of a sequence may have rank {MAX_RANK} at most")
    result = packed_type(sequence.dtype or TensorProto.FLOAT, sequence.shapes)
    if not sequence.parts:
        return _blank(result, new)
    kind = "PackRows" if sequence.form == STACKED else "Pack"
    return result._replace(parts=tuple(new.own(kind, sequence.parts, *result.parts)))


def _blank(wanted: Held, new: Builder) -> Any:
    def zeros(tensor: Value) -> Value:
        zero = np.zeros(1, helper.tensor_dtype_to_np_dtype(tensor.dtype))
        shape = new.array([size or 0 for size in tensor.shape or ()])
        return new.op("ConstantOfShape", shape, value=onnx.numpy_helper.from_array(zero))

    return mapped(zeros, wanted)
