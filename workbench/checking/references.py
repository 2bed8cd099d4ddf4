"""The right answers: eager torch, and ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from workbench import registry, tensors
from workbench.checking.compare import Rule, as_tensors
from workbench.runtime import onnx_runner, worker


class _Intercept(TorchDispatchMode):
    def __init__(self, handle: Callable[[Any, tuple, dict], Any]) -> None:
        super().__init__()
        self.handle = handle

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return self.handle(op, args, kwargs or {})


def call(function: Callable, inputs: Sequence) -> Any:
    """On copies, in case the function writes to its arguments."""
    copies = tensors.map_leaves(
        lambda x: tensors.to_torch(x).clone() if tensors.is_array(x) else x, list(inputs)
    )
    with torch.no_grad():
        return function(*copies)


def eager(function: Callable, inputs: Sequence) -> tuple[list[torch.Tensor], list[Rule]]:
    """The results, and the rules of the ops whose results are returned as they are."""
    comparisons = {entry.op: entry.compare for entry in registry.entries() if entry.compare}
    calls = []

    def record(op: Any, args: tuple, kwargs: dict) -> Any:
        results = op(*args, **kwargs)
        if op in comparisons:
            calls.append((comparisons[op], tensors.leaves(results), args, kwargs))
        return results

    def recorded(*args: Any) -> Any:
        with _Intercept(record):
            return function(*args)

    returned = [leaf for leaf in tensors.leaves(call(recorded, inputs)) if leaf is not None]
    positions = {id(leaf): position for position, leaf in enumerate(returned)}
    rules = [
        Rule(compare, [positions[id(result)] for result in results], args, kwargs)
        for compare, results, args, kwargs in calls
        if all(id(result) in positions for result in results)
    ]
    return as_tensors(returned), rules


def with_prototypes(function: Callable, table: Mapping[Any, Callable]) -> Callable:
    """`function`, run eagerly with each decomposition in its op's place."""

    def substituted(*args: Any) -> Any:
        with _Intercept(lambda op, args, kwargs: table.get(op, op)(*args, **kwargs)):
            return function(*args)

    return substituted


def onnx_runtime(model: Any, timeout: float | None) -> Callable:
    serialized = model.SerializeToString()

    def run(*inputs: torch.Tensor) -> list:
        arrays = list(map(tensors.to_numpy, inputs))
        return worker.call(onnx_runner.run, serialized, arrays, step="onnxruntime", timeout=timeout)

    return run
