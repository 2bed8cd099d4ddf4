"""The types of a function's arguments and results, and the check of inputs against them."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.errors import Refusal, WorkbenchError

# The torch dialect's element types, by the name that torch and numpy share.
DTYPES = {
    "i1": "bool",
    **{f"si{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
SCALARS = {"!torch.bool": "bool", "!torch.int": "int64", "!torch.float": "float64"}
_ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
_TENSOR = re.compile(r"!torch\.vtensor<\[([\d?,]*)\],(.+)>")


def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches numpy this name, but takes a second or more)
    return np.dtype(name)


def runners_dtype(name: str) -> np.dtype:
    """A runner is given a bfloat16 as its bits, so that each new worker need not load that."""
    return np.dtype("uint16" if name == "bfloat16" else name)


class ValueType(NamedTuple):
    """A tensor type, where None stands for `?`; or a Python number, which has no dimensions."""

    shape: tuple[int | None, ...]
    dtype: str
    scalar: bool = False

    @staticmethod
    def parse(torch_type: object) -> "ValueType | None":
        """None for a type of unknown rank or dtype, and for what is neither tensor nor number."""
        return _parsed(str(torch_type))

    @staticmethod
    def parse_builtin(text: str) -> "ValueType | None":
        """For IR that was lowered before it came here. A signless integer is taken as signed."""
        if match := re.fullmatch(r"tensor<((?:[\d?]+x)*)(.+)>", text):
            element = re.sub(r"^i(?!1$)", "si", match[2])
            return ValueType.parse(f"!torch.vtensor<[{match[1].replace('x', ',')}],{element}>")
        scalars = {"i1": "!torch.bool", "i64": "!torch.int", "f64": "!torch.float"}
        return ValueType.parse(scalars.get(text))

    @property
    def element(self) -> str:
        return _ELEMENTS[self.dtype]

    @property
    def mlir(self) -> str:
        if self.scalar:
            return next(name for name, dtype in SCALARS.items() if dtype == self.dtype)
        return f"!torch.vtensor<{self._dimensions()},{self.element}>"

    def agrees_with(self, other: "ValueType") -> bool:
        """Whether one value could have both types."""
        return (
            self.dtype == other.dtype
            and len(self.shape) == len(other.shape)
            and all(None in (a, b) or a == b for a, b in zip(self.shape, other.shape, strict=True))
        )

    def _dimensions(self) -> str:
        return f"[{','.join('?' if size is None else str(size) for size in self.shape)}]"

    def __str__(self) -> str:
        return self.dtype if self.scalar else f"{self.dtype}{self._dimensions()}"


@functools.lru_cache(1024)  # each workaround asks about the operands of each op
def _parsed(text: str) -> ValueType | None:
    if text in SCALARS:
        return ValueType((), SCALARS[text], scalar=True)
    match = _TENSOR.fullmatch(text)
    if not match or match[2] not in DTYPES:
        return None
    sizes = filter(None, match[1].split(","))
    return ValueType(tuple(None if s == "?" else int(s) for s in sizes), DTYPES[match[2]])


class Signature(NamedTuple):
    name: str
    inputs: tuple[ValueType, ...]
    results: tuple[ValueType, ...]

    @staticmethod
    def parse(name: str, inputs: list[str], results: list[str]) -> "Signature":
        """Best from the torch dialect's types, where integers still have signs."""

        def parsed(text: str) -> ValueType:
            value_type = ValueType.parse(text) or ValueType.parse_builtin(text)
            if value_type is None:
                raise Refusal(
                    f"cannot run @{name}, whose signature has a {text}: "
                    "use !torch.vtensor types with a rank and a dtype, or numbers"
                )
            return value_type

        return Signature(name, tuple(map(parsed, inputs)), tuple(map(parsed, results)))

    def check(self, arrays: Sequence[np.ndarray]) -> None:
        if len(arrays) != len(self.inputs):
            raise WorkbenchError(f"{self} takes {len(self.inputs)} input(s), not {len(arrays)}")
        for position, (array, wanted) in enumerate(zip(arrays, self.inputs, strict=True)):
            given = ValueType(array.shape, array.dtype.name)
            if given.agrees_with(wanted):
                continue
            fault = "dtype" if given.dtype != wanted.dtype else "shape"
            remedy = "convert it" if fault == "dtype" else "reshape it"
            raise WorkbenchError(
                f"input {position} of @{self.name} has the wrong {fault}: expected {wanted}, got "
                f"{given}; {remedy}, or emit a program for this {fault}"
            )

    def __str__(self) -> str:
        inputs, results = (", ".join(map(str, types)) for types in (self.inputs, self.results))
        return f"@{self.name}({inputs}) -> ({results})"
