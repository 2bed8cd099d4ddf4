"""Tracing a torch function on fake tensors, into a functional graph of ATen ops."""

import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import sympy
import torch

from workbench import errors
from workbench.core.tracing import calls, constants, markers, rules
from workbench.core.tracing.state import WritesToState
from workbench.core.tracing.upstream import is_active
from workbench.core.tracing.writes import (
    located,
    mutates,
    require_local_writes,
    writes_to_a_constant,
)
from workbench.errors import Diagnostic, Origin, WorkbenchError, first_line
from workbench.support import frames, schemas
from workbench.support.common.signature import ValueType
from workbench.support.tensors import type_of
from workbench.support.torch_private import tracer
from workbench.support.torch_private.eager import ITEM, OnCall
from workbench.support.torch_private.sizes import Assumption, Sizes, formula

_MOST_ATTEMPTS = 200


class Parameter(NamedTuple):
    label: str
    type: ValueType
    example: Sequence[int] | None = None  # a shape that it may have
    values: Any = None  # a numpy array, if it is a constant


class Trace(NamedTuple):
    graph: torch.fx.Graph
    parameters: Sequence[Parameter]
    symbols: dict[sympy.Symbol, tuple[int, int | None]]  # parameter, and dimension if a tensor
    assumptions: list[Assumption]
    kept: Collection
    constants: dict[torch.fx.Node, torch.Tensor]
    layout: Collection[str]  # the parts of its arguments' that it relies on
    state: Sequence[torch.Tensor] = ()  # for which the last parameters stand

    @property
    def takes_a_size_from_data(self) -> bool:
        """Whether it reads a number out of a tensor. A loop does too, but for its own sake."""
        marks = self.graph.find_nodes(op="call_function", target=markers.MARK)
        has_regions = any(node.args[0] in markers.OPENING for node in marks)
        reads = self.graph.find_nodes(op="call_function", target=ITEM)
        return not has_regions and any(node.users for node in reads)


def trace(function: Callable, parameters: Sequence[Parameter], keep: Collection) -> Trace:
    """`function` takes the parameters and returns a flat list. The ops in `keep` stay whole."""

    def knowing_constants(*args: Any) -> list:
        return function(*map(constants.attach, args, (p.values for p in parameters)))

    traced = _settled(knowing_constants, parameters, keep)
    if any(mutates(node) for node in traced.graph.nodes):
        require_local_writes(traced.graph)
        # Slower, so only on need. The copies absorb what would be written to the inputs.
        pure = tracer.functionalized(
            lambda *args: knowing_constants(*(a.clone() if torch.is_tensor(a) else a for a in args))
        )
        traced = _settled(pure, parameters, keep)
    for node in filter(mutates, traced.graph.nodes):
        summary = "an op writes in place, and torch has no other form of it"
        raise errors.NoLowering(summary, located(node))
    return traced


def on_fakes(function: Callable, parameters: Sequence[Parameter]) -> Any:
    """What it returns for fake arguments. That is far quicker than a trace."""
    sizes = Sizes()
    with _explained(sizes), tracer.faking(sizes):
        return function(*(_fake(p, n, sizes, {}) for n, p in enumerate(parameters)))


def result_types(function: Callable[..., list], examples: Sequence) -> list[ValueType]:
    parameters = [Parameter("an argument", t) for x in examples if (t := type_of(x))]
    (output,) = _settled(function, parameters, ()).graph.find_nodes(op="output")
    return [t for node in output.args[0] if (t := type_of(node.meta["val"]))]


def _settled(function: Callable, parameters: Sequence[Parameter], keep: Collection) -> Trace:
    """Trace until the loops have nothing more to learn. Without loops that is once."""
    facts: dict = {}
    for _ in range(_MOST_ATTEMPTS):
        attempt = markers.TraceRun(Sizes(), facts)
        token = markers.current.set(attempt)
        try:
            traced = _trace(function, parameters, keep)
        except WorkbenchError:
            if not attempt.stale:
                raise
        finally:
            markers.current.reset(token)
        if not attempt.stale:
            return traced
    raise WorkbenchError("a loop's body gives other types each time that it is traced")


