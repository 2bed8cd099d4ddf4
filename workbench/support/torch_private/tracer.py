"""`make_fx` on fake tensors, set up so that it assumes nothing of a `?` without saying so."""

import functools
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch._export.utils import _compiling_state_context, _special_op_to_preserve_cia
from torch._subclasses.fake_impls import op_implementations_dict as shape_rules
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
    UnsupportedOperatorException,
)
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.proxy_tensor import decompose, get_proxy_mode, make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.modules.module import register_module_forward_pre_hook

from workbench.support.torch_private.eager import is_composite
from workbench.support.torch_private.fakes import Fakes
from workbench.support.torch_private.sizes import Sizes

as_if_exporting = _compiling_state_context  # libraries ask, and then avoid branches on values
UnknownValue = GuardOnDataDependentSymNode  # raised where Python looks at one
NO_SHAPE_RULE = (  # each has the op as its `func`
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)

_MOST_SHAPES_KEPT = 2000  # torch remembers the result of each op on each size, without a limit
_one_at_a_time = threading.RLock()  # tracing patches torch globally
# These log a traceback of their own for an error that is then raised.
_FAKE_LOG = logging.getLogger("torch._subclasses.fake_tensor")
_SIZES_LOG = logging.getLogger("torch.fx.experimental.recording")


def _free_the_lock() -> None:
    """A forked child does not have the thread that may hold it."""
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_free_the_lock)


def record(
    function: Callable,
    make_arguments: Callable[[], list],
    sizes: Sizes,
    table: dict,
    keep: Collection,
    on_node: Callable[[torch.fx.Node], None],
) -> torch.fx.GraphModule:
    """The ops in `table` are decomposed, and those in `keep` stay whole, even composite ones."""

    def call_traced_function(*args: Any) -> Any:  # `frames` knows this name
        tracer: Any = get_proxy_mode().tracer  # type: ignore[union-attr]
        create_node = tracer.create_node

        def create_watched_node(*args: Any, **kwargs: Any) -> torch.fx.Node:
            on_node(node := create_node(*args, **kwargs))
            # Forget the counts of masks seen so far. Else x[m] and x[m, i] share a size that they
            # need not have in common, and nothing checks it.
            fake_mode.epoch += 1
            return node

        tracer.create_node = create_watched_node
        return function(*args)

    with (
        _one_at_a_time,
        mock.patch.object(_FAKE_LOG, "disabled", True),
        mock.patch.object(_SIZES_LOG, "disabled", True),
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", lambda _: None),  # never read
        _use_lazy_graph_module(True),  # else its Python source is made, and kept for ever
        torch.inference_mode(False),
        torch.no_grad(),
        # Without this torch takes every `?` to be 2 or more, and does not say so.
        symbolic_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        _keeping_whole(keep),
        sizes.ignore_fresh_unbacked_symbols(),  # `symbols_of` finds them without torch's help
        Fakes(sizes) as fake_mode,
    ):
        if len(FakeTensorMode.cache) > _MOST_SHAPES_KEPT:
            FakeTensorMode.cache_clear()
        traced = make_fx(call_traced_function, table, "symbolic", _allow_non_fake_inputs=True)
        return traced(*make_arguments())


@contextmanager
def faking(sizes: Sizes) -> Iterator[None]:
    with _one_at_a_time, sizes.ignore_fresh_unbacked_symbols(), Fakes(sizes):
        yield


def functionalized(function: Callable) -> Callable:
    """Unlike `torch.func.functionalize`, it sees the writes inside a composite op."""
    return lambda *args: dispatch_functionalize(function, FunctionalTensorMode())(*args)


def recorded_whole(op: Any, args: tuple, kwargs: dict, is_lenient: bool) -> Any:
    """NotImplemented, and no node, if torch cannot tell the types of the results.

    If it `is_lenient`, also if torch rejects the arguments.
    """
    try:
        with undecomposed():
            return op(*args, **kwargs)
    except RuntimeError as error:
        is_unknown = isinstance(error, (UnknownValue, *NO_SHAPE_RULE))
        if not (is_unknown or is_lenient or "with symbolic sizes" in str(error)):
            raise
    graph = get_proxy_mode().tracer.graph  # type: ignore[union-attr]
    for node in graph.find_nodes(op="call_function", target=op)[-1:]:
        if "val" not in node.meta:
            graph.erase_node(node)
    return NotImplemented


def undecomposed() -> AbstractContextManager:
    """Suspends the table of decompositions of whoever is tracing, such as `torch.export`."""
    return decompose({}) if get_proxy_mode() else nullcontext()


@functools.cache
def _overrides(op: Any) -> tuple[dict, Callable]:
    """The kernels that keep a composite op whole, and its shape rule. They are slow to make."""
    before = dict(op.py_kernels)
    whole = _override_composite_implicit_decomp({op: _special_op_to_preserve_cia})
    with mock.patch.dict(shape_rules), whole:
        return {k: f for k, f in op.py_kernels.items() if f is not before.get(k)}, shape_rules[op]


@contextmanager
def _keeping_whole(keep: Collection) -> Iterator[None]:
    """A Python kernel for autograd splits a few more ops, softshrink among them."""
    key = torch.DispatchKey.Autograd
    composites = {op: _overrides(op) for op in filter(is_composite, keep)}
    split = (op for op in keep if op in composites or key in getattr(op, "py_kernels", ()))
    usual = {op: op.py_kernels for op in split}
    try:
        for op, kernels in usual.items():
            op.py_kernels = kernels | (composites[op][0] if op in composites else {})
            op.py_kernels.pop(key, None)
            op._dispatch_cache.clear()
        with mock.patch.dict(shape_rules, {op: rule for op, (_, rule) in composites.items()}):
            yield
    finally:
        for op, kernels in usual.items():
            op.py_kernels = kernels
            op._dispatch_cache.clear()


@contextmanager
def modules_restored() -> Iterator[dict[int, str]]:
    """Keeps fakes out of the user's modules. On exit the dict names each tensor replaced, by id."""
    tracing_thread = threading.get_ident()
    saved: dict[int, tuple[str, list[tuple[dict, dict]]]] = {}
    replaced: dict[int, str] = {}

    def save(module: torch.nn.Module, _: object) -> None:
        if threading.get_ident() == tracing_thread and id(module) not in saved:
            tables = [(table, dict(table)) for table in (vars(module), module._buffers)]
            saved[id(module)] = (type(module).__name__, tables)

    try:
        with register_module_forward_pre_hook(save):
            yield replaced
    finally:
        for owner, tables in saved.values():
            for table, before in tables:
                for name, old in before.items():
                    if torch.is_tensor(old) and table.get(name) is not old:
                        replaced[id(old)] = f"{owner}.{name}"
                table.clear()
                table.update(before)
