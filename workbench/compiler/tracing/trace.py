"""Tracing a torch function on fake tensors, into a functional graph of ATen ops."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import sympy
import torch
from torch._export.utils import _special_op_to_preserve_cia
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from workbench.compiler.control.from_torch import redirected
from workbench.compiler.tracing import constants, frames, markers
from workbench.compiler.tracing.assumptions import Assumption, Sizes
from workbench.compiler.tracing.indexing import RankZeroIndexing
from workbench.compiler.tracing.module_state import modules_restored
from workbench.compiler.tracing.writes import located, mutates, require_local_writes
from workbench.errors import (
    Finding,
    InvalidArgument,
    NoLowering,
    Origin,
    Refusal,
    WorkbenchError,
    first_line,
)
from workbench.registry import is_traceable
from workbench.runtime.signature import ValueType
from workbench.tensors import type_of

aten = torch.ops.aten
_STATELESS = "but a program has no state: use eval() mode, or pass the tensor in and return it"
_MOST_PASSES = 200
_one_at_a_time = threading.RLock()  # tracing patches torch globally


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

    @property
    def data_dependent(self) -> bool:
        """Whether a number is read out of a tensor, as a size that depends on data must be."""
        return any(node.target is aten._local_scalar_dense.default for node in self.graph.nodes)

    @property
    def has_regions(self) -> bool:
        marks = self.graph.find_nodes(op="call_function", target=markers.MARK)
        return any(node.args[0] in markers.OPENING for node in marks)


def trace(
    function: Callable[..., list], parameters: Sequence[Parameter], keep: Collection
) -> Trace:
    """`function` takes the parameters and returns a flat list. The ops in `keep` stay whole."""

    def knowing_constants(*args: Any) -> list:
        return function(*map(constants.attach, args, (p.values for p in parameters)))

    traced = _settled(knowing_constants, parameters, keep)
    if any(mutates(node) for node in traced.graph.nodes):
        require_local_writes(traced.graph)
        # Slower, so only on need. The copies absorb what would be written to the inputs.
        pure = torch.func.functionalize(
            lambda *args: knowing_constants(*(a.clone() if torch.is_tensor(a) else a for a in args))
        )
        traced = _settled(pure, parameters, keep)
    for node in filter(mutates, traced.graph.nodes):
        raise NoLowering("an op writes in place, and torch has no other form of it", located(node))
    return traced


def result_types(function: Callable[..., list], examples: Sequence) -> list[ValueType]:
    parameters = [Parameter("an argument", t) for x in examples if (t := type_of(x))]
    (output,) = _settled(function, parameters, ()).graph.find_nodes(op="output")
    return [t for node in output.args[0] if (t := type_of(node.meta["val"]))]


def _settled(
    function: Callable[..., list], parameters: Sequence[Parameter], keep: Collection
) -> Trace:
    """Trace until the loops have nothing more to learn. Without loops that is once."""
    facts: dict = {}
    for _ in range(_MOST_PASSES):
        tracing = markers.Pass(Sizes(), facts)
        token = markers.current.set(tracing)
        try:
            traced = _trace(function, parameters, keep, tracing.sizes)
        except WorkbenchError:
            if not tracing.stale:
                raise
        finally:
            markers.current.reset(token)
        if not tracing.stale:
            return traced
    raise WorkbenchError("a loop's body gives other types each time that it is traced")


def _trace(
    function: Callable[..., list], parameters: Sequence[Parameter], keep: Collection, sizes: Sizes
) -> Trace:
    symbols: dict[sympy.Symbol, tuple[int, int | None]] = {}

    def call_traced_function(*args: Any) -> list:  # `frames` knows this name
        _watch_nodes(get_proxy_mode().tracer, fake_mode)  # type: ignore[union-attr]
        with RankZeroIndexing(), constants.ReadingConstants(), redirected():
            return function(*args)

    composites = [op for op in keep if is_traceable(op) and op._can_decompose()]
    with (
        _one_at_a_time,
        _explained(sizes),
        modules_restored() as replaced,
        torch.inference_mode(False),
        torch.no_grad(),
        # Without this torch takes every `?` to be 2 or more, and does not say so.
        symbolic_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        _override_composite_implicit_decomp(dict.fromkeys(composites, _special_op_to_preserve_cia)),
        sizes.ignore_fresh_unbacked_symbols(),  # `symbols_of` finds them without torch's help
        FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True) as fake_mode,
    ):
        fakes = [_fake(p, position, sizes, symbols) for position, p in enumerate(parameters)]
        module = make_fx(
            call_traced_function, _table(keep), "symbolic", _allow_non_fake_inputs=True
        )(*fakes)
    for node in module.graph.find_nodes(op="get_attr"):
        if name := replaced.get(id(attrgetter(str(node.target))(module))):
            raise WorkbenchError(f"{name} is read and then replaced, {_STATELESS}", located(node))
    return Trace(module.graph, parameters, symbols, sizes.checkable(module.graph, symbols), keep)


def _fake(parameter: Parameter, position: int, sizes: Sizes, symbols: dict) -> Any:
    label, value_type, example, _ = parameter
    if value_type.scalar:
        kind = {"int64": "int", "float64": "float", "bool": "bool"}[value_type.dtype]
        number = getattr(sizes, f"create_unbacked_sym{kind}")()
        (symbol,) = number.node.expr.free_symbols
        sizes.labels[str(symbol)] = label
        symbols[symbol] = (position, None)
        return number
    shape: list[Any] = list(value_type.shape)
    for dim, size in enumerate(shape):
        if size is None:
            shape[dim] = sizes.new_size(f"{label}.shape[{dim}]", example and example[dim])  # type: ignore[arg-type]
            symbols[shape[dim].node.expr] = (position, dim)
    return torch.empty(shape, dtype=getattr(torch, value_type.dtype))


def _watch_nodes(tracer: Any, fake_mode: FakeTensorMode) -> None:
    create_node = tracer.create_node

    def create_located_node(*args: Any, **kwargs: Any) -> torch.fx.Node:
        node = create_node(*args, **kwargs)
        node.meta["lines"] = frames.current_lines()
        if node.target is markers.MARK:
            node.meta["declared"] = markers.active().declared_types()
        if mutates(node) and getattr(node.args[0], "op", None) == "get_attr":
            # Now, before torch really writes to the user's tensor.
            raise WorkbenchError(
                f"a tensor that outlives the call is changed, {_STATELESS}", located(node)
            )
        # Forget the counts of masks seen so far. Else x[m] and x[m, i] share a size that they need
        # not have in common, and nothing checks it.
        fake_mode.epoch += 1
        return node

    tracer.create_node = create_located_node


def _table(keep: Collection) -> dict:
    """PyTorch's own decompositions, as torch-mlir applies them before it imports."""
    table = dict(get_decomposition_table())
    table.update(
        dict.fromkeys([aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims], _squeeze)
    )
    return {op: function for op, function in table.items() if op not in keep}


