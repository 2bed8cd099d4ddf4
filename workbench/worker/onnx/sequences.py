"""ONNX's ops on sequences and optionals. What is known before the run costs nothing in it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from workbench.errors import WorkbenchError
from workbench.support.common.containers import OPTIONAL
from workbench.worker.onnx.builder import Builder
from workbench.worker.onnx.containers import (
    FLAG,
    LISTED,
    PACKED,
    STACKED,
    Container,
    Held,
    common_shape,
    kind_of,
    packed,
    packed_type,
)
from workbench.worker.onnx.values import SMALL, InvalidNode, Shape, Value, axis_of


class ContainerOps:
    """One method for each op. `declared` is the shape that the model gives to the node's result."""

    def __init__(self, new: Builder, declared: Shape | None = None) -> None:
        self.new, self.declared = new, declared

    def optional(self, x: Held | None = None, type: Any = None) -> Held:
        flag = self.new.array(x is not None, FLAG.dtype)
        return Container(OPTIONAL, (flag,) if x is None else (flag, x))

    def has_element(self, x: Any = None) -> Held:
        is_optional = x is not None and OPTIONAL in kind_of(x)
        return x.parts[0] if is_optional else self.new.array(x is not None, FLAG.dtype)

    def element(self, x: Any) -> Any:
        if OPTIONAL not in kind_of(x):
            return x
        if len(x.parts) == 1:
            raise InvalidNode("the optional is empty")
        self.new.require(x.parts[0], "the optional is empty")
        return x.parts[1]

    def empty(self, dtype: int = TensorProto.FLOAT) -> Held:
        return Container(LISTED, (), dtype)

    def construct(self, *elements: Value) -> Container:
        return Container(LISTED, elements, elements[0].dtype)

    def length(self, sequence: Any) -> Held:
        if (sequence := self._sequence(sequence)).form == LISTED:
            return self.new.array(len(sequence.parts))
        return self.new.op("Gather", self.new.op("Shape", sequence.parts[-1]), self.new.array(0))

    def at(self, sequence: Any, position: Value) -> Held:
        sequence = self._sequence(sequence)
        if (place := _known_place(sequence, position)) is not None:
            return sequence.parts[place]
        if sequence.form == STACKED and not position.shape:
            return self.new.op("Gather", sequence.parts[0], position)
        shape = self._element_shape(sequence, self.declared)
        operands = [*packed(sequence, self.new).parts, position]
        return self.new.own("At", operands, Value(sequence.dtype, shape), rank=len(shape))[0]

    def insert(self, sequence: Any, x: Value, position: Value | None = None) -> Held:
        return self.extend(sequence, self.construct(x), position)

    def extend(self, sequence: Any, more: Container, position: Value | None = None) -> Held:
        sequence = self._sequence(sequence)
        if sequence.dtype not in (0, more.dtype):
            raise WorkbenchError(f"{sequence} cannot take an element of another dtype")
        place = _known_place(sequence, position, spare=1)
        if place is not None and (more.form == LISTED or not sequence.parts):
            return more._replace(
                parts=(*sequence.parts[:place], *more.parts, *sequence.parts[place:])
            )
        result = packed_type(more.dtype, sequence.shapes + more.shapes)
        both = sequence._replace(dtype=more.dtype), more
        operands = [part for each in both for part in packed(each, self.new).parts]
        return result._replace(parts=(*self.new.own("Join", [*operands, position], *result.parts),))

    def erase(self, sequence: Any, position: Value | None = None) -> Held:
        sequence, position = self._sequence(sequence), position or self.new.array(-1)
        if (place := _known_place(sequence, position)) is not None:
            return sequence._replace(parts=sequence.parts[:place] + sequence.parts[place + 1 :])
        data, table = (result := packed(sequence, self.new)).parts
        fewer = self.new.own("Erase", [table, position], packed_type(0, []).parts[1])
        return result._replace(parts=(data, *fewer))

    def concat(self, sequence: Any, axis: int, new_axis: int = 0) -> Held:
        sequence, new = self._sequence(sequence), self.new
        if sequence.form == LISTED and sequence.parts:
            parts = sequence.parts
            if new_axis:
                parts = [new.op("Unsqueeze", x, new.array([axis])) for x in parts]
            return new.op("Concat", *parts, axis=axis)
        declared = self.declared and (None,) * (len(self.declared) - new_axis)
        shape = list(self._element_shape(sequence, declared))
        axis = axis_of(axis, len(shape) + new_axis)
        if sequence.form == STACKED:
            order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
            rows = new.op("Transpose", sequence.parts[0], perm=order) if axis else sequence.parts[0]
            return rows if new_axis else self._merged(rows, axis)
        shape[axis : axis + 1 - new_axis] = [None]
        result, parts = Value(sequence.dtype, tuple(shape)), packed(sequence, new).parts
        return new.own("Concat", parts, result, rank=len(shape), axis=axis, new_axis=new_axis)[0]

    def split(self, x: Any, split: Any = None, axis: int = 0, keepdims: int = 1) -> Held:
        axis, new = axis_of(axis, len(x.shape)), self.new
        if split and not (split.shape or keepdims):  # torch's unbind, as ONNX Runtime reads it
            is_one = new.op("Equal", split, new.array(1, split.dtype))
            new.require(is_one, "without keepdims, a piece must have length 1")
            split = None
        if split is None:
            x = new.op("Unsqueeze", x, new.array([axis + 1])) if keepdims else x
            order = [axis, *range(axis), *range(axis + 1, len(x.shape))]
            return Container(STACKED, (new.op("Transpose", x, perm=order),), x.dtype)
        if sizes := _known_sizes(split, x.shape[axis]):
            ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
            pieces = (new.op("Slice", x, *map(new.array, ([a], [b], [axis]))) for a, b in ends)
            return self.construct(*pieces)
        result = packed_type(x.dtype, [(*x.shape[:axis], None, *x.shape[axis + 1 :])])
        return result._replace(parts=(*new.own("Split", [x, split], *result.parts, axis=axis),))

    def _merged(self, x: Any, axis: int) -> Value:
        """With that axis and the next as one."""
        pair = x.shape[axis : axis + 2]
        shape = (*x.shape[:axis], None if None in pair else math.prod(pair), *x.shape[axis + 2 :])
        return self.new.own("Merge", [x], Value(x.dtype, shape), axis=axis)[0]

    def _sequence(self, value: Any) -> Container:
        if not isinstance(value := self.element(value), Container):
            raise WorkbenchError(f"it takes a sequence, and not {value}")
        return value

    @staticmethod
    def _element_shape(sequence: Container, declared: Shape | None) -> Shape:
        if (shape := common_shape(sequence.shapes)) is not None:
            return shape
        if declared is None:
            remedy = "give the shape of the result in the graph's value_info"
            raise InvalidNode(f"the rank of the sequence's elements is not known: {remedy}")
        return (None,) * len(declared)


