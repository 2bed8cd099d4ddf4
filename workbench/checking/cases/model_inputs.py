"""Inputs that an ONNX model accepts. Their names suggest the values, and trying finds the sizes."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor

from workbench.checking.cases import size_hints, vary
from workbench.checking.cases.draw import Draw
from workbench.errors import NoReference, WorkbenchError
from workbench.support import tensors
from workbench.support.common.onnx_graph import onnx_constants, onnx_inputs
from workbench.support.sources.weights import LEAST_ELEMENTS

MOST_ELEMENTS = 2**28  # of one input that is made up
_MOST_TRIED = 2**22  # elements of an input whose sizes are guessed
_LENGTHS = (8, 32, 64, 224, 256, 512, 576, 1024, 3000, 16000)  # of texts, images and sounds
_RANDOM_TRIES, _HINTED_TRIES = 12, 100
_INDICES = (torch.int32, torch.int64)
_REMEDY = (
    "pass inputs: in Python a dict by name, or shapes={NAME: (1, 128)}; on the command line "
    "--shape NAME=1x128, or --input with NAME=FILE.npy, NAME=16000, an .npz file or a "
    "test_data_set_N folder"
)

Shapes = Mapping[str, Sequence[int]]
Rejection = Callable[[tuple], str]  # what the reference says against a case, if anything


class _Guess(NamedTuple):
    """Of the sizes that a model leaves open. Without a `length`, each is drawn at random."""

    batch: int = 2
    length: int | None = None
    is_last_only: bool = False  # the other dimensions are then taken for the batch

    def size(self, label: str, axis: int, rank: int, draw: Draw, least: int) -> int:
        if self.length is None:
            return max(draw.choice([0, 1, 2, 3, 3, 5, 8]), least)
        if "total" in label or "+" in label:
            return 2 * self.length  # the past tokens and the new ones
        if "batch" in label or (axis == 0 and rank > 1 and "seq" not in label):
            return self.batch
        if self.is_last_only and axis < rank - 1:
            return self.batch
        return 3 if (axis, rank) == (1, 4) and self.length in _LENGTHS else self.length


class ModelInputs:
    """`given` and `shapes` are by name, and what they leave out is made up."""

    def __init__(self, model: Any, given: Mapping = {}, shapes: Shapes | None = None) -> None:
        self.types = {value.name: value.type for value in onnx_inputs(model.graph)}
        self.declared = {name: _of_its_tensors(declared) for name, declared in self.types.items()}
        for name in [*given, *(shapes or {})]:
            if name not in self.declared:
                known = ", ".join(self.declared) or "none"
                raise WorkbenchError(f"the model has no input {name!r}: its inputs are {known}")
        self.given = {name: self._converted(name, value) for name, value in given.items()}
        self.shapes = {
            **(shapes or {}),
            **{n: x.shape for n, x in self.given.items() if torch.is_tensor(x)},
        }
        self.labelled: dict[str, int] = {}
        for name, shape in self.shapes.items():
            self._bind(name, shape)
        tables = {tensor.name: tensor.dims for tensor in model.graph.initializer if tensor.dims}
        lookups = (n for n in model.graph.node if n.op_type == "Gather" and n.input[0] in tables)
        self.rows = {node.input[1]: min(tables[node.input[0]][0], 1000) for node in lookups}
        self.hints = {n: h for n, h in size_hints.hints(model.graph).items() if n not in self.given}
        # Such a model is meant for ordinary values, and not for NaN or for nothing at all.
        self.is_trained = any(math.prod(t.dims) >= LEAST_ELEMENTS for t in onnx_constants(model))

    @property
    def complete(self) -> tuple | None:
        is_complete = len(self.given) == len(self.declared)
        return tuple(self.given[name] for name in self.declared) if is_complete else None

    def cases(self, count: int, seed: int, rejection: Rejection) -> list[tuple]:
        """The first is tame, and is accepted."""
        draw = Draw(seed)
        guess, first = self._accepted(draw, rejection)
        others = [_Guess(), guess] if self.is_trained else [_Guess()]
        others = [guess] if guess.length in _LENGTHS else others
        more = (self._case(others[n % len(others)], draw, False) for n in range(count - 1))
        return [first, *more]

    def telling_case(self, seed: int, rejection: Rejection, has_nan: Callable[[], bool]) -> tuple:
        """Signs and unlike integers show more faults, unless they lead to a NaN, which hides all.

        `has_nan` is about the case that `rejection` was given last, as the result is.
        """
        _, tame = self._accepted(draw := Draw(seed), rejection)
        varied = tuple(self._varied(n, x, draw) for n, x in zip(self.declared, tame, strict=True))
        if all(map(operator.is_, tame, varied)):
            return tame
        if rejection(varied) or has_nan():
            rejection(tame)
            return tame
        return varied

    def _varied(self, name: str, x: Tensor, draw: Draw) -> Tensor:
        if not torch.is_tensor(x):
            return x
        is_usual = _usual(name.lower(), list(x.shape), x.dtype, 1) is not None
        if is_usual or name in self.given or name in self.rows:
            return x
        if x.is_floating_point():
            return x if self.is_trained else x * (2 * draw.integers(x.shape, 0, 1) - 1)
        low, high = (0, 1) if x.dtype == torch.bool else (1, 7)
        return draw.integers(x.shape, low, high).to(x.dtype) if x.numel() > 1 else x

    def _accepted(self, draw: Draw, rejection: Rejection) -> tuple[_Guess, tuple]:
        refusals = []
        for guess, case in self._candidates(draw):
            if not (words := rejection(case)):
                return guess, case
            named = zip(self.declared, map(tensors.type_of, case), strict=True)
            refusals.append(f"Of ({', '.join(f'{n}: {t}' for n, t in named)}) it says: {words}")
        summary = "the reference rejects every case that was made up"
        raise NoReference(f"{summary}, so {_REMEDY}\n{refusals[0]}")

    def _candidates(self, draw: Draw) -> Iterator[tuple[_Guess, tuple]]:
        guesses = [_Guess(2, 3), _Guess(2, 2), _Guess(1, 3), _Guess(1, 1)]
        guesses += [_Guess(1, n, is_last_only) for n in _LENGTHS for is_last_only in (False, True)]
        tried: list = []
        for guess in guesses:
            shapes = self._shapes(guess, draw)
            if shapes not in tried and not (tried and max(map(math.prod, shapes)) > _MOST_TRIED):
                tried.append(shapes)
                yield guess, self._case(guess, draw, True)
        yield from ((guesses[0], case) for case in self._hinted(self._case(guesses[0], draw, True)))
        for _ in range(_RANDOM_TRIES):
            yield _Guess(), self._case(_Guess(), draw, False)

    def _hinted(self, case: tuple) -> Iterator[tuple]:
        """With zeros for its other integers, which are indices into anything."""
        tame = dict(zip(self.declared, case, strict=True))
        free = [name for name, x in tame.items() if torch.is_tensor(x) and name not in self.given]
        zeros = {name: tame[name] * 0 for name in free if tame[name].dtype in _INDICES}
        ranks = itertools.product(*(range(len(values)) for values in self.hints.values()))
        for chosen in sorted(itertools.islice(ranks, 100 * _HINTED_TRIES), key=sum)[:_HINTED_TRIES]:
            pairs = zip(self.hints, chosen, strict=True)
            hinted = {n: tame[n].new_tensor(self.hints[n][k]).view_as(tame[n]) for n, k in pairs}
            yield from [(*(tame | zeros | hinted).values(),)] if zeros else []
        ones = {name: torch.ones_like(tame[name]) for name in free}
        yield (*(tame | ones | zeros).values(),)

    def _shapes(self, guess: _Guess, draw: Draw) -> list[list[int]]:
        labelled, shapes = dict(self.labelled), []
        for name, declared in self.declared.items():
            if name not in self.shapes and not declared.HasField("shape"):
                raise WorkbenchError(f"cannot make up the input {name!r}: {_REMEDY}")
            shape, rank = [], len(declared.shape.dim)
            for axis, dimension in enumerate(declared.shape.dim):
                label = dimension.dim_param
                size = guess.size(label.lower(), axis, rank, draw, int(self.is_trained))
                size = labelled.setdefault(label, size) if label else size
                shape.append(dimension.dim_value if _is_fixed(dimension) else size)
            shapes.append(list(self.shapes.get(name, shape)))
        return shapes

    def _case(self, guess: _Guess, draw: Draw, is_tame: bool) -> tuple:
        shapes = self._shapes(guess, draw)
        length = next((shape[1] for shape in shapes if len(shape) > 1), 1)

        def made_up(declared: Any, name: str, shape: list[int]) -> Any:
            if declared.HasField("optional_type"):
                is_there = is_tame or draw.integer(0, 1)
                return made_up(declared.optional_type.elem_type, name, shape) if is_there else None
            if declared.HasField("sequence_type"):
                count = 2 if is_tame else draw.integer(0, 4)
                return [self._value(name, shape, length, draw, is_tame) for _ in range(count)]
            return self._value(name, shape, length, draw, is_tame)

        return tuple(
            self.given[name] if name in self.given else made_up(self.types[name], name, shape)
            for name, shape in zip(self.declared, shapes, strict=True)
        )

    def _value(self, name: str, shape: list[int], length: int, draw: Draw, is_tame: bool) -> Tensor:
        dtype = self._dtype(name)
        if (count := math.prod(shape)) > MOST_ELEMENTS:
            raise WorkbenchError(
                f"the input {name!r} has {count:,} elements ({count * dtype.itemsize / 2**30:,.0f} "
                "GiB), and at most 2²⁸ are made up: export the model with smaller sizes"
            )
        if (usual := _usual(name.lower(), shape, dtype, length)) is not None:
            return usual.to(dtype).expand(shape).contiguous()
        if name in self.rows:
            return draw.integers(shape, 0, max(self.rows[name] - 1, 0)).to(dtype)
        if not dtype.is_floating_point:  # mostly counts and indices
            low, high = (1, 1) if is_tame else (0, draw.choice([1, 3, 6]))
            return draw.integers(shape, low, high).to(dtype)
        if self.is_trained:  # as small as embeddings are, since a model may predict sizes from them
            return (draw.integers(shape, -1024, 1024) / 4096).to(dtype)
        if is_tame or draw.integer(0, 2):
            return (draw.integers(shape, 1 if is_tame else -64, 64) / 32).to(dtype)
        return vary.awkward(draw, shape, dtype)

    def _dtype(self, name: str) -> torch.dtype:
        number = self.declared[name].elem_type
        name_in_numpy = onnx.helper.tensor_dtype_to_np_dtype(number).name if number else ""
        dtype = getattr(torch, name_in_numpy, None)
        if dtype not in (*Draw.dtypes, torch.uint16, torch.uint32, torch.uint64):
            raise WorkbenchError(f"cannot make up the input {name!r}: it is no tensor of numbers")
        return dtype

    def _converted(self, name: str, value: Any) -> Any:
        if self.types[name].HasField("tensor_type"):
            return self._as_tensor(name, value)
        return tensors.map_given(functools.partial(self._as_tensor, name), value)

    def _as_tensor(self, name: str, value: Any) -> Tensor:
        """An array stays as it is. A number or a list takes the input's dtype and fixed shape."""
        dtype, dimensions = self._dtype(name), self.declared[name].shape.dim
        kind = tensors.dtype_name(dtype)
        if tensors.is_array(value):
            if (given := tensors.dtype_name(value.dtype)) != kind:
                raise WorkbenchError(f"the input {name!r} is {kind}, and not {given}: convert it")
            return tensors.to_torch(value)
        try:
            x = torch.tensor(value, dtype=dtype)
            if not dtype.is_floating_point and x.tolist() != value:
                raise ValueError("it would be changed")
        except (TypeError, ValueError, RuntimeError) as error:
            raise WorkbenchError(f"the input {name!r} is {kind}, so not {value!r}") from error
        return x if x.dim() else x.expand([d.dim_value or 1 for d in dimensions]).contiguous()

    def _bind(self, name: str, shape: Sequence[int]) -> None:
        declared = self.declared[name]
        is_shape = isinstance(shape, Sequence) and all(type(n) is int and n >= 0 for n in shape)
        pairs = list(zip(declared.shape.dim, shape if is_shape else (), strict=False))
        fits = is_shape and len(shape) == len(declared.shape.dim)
        if not fits or any(_is_fixed(d) and d.dim_value != size for d, size in pairs):
            if is_shape and not declared.HasField("shape"):
                return
            wanted = onnx.helper.printable_type(onnx.TypeProto(tensor_type=declared))
            raise WorkbenchError(f"the input {name!r} is [{wanted}], so not of shape {shape}")
        self.labelled |= {d.dim_param: size for d, size in pairs if d.dim_param}


def _of_its_tensors(declared: Any) -> Any:
    for container in ("optional_type", "sequence_type"):
        if declared.HasField(container):
            declared = getattr(declared, container).elem_type
    return declared.tensor_type


def _is_fixed(dimension: Any) -> bool:
    return dimension.HasField("dim_value") and dimension.dim_value >= 0


def _usual(name: str, shape: list[int], dtype: torch.dtype, length: int) -> Tensor | None:
    """By the names that exporters give. `length` is that of the model's first sequence."""
    if re.search(r"(attention|attn|input|padding|pixel)_?mask", name):
        return torch.ones(())
    if dtype.is_floating_point:
        is_setting = re.search("speed|scales?$|temperature", name) and math.prod(shape) <= 4
        return torch.ones(()) if is_setting else None
    if re.search("type_ids|segment", name):
        return torch.zeros(())
    if "position" in name and shape:
        return torch.arange(shape[-1])
    if re.search(r"^sr$|sampl\w*_?rate", name):
        return torch.tensor(16000)
    return torch.tensor(length) if re.search(r"len(gth)?s?$", name) and len(shape) == 1 else None
