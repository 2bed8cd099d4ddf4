"""The ops of an eager run, as a graph: for a function that cannot be traced, or that has loops."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from workbench.checking.oracle import references
from workbench.support import frames, tensors
from workbench.support.torch_private.eager import Intercept, OnCall


class Recording:
    def __init__(self, function: Callable, inputs: tuple, is_dynamic: bool) -> None:
        self.graph = fx.Graph()
        self.values: dict[fx.Node, Tensor] = {}
        self.constants: dict[fx.Node, Tensor] = {}
        self._nodes: dict[tuple, tuple[fx.Node, Tensor]] = {}  # held, so that ids stay unique
        self._is_dynamic, self._is_inside = is_dynamic, False

        def call_traced_function(*args: Any) -> Any:  # `frames` looks no further out than this name
            for x in tensors.tensors_in(args):
                self._name(x, self.graph.placeholder("x"))
            with OnCall(self._on_call), Intercept(self._record):
                return function(*args)

        references.call(call_traced_function, inputs)

    def _on_call(self, function: Any, args: tuple, kwargs: dict) -> Any:
        """Eager torch picks a kernel of its own for attention, which no trace has."""
        if function is not torch.nn.functional.scaled_dot_product_attention:
            return function(*args, **kwargs)
        return self._record(torch.ops.aten.scaled_dot_product_attention.default, args, kwargs)

    def _record(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if self._is_inside:
            return op(*args, **kwargs)
        node = self.graph.call_function(op, *tensors.map_tensors((args, kwargs), self._node_of))
        node.meta["lines"] = frames.current_lines()
        self._is_inside = True
        try:
            returned = op(*args, **kwargs)
        finally:
            self._is_inside = False
        if torch.is_tensor(returned):
            self._name(returned, node)
        for position, x in enumerate(returned if isinstance(returned, list | tuple) else ()):
            if torch.is_tensor(x):
                self._name(x, self.graph.call_function(operator.getitem, (node, position)))
        return returned

    def _node_of(self, _: int, x: Tensor) -> fx.Node:
        if (key := (id(x), *tensors.versions(x))) not in self._nodes:
            self._name(x, node := self.graph.placeholder("held"))
            self.constants[node] = self.values[node]
        return self._nodes[key][0]

    def _name(self, x: Tensor, node: fx.Node) -> None:
        self._nodes[id(x), *tensors.versions(x)] = node, x
        self._is_inside = True
        self.values[node] = x.detach().clone()  # it may yet be written to
        self._is_inside = False
        node.meta["free"] = [d for d, size in enumerate(x.shape) if self._is_dynamic and size > 1]