def _squeeze(x: torch.Tensor, dim: int | list[int] | None = None) -> torch.Tensor:
    """torch takes a `?` not to be 1 here and records nothing, although the rank depends on it."""
    chosen = range(x.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    ones = set()
    for d in chosen if x.dim() else ():
        size = x.size(d)
        if isinstance(size, torch.SymInt) and size.node.hint is None:
            torch._check(size != 1)
        elif size == 1:
            ones.add(d % x.dim())
    return x.view([size for d, size in enumerate(x.shape) if d not in ones])


@contextmanager
def _explained(sizes: Sizes) -> Iterator[None]:
    # torch logs a traceback of its own for an error that it then raises.
    loggers = [
        logging.getLogger(f"torch.{name}")
        for name in ("_subclasses.fake_tensor", "fx.experimental.recording")
    ]
    was_disabled = [logger.disabled for logger in loggers]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    except Exception as error:
        where = Origin(frames.raised_at(error))
        if isinstance(error, WorkbenchError):
            error.findings = error.findings or [Finding("raised", where)] * bool(where.lines)
            raise
        if isinstance(error, GuardOnDataDependentSymNode):
            raise WorkbenchError(
                "a `?` size or a tensor's value was used as a Python number: compute with it "
                "(torch.where, wb.branch), or state what holds with torch._check",
                [Finding(f"cannot tell: {sizes.in_words(str(error.cond))}", where)],
            ) from None
        if isinstance(error, NotImplementedError):
            raise Refusal(
                str(error).partition("\n")[0] or "not supported", [Finding("raised", where)]
            ) from error
        finding = Finding(sizes.in_words(first_line(error)), where)
        raise InvalidArgument("tracing raised an error", [finding]) from error
    finally:
        for logger, disabled in zip(loggers, was_disabled, strict=True):
            logger.disabled = disabled