METHODS = {
    "onnx.Optional": ContainerOps.optional,
    "onnx.OptionalHasElement": ContainerOps.has_element,
    "onnx.OptionalGetElement": ContainerOps.element,
    "onnx.SequenceEmpty": ContainerOps.empty,
    "onnx.SequenceConstruct": ContainerOps.construct,
    "onnx.SequenceLength": ContainerOps.length,
    "onnx.SequenceAt": ContainerOps.at,
    "onnx.SequenceInsert": ContainerOps.insert,
    "onnx.SequenceErase": ContainerOps.erase,
    "onnx.ConcatFromSequence": ContainerOps.concat,
    "onnx.SplitToSequence": ContainerOps.split,
}


def _known_place(sequence: Container, position: Any, spare: int = 0) -> int | None:
    """One that is out of range is left for the run to meet."""
    length = len(sequence.parts)
    if sequence.form in (STACKED, PACKED) or (position and not position.is_constant):
        return None
    place = position.data.item() if position else length
    place += length if place < 0 else 0
    return place if 0 <= place < length + spare else None


def _known_sizes(split: Any, total: int | None) -> Sequence[int]:
    if total is None or not split.is_constant or split.data.min(initial=0) < 0:
        return ()
    if split.shape:
        return split.data.tolist() if split.data.sum() == total else ()
    size = split.data.item()
    is_few = size and total <= SMALL * size
    return [min(size, total - start) for start in range(0, total, size)] if is_few else ()
