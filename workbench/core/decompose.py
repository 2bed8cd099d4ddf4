"""Tracing an op's decomposition on the operand types of one use of it."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cachetools
import torch

from workbench.core import registry
from workbench.core.calling import argument_names
from workbench.core.tracing import constants
from workbench.core.tracing.control.api import redirected
from workbench.core.tracing.control.regions import subgraph
from workbench.core.tracing.fx_import import import_trace
from workbench.core.tracing.trace import Parameter, Trace, on_fakes, trace
from workbench.errors import Diagnostic, InvalidArgument, InvalidIR, Origin, Refusal, WorkbenchError
from workbench.support import frames, progress, schemas
from workbench.support.common.records import Constant, Site
from workbench.support.common.signature import ValueType
from workbench.support.common.targets import Target
from workbench.support.tensors import type_of
from workbench.support.torch_private.eager import schema

Table = Mapping[Any, tuple[registry.Decomposition, ...]]  # each op's candidates
BY_ITS_BODY = b"body"  # in the place of a trace
_A_SIZE = 64
_A_KEYS_BYTES = 2**11


class _Declined(WorkbenchError):
    pass


class _WantsBody(WorkbenchError):
    pass


def replacement(
    op: Any, candidate: registry.Decomposition, chain: Sequence[Site], table: Table, target: Target
) -> bytes:
    """For the last site of `chain`: a module of one function of its variable operands.

    It is empty if the candidate declines.
    """
    site = chain[-1]
    traced = _remembered if candidate.rank else _traced
    try:
        with progress.ticking(f"decompose {site.name}"):
            return traced(op, candidate, site, table, target)
    except WorkbenchError as error:
        error.stage, error.summary = "decompose", f"{site.name}: {error.summary}"
        lines = tuple(line for around in reversed(chain) for line in around.origin.lines)
        error.findings.append(Diagnostic(f"for {site.name}", Origin(lines, site.origin.names)))
        raise


def _traced(
    op: Any, candidate: registry.Decomposition, site: Site, table: Table, target: Target
) -> bytes:
    function = candidate.function
    home = str(getattr(function, "__module__", ""))
    is_torchs = candidate.is_fallback or home.startswith("torch.")
    may_branch = is_torchs or (candidate.is_library and candidate.only)  # which calls its own op
    labelled = zip(argument_names(function, len(site.operands)), site.operands, strict=True)
    parameters = [parameter for pair in labelled for parameter in _parameters(*pair)]

    def holds(*variables: Any) -> bool:
        return bool(_on_aten_op(candidate.only, op, _filled(site.operands, iter(variables))))

    @redirected()
    def call(*variables: Any) -> list:
        operands = _filled(site.operands, iter(variables))
        if site.opset:
            returned = _on_onnx_node(function, site, operands)
        else:
            returned = _on_aten_op(function, op, operands)
        return frames.call_at(frames.definition(function), _checked_results, returned, site)

    try:
        if candidate.only and not site.opset and not on_fakes(holds, parameters):
            return b""
        traced = (_trace_branching if may_branch else trace)(call, parameters, table)
    except _WantsBody:
        return BY_ITS_BODY
    except _Declined:
        return b""
    if target.is_static and traced.takes_a_size_from_data:
        raise Refusal(
            f"it needs a size that depends on data, which {target.name} cannot express: "
            'use target="linalg", or fix the size in advance with torch.nonzero_static'
        )
    return import_trace(traced, "replacement", f"{site.name}: ")


def _trace_branching(call: Callable, parameters: list[Parameter], table: Table) -> Trace:
    """PyTorch's code may branch on sizes. Given an example, each branch taken becomes a check."""
    try:
        return trace(call, parameters, table)
    except (_Declined, _WantsBody):
        raise
    except WorkbenchError as error:
        examples = [p._replace(example=[_A_SIZE] * len(p.type.shape)) for p in parameters]
        try:
            return trace(call, examples, table)
        except InvalidArgument:  # of the made-up sizes
            raise error from None


@functools.lru_cache(16)
def _shared(table: frozenset) -> frozenset:
    """One copy for all keys, since it is far larger than a trace."""
    return table


def _key(
    op: Any, candidate: registry.Decomposition, site: Site, table: Table, target: Target
) -> tuple:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    shared = _shared(frozenset(table.items()))
    return op, candidate, site.key, shared, target, torch.get_default_dtype(), autocast


# Only for shipped functions. A user's own can change in more ways than any key could tell.
_recent: cachetools.LRUCache = cachetools.LRUCache(2**22, lambda code: len(code) + _A_KEYS_BYTES)
_remembered = cachetools.cached(_recent, _key, threading.Lock())(_traced)


def _parameters(label: str, operand: Any) -> Iterator[Parameter]:
    if isinstance(operand, ValueType):
        yield Parameter(label, operand)
    elif isinstance(operand, Constant):
        yield Parameter(label, operand.type, values=operand.array())
    elif isinstance(operand, list):
        for position, element in enumerate(operand):
            yield from _parameters(f"{label}[{position}]", element)


def _filled(operand: Any, variables: Iterator[Any]) -> Any:
    if isinstance(operand, list):
        return [_filled(element, variables) for element in operand]
    return next(variables) if isinstance(operand, ValueType | Constant) else operand


def _on_aten_op(function: Any, op: Any, operands: list) -> Any:
    args, kwargs = schemas.bind(op, map(schemas.as_python, operands, schema(op).arguments))
    # A keyword that was left out is None in the IR. The function's own default stands for it.
    defaults = getattr(inspect.unwrap(function), "__kwdefaults__", None) or {}
    kwargs = {k: v for k, v in kwargs.items() if v is not None or k not in defaults}
    return function(*args, **kwargs)


def _on_onnx_node(function: Any, site: Site, operands: list) -> Any:
    attributes = {name: _attribute(value) for name, value in site.attributes.items()}
    attributes |= {s.signature.name: subgraph(n, s) for n, s in enumerate(site.subgraphs)}
    outputs = max((n for n, result in enumerate(site.results, 1) if result), default=0)
    facts = {"opset": site.opset, "outputs": outputs}
    returned = registry.on_node(site.name, function, operands, attributes, **facts)
    if returned is registry.FUNCTION_BODY:
        raise _WantsBody("the op is left to ONNX's function")
    return returned


def _attribute(value: Any) -> Any:
    if not isinstance(value, Constant):
        return value
    dtype = getattr(torch, value.type.dtype)
    return constants.attach(torch.tensor(value.array().tolist(), dtype=dtype), value.array())


def _checked_results(returned: Any, site: Site) -> list:
    """Hold the results to the op's types; a `?` in place of a number is checked at run time."""
    if returned is NotImplemented:
        raise _Declined("the function declines")
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if site.returns_list:
        return results
    if returned is None and not site.results:
        return []
    if site.opset:  # a node may leave out the outputs at the end
        results = results[: len(site.results)]
    if len(results) != len(site.results):
        raise InvalidIR(
            f"the decomposition returns {len(results)} value(s), but the op has {len(site.results)}"
        )
    for position, (result, wanted) in enumerate(zip(results, site.results, strict=True)):
        if wanted is None:
            continue
        given = type_of(result)
        if given is None or given.scalar != wanted.scalar or not given.agrees_with(wanted):
            raise InvalidIR(
                f"the decomposition gives {given or type(result).__name__} for result {position}, "
                f"but the op's type there is {wanted}"
            )
        for dim, size in enumerate(wanted.shape):
            if size is not None:
                torch._check(result.shape[dim] == size)
    return results
