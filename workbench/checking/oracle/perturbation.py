"""Running a reference with its floats moved a little: its inputs, and its weights too."""

import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor

from workbench.support.common.onnx_graph import onnx_constants
from workbench.support.tensors import map_tensors, tensors_in
from workbench.support.torch_private.eager import Intercept

_LEAST_WEIGHT = 9  # elements; a smaller constant is more likely a setting, such as Resize's scales
_FIRST_WEIGHT = 2**20  # the number of its direction, apart from those of inputs and constants

_current: ContextVar["Perturbation | None"] = ContextVar("nudge", default=None)


class Perturbation(NamedTuple):
    """Each float is multiplied by up to 1 ± `step`. One seed is one direction."""

    seed: int
    step: float

    def of(self, function: Callable) -> Callable:
        def perturbed(*inputs: Any) -> Any:
            inputs = map_tensors(inputs, self._moved)
            stand_ins = {id(x): (x, x) for x in tensors_in(inputs)}  # held, so that ids stay unique
            numbers = itertools.count(len(stand_ins))  # or weights of one size would move alike

            def stand_in(_: int, x: Tensor) -> Tensor:
                if id(x) not in stand_ins:  # no op has made it
                    is_weight = x.numel() >= _LEAST_WEIGHT and x.is_floating_point()
                    stand_ins[id(x)] = x, self._moved(next(numbers), x) if is_weight else x
                return stand_ins[id(x)][1]

            def first_floats(_: int, x: Tensor) -> Tensor:  # those that an op makes of integers
                return self._moved(next(numbers), x) if x.is_floating_point() else x

            def call(op: Any, args: tuple, kwargs: dict) -> Any:
                args, kwargs = map_tensors((args, kwargs), stand_in)
                returned, given = op(*args, **kwargs), tensors_in([args, kwargs])
                if given and not any(x.is_floating_point() or x.is_complex() for x in given):
                    returned = map_tensors(returned, first_floats)
                stand_ins.update({id(x): (x, x) for x in tensors_in(returned)})
                return returned

            token = _current.set(self)
            try:
                with Intercept(call):
                    return function(*inputs)
            finally:
                _current.reset(token)

        return perturbed

    def factors(self, number: int, shape: tuple) -> np.ndarray:
        shares = np.random.default_rng([self.seed, number]).uniform(-1, 1, shape)
        return np.asarray(1 + self.step * shares)

    def _moved(self, number: int, x: Tensor) -> Tensor:
        """Of integers, only those that float32 would round."""
        if x.is_complex():
            return x
        y = (x.double() * torch.from_numpy(self.factors(number, x.shape))).to(x.dtype)
        return y if x.is_floating_point() else torch.where(x.double().abs() > 2**24, y, x)


def of_weights(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Moved, if a perturbed function is running."""
    if (perturbation := _current.get()) is None:
        return arrays
    numbered = enumerate(arrays, _FIRST_WEIGHT)
    return [(x * perturbation.factors(number, x.shape)).astype(x.dtype) for number, x in numbered]


def of_model(serialized: bytes) -> bytes:
    """With its weights moved, if a perturbed function is running."""
    if (perturbation := _current.get()) is None:
        return serialized
    model = onnx.load_from_string(serialized)
    for number, tensor in enumerate(onnx_constants(model)):
        if math.prod(tensor.dims) >= _LEAST_WEIGHT:
            array = onnx.numpy_helper.to_array(tensor)
            if array.dtype.kind == "f":
                moved = (array * perturbation.factors(number, array.shape)).astype(array.dtype)
                tensor.CopyFrom(onnx.numpy_helper.from_array(moved, tensor.name))
    return model.SerializeToString()