def _trace(function: Callable, parameters: Sequence[Parameter], keep: Collection) -> Trace:
    sizes, layout = markers.active().sizes, markers.active().layout
    symbols: dict[sympy.Symbol, tuple[int, int | None]] = {}

    def fakes() -> list:
        return [_fake(p, position, sizes, symbols) for position, p in enumerate(parameters)]

    def intercepted(*args: Any) -> list:
        with OnCall(calls.on_call), OnCall(constants.reading_constants):
            return function(*args)

    whole = rules.always_whole(keep)
    with _explained(sizes), tracer.modules_restored() as replaced:
        module = tracer.record(intercepted, fakes, sizes, rules.table(keep), whole, _note)
    for node in module.graph.nodes:
        if getattr(node.meta.get("val"), "layout", torch.strided) != torch.strided:
            raise errors.Refusal("sparse tensors are not supported: keep them dense", located(node))
    held = {n: attrgetter(str(n.target))(module) for n in module.graph.find_nodes(op="get_attr")}
    for node, value in held.items():
        if name := replaced.get(id(value)):
            remedy = "update it in place, as with `copy_`, or pass it in and return it"
            raise WorkbenchError(f"{name} is read and then replaced: {remedy}", located(node))
    assumptions = sizes.checkable(module.graph, symbols)
    held = {node: value for node, value in held.items() if torch.is_tensor(value)}
    return Trace(module.graph, parameters, symbols, assumptions, whole, held, layout)


def _fake(parameter: Parameter, position: int, sizes: Sizes, symbols: dict) -> Any:
    label, value_type, example, _ = parameter
    if value_type.scalar:
        number = sizes.new_number(label, value_type.dtype)
        (symbol,) = formula(number).free_symbols
        symbols[symbol] = (position, None)
        return number
    shape: list[Any] = list(value_type.shape)
    for dim, size in enumerate(shape):
        if size is None:
            shape[dim] = sizes.new_size(f"{label}.shape[{dim}]", example and example[dim])  # type: ignore[arg-type]
            symbols[formula(shape[dim])] = (position, dim)
    return torch.empty(shape, dtype=getattr(torch, value_type.dtype))


def _note(node: torch.fx.Node) -> None:
    """Called as each node is made, and so before torch really writes to a user's tensor."""
    node.meta["lines"] = frames.current_lines()
    node.meta["is_upstreams"] = is_active.get()
    if node.target is markers.MARK:
        node.meta["declared"] = markers.active().declared_types()
    if mutates(node) and writes_to_a_constant(node):
        summary = "a weight is changed in place: use eval() mode, or make it a buffer"
        raise WritesToState(summary, located(node))


@contextmanager
def _explained(sizes: Sizes) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        where = Origin(frames.raised_at(error))
        if isinstance(error, WorkbenchError):
            if where.lines and not error.findings:
                error.findings = [Diagnostic("raised", where)]
            raise
        if isinstance(error, tracer.UnknownValue):
            raise WorkbenchError(
                "a `?` size or a tensor's value was used as a Python number: compute with it "
                "(torch.where, wb.branch), or state what holds with torch._check",
                [
                    Diagnostic(
                        f"{_callee(error)}cannot tell: {sizes.in_words(str(error.cond))}", where
                    )
                ],
            ) from None
        if isinstance(error, tracer.NO_SHAPE_RULE):
            summary = (
                "torch cannot tell the shape of this op's result: write a decomposition for it"
            )
            raise errors.NoLowering(
                summary, [Diagnostic(schemas.op_name(error.func), where)]
            ) from None
        if isinstance(error, NotImplementedError):
            summary = str(error).partition("\n")[0] or "not supported"
            raise errors.Refusal(summary, [Diagnostic("raised", where)]) from error
        finding = Diagnostic(_callee(error) + sizes.in_words(first_line(error)), where)
        raise errors.InvalidArgument("tracing raised an error", [finding]) from error


def _callee(error: Exception) -> str:
    """The torch function inside which it was raised, as the start of a message."""
    stack = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    called = (frame.f_locals["func"] for frame in stack if frame.f_code is calls.on_call.__code__)
    name = next(map(torch.overrides.resolve_name, called), None)
    return f"{name}: " if name and not name.endswith("__") else ""
