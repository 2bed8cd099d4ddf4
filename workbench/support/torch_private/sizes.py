"""Symbols for `?` sizes, and a record of all that tracing assumes about them."""

import contextlib
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, statically_known_true
from torch.utils._sympy.printers import PythonPrinter

from workbench.errors import Lines
from workbench.support import frames
from workbench.support.torch_private.eager import ITEM

__all__ = ["statically_known_true"]

_RESHAPES = (
    *(torch.reshape, torch.Tensor.reshape, torch.ops.aten.reshape.default),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
)
_SYMBOL = re.compile(r"\b[su]\d+\b")


class Assumption(NamedTuple):
    condition: sympy.Basic
    message: str
    lines: Lines
    is_branch: bool = False  # of the user's own Python


class Sizes(ShapeEnv):
    """torch would check its guards before each call. Here they become checks in the IR."""

    def __init__(self) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self.assumptions: dict[sympy.Basic, Assumption] = {}
        self.labels: dict[str, str] = {}
        self._noted = (0, 0)

    def new_size(self, label: str, example: int | None) -> torch.SymInt:
        """With an example, a branch on the size follows it. Without one, it is an error."""
        if example is None:
            size: Any = self.create_unbacked_symint()
            self._constrain_range_for_size(size.node.expr)
        else:
            from torch._dynamo.source import ConstantSource  # which takes a second

            source = ConstantSource(f"size{len(self.labels)}")
            symbol = self.create_symbol(
                example, source, DimDynamic.DYNAMIC, do_not_specialize_zero_one=True
            )
            size = self.create_symintnode(symbol, hint=example, source=source)
        self.labels[str(size)] = label
        return size

    def new_number(self, label: str, dtype: str) -> Any:
        """An int, a float or a bool, of which nothing is known."""
        number = getattr(self, f"create_unbacked_sym{dtype.removesuffix('64')}")()
        self.labels.update(dict.fromkeys(map(str, number.node.expr.free_symbols), label))
        return number

    def symbols_so_far(self) -> set[sympy.Symbol]:
        return set(self.var_to_range)

    def _constrain_range_for_size(self, a: Any, min: Any = None, max: Any = None) -> None:
        # With its upper bound, the count of a short mask could never broadcast to a longer index.
        super()._constrain_range_for_size(a, min)

    def evaluate_expr(self, condition: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if isinstance(condition, sympy.Eq | sympy.Ne) and _is_about_a_layout():
            with self.suppress_guards():
                result = super().evaluate_expr(condition, *args, **kwargs)
            if bool(result) == isinstance(condition, sympy.Ne):
                return result
        result = super().evaluate_expr(condition, *args, **kwargs)
        self.note_assumptions()
        return result

    def guard_or_defer_runtime_assert(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        result = super().guard_or_defer_runtime_assert(*args, **kwargs)
        self.note_assumptions()
        return result

    def note_assumptions(self) -> None:
        """Called as each one is made, while the stack still tells who made it and why."""
        counts = (len(self.guards), self.num_deferred_runtime_asserts)
        if counts == self._noted:
            return
        self._noted = counts
        deferred = [check for checks in self.deferred_runtime_asserts.values() for check in checks]
        for condition in [guard.expr for guard in self.guards] + [c.expr for c in deferred]:
            if condition not in self.assumptions:
                message = self._explain(condition)
                about = message, frames.current_lines(), _is_users_branch()
                self.assumptions[condition] = Assumption(condition, *about)

    def checkable(self, graph: torch.fx.Graph, inputs: Iterable[sympy.Symbol]) -> list[Assumption]:
        """The assumptions, in terms of symbols that the graph's values show.

        Any other symbol was pinned to a number, which a type now states, or lives inside one op,
        as the count of a boolean index does. The op's own lowering answers for those.
        """
        self.note_assumptions()
        shown = {*inputs, *(symbol for node in graph.nodes for symbol, _ in symbols_of(node))}
        found = []
        for assumption in self.assumptions.values():
            hidden = assumption.condition.free_symbols - shown
            condition = assumption.condition.xreplace({s: self.replace(s) for s in hidden})
            if condition != sympy.true and condition.free_symbols <= shown:
                found.append(assumption._replace(condition=condition))
        return found

    def in_words(self, text: str) -> str:
        return _SYMBOL.sub(lambda match: self.labels.get(match[0], "?"), text)

    def _explain(self, condition: sympy.Basic) -> str:
        needed = self.in_words(PythonPrinter().doprint(condition))
        for frame in frames.traced_frames():
            name = frame.f_code.co_name
            if name == "proxy_call":  # torch's own shape rule for an op
                return f"{str(frame.f_locals['func']).removesuffix('.default')}: needs {needed}"
            caller = frame.f_back and frame.f_back.f_back
            if name == "_check_with" and caller and frames.is_users(caller.f_code.co_filename):
                # The message may be missing, or may want the value of a size.
                with contextlib.suppress(Exception), self.suppress_guards():
                    return self.in_words(str(frame.f_locals["message"]()))
                return f"torch._check failed: needs {needed}"
        return f"assumed while tracing: {needed}"


@contextlib.contextmanager
def flipping(conditions: Collection[sympy.Basic]) -> Iterator[None]:
    """Where the user's Python compares sizes, those conditions are false. Nothing is assumed."""

    def flipped(compare: Callable) -> Callable:
        def result(size: torch.SymInt, other: Any) -> Any:
            found = compare(size, other)
            is_users = frames.is_users(sys._getframe(1).f_code.co_filename)
            if not (is_users and isinstance(found, torch.SymBool)):
                return found
            holds = formula(found)
            return False if holds in conditions else True if ~holds in conditions else found

        return result

    names = [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    patches: dict[str, Any] = {name: flipped(getattr(torch.SymInt, name)) for name in names}
    with mock.patch.multiple(torch.SymInt, **patches) if conditions else contextlib.nullcontext():
        yield


def _is_about_a_layout() -> bool:
    """These ops ask whether sizes or strides differ to tell if they must copy. A program does."""
    callers = (f for f in frames.traced_frames() if f.f_code.co_name in ("on_call", "proxy_call"))
    return any(frame.f_locals["func"] in _RESHAPES for frame in callers)


def _is_users_branch() -> bool:
    asking = next((f for f in frames.traced_frames() if f.f_code.co_name == "__bool__"), None)
    return bool(asking and asking.f_back and frames.is_users(asking.f_back.f_code.co_filename))


def formula(number: Any) -> sympy.Basic:
    """Of a size or a number, in terms of symbols if it is not known."""
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def as_first_seen(size: int | torch.SymInt) -> sympy.Basic:
    """Its formula before any symbol in it was pinned."""
    return sympy.Integer(size) if isinstance(size, int) else size.node._expr


def example_of(size: int | torch.SymInt) -> Any:
    """None for a size that was given no example."""
    return size if isinstance(size, int) else size.node.hint


def symbols_of(node: torch.fx.Node) -> Iterator[tuple[sympy.Symbol, int | None]]:
    """The symbols that an op's result gives a value to: as a size at some dimension, or itself."""
    value = node.meta.get("val") if node.op == "call_function" else None
    if isinstance(value, torch.Tensor):
        for dim, size in enumerate(value.shape):
            if isinstance(size, torch.SymInt) and size.node._expr.is_Symbol:
                yield size.node._expr, dim
    elif isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        expression = value.node._expr
        if expression.is_Symbol:
            yield expression, None
        elif node.target is ITEM:  # a bool is `symbol == 1`
            yield from ((symbol, None) for symbol in expression.free_symbols)
