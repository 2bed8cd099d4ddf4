"""A case as text fields, one for each argument, and back."""

from collections.abc import Callable
from typing import Any

import ipywidgets
import torch

from workbench.checking.cases import onnx_models
from workbench.checking.oracle.under_test import UnderTest
from workbench.errors import WorkbenchError
from workbench.notebook.display import literals
from workbench.support import schemas
from workbench.support.common.onnx_graph import onnx_inputs
from workbench.support.common.signature import ValueType
from workbench.support.sources.load import is_model
from workbench.support.tensors import dtype_name, map_tensors, tensors_in


class Fields:
    def __init__(self, tested: UnderTest, case: tuple, on_change: Callable) -> None:
        self.arguments = tested.arguments
        self.values = [*case, *map(schemas.default, self.arguments[len(case) :])]
        self.model: Any = case[0] if case and is_model(case[0]) else None
        inputs = onnx_inputs(self.model.graph) if self.model else []
        self.names = ["", *(v.name for v in inputs)] if inputs else [a.name for a in self.arguments]
        label_width = max([4.5, *(0.6 * len(name) + 0.5 for name in self.names)])
        self.texts: dict[int, ipywidgets.Text] = {}
        for position, value in enumerate(self.values):
            if (text := literals.spelt(value)) is not None:
                self.texts[position] = field = ipywidgets.Text(
                    text,
                    description=self.names[position],
                    continuous_update=False,
                    layout={"width": "42em", "max_width": "98%"},
                    style={"description_width": f"{label_width}em"},
                )
                field.observe(on_change, "value")

    def case(self) -> tuple:
        return tuple(map(self._value, range(len(self.values))))

    def _value(self, position: int) -> Any:
        before = self.values[position]
        if position not in self.texts or self.texts[position].value == literals.spelt(before):
            return before  # with its strides
        try:
            value = literals.parsed(self.texts[position].value)
            if self.model:
                return self._fitting(literals.as_tensor(value, before.dtype), position)
            if isinstance(before, int | float):  # some ops take a number for a tensor
                return value
            return literals.as_kind(value, str(self.arguments[position].type))
        except WorkbenchError as error:
            raise WorkbenchError(f"{self.names[position]}: {error}") from None

    def _fitting(self, x: torch.Tensor, position: int) -> torch.Tensor:
        """A model without subgraphs is made to fit its inputs instead."""
        declared = onnx_inputs(self.model.graph)[position - 1].type.tensor_type
        sizes = tuple(dim.dim_value or None for dim in declared.shape.dim)
        wanted, given = (ValueType(shape, dtype_name(x.dtype)) for shape in (sizes, (*x.shape,)))
        is_fixed = onnx_models.has_subgraphs(self.model) and declared.HasField("shape")
        if is_fixed and not given.agrees_with(wanted):
            raise WorkbenchError(f"it must be {wanted}, and not {given}")
        return x

    def named(self, case: tuple) -> list[tuple[str, torch.Tensor]]:
        pairs = zip(self.names, case, strict=False)
        return [(name, x) for name, value in pairs for x in tensors_in(value)]


def in_dtype(case: tuple, dtype: torch.dtype) -> tuple:
    """Integers after the first tensor are mostly indices, and those of a loop counts: they stay."""
    if not (is_model(case[0]) and onnx_models.has_subgraphs(case[0])):
        return map_tensors(case, lambda i, x: x.to(dtype) if not i or x.is_floating_point() else x)
    floats = [x.dtype for x in tensors_in(case) if x.is_floating_point()]
    inputs = map_tensors(case[1:], lambda _, x: x.to(dtype) if x.is_floating_point() else x)
    return onnx_models.retyped(case[0], floats, dtype), *inputs
