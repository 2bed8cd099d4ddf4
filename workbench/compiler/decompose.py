"""The decompose pass: trace each op's Python function on its operand types, and splice it in."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch_mlir.extras.fx_importer import (
    TORCH_DTYPE_TO_INT,
    TORCH_LAYOUT_TO_INT,
    TORCH_MEMORY_FORMAT_TO_INT,
)

from workbench import registry
from workbench.compiler.control.regions import subgraph
from workbench.compiler.load_torch import argument_names
from workbench.compiler.rewrite.sites import Constant, Site, find_sites, splice
from workbench.compiler.tracing import frames
from workbench.compiler.tracing.fx_import import import_trace
from workbench.compiler.tracing.remembered import remembered
from workbench.compiler.tracing.trace import Parameter, Trace, trace
from workbench.errors import Finding, InvalidIR, Origin, Refusal, WorkbenchError
from workbench.progress import progress
from workbench.runtime import worker
from workbench.runtime.signature import ValueType
from workbench.tensors import type_of

MAX_DEPTH = 32
STAGE = "decompose"
_ENUMS = {
    "ScalarType": TORCH_DTYPE_TO_INT,
    "Layout": TORCH_LAYOUT_TO_INT,
    "MemoryFormat": TORCH_MEMORY_FORMAT_TO_INT,
}


class _Declined(WorkbenchError):
    """An ONNX op's function returned NotImplemented, which leaves that node to upstream."""


class Decomposer:
    """The decompositions that apply to one target, and the traces made of them so far."""

    def __init__(
        self, target: str, chosen: Mapping[Any, registry.Function], timeout: float | None
    ) -> None:
        self.target, self.timeout = target, timeout
        self.functions = dict(chosen)
        self.ops = {registry.op_name(op): op for op in chosen}
        self.replacements: dict[str, bytes | None] = {}

    def sites(self, code: bytes) -> list[Site]:
        if not self.ops:
            return []
        return worker.compute(find_sites, code, sorted(self.ops), step=STAGE, timeout=self.timeout)

    def apply(self, code: bytes, sites: list[Site], ancestors: tuple[Site, ...] = ()) -> bytes:
        """Replace the `sites` of `code` that can be traced, and the ops that those use in turn."""
        ready = {
            site.key: replacement
            for site in sites
            if not site.obstacle and (replacement := self._replacement(site, ancestors))
        }
        if not ready:
            return code
        return worker.compute(
            splice, code, sorted(self.ops), ready, step=STAGE, timeout=self.timeout
        )

    def _replacement(self, site: Site, ancestors: tuple[Site, ...]) -> bytes | None:
        if site.key in self.replacements:
            return self.replacements[site.key]
        chain = (*ancestors, site)
        keys = [ancestor.key for ancestor in ancestors]
        if site.key in keys or len(chain) > MAX_DEPTH:
            cycle = chain[keys.index(site.key) :] if site.key in keys else chain[:4]
            raise WorkbenchError(
                f"the decompositions form a cycle: {' -> '.join(s.name for s in cycle)}; "
                "write one of them with other ops",
                [Finding(s.name, s.origin) for s in cycle],
                stage=STAGE,
            )
        try:
            with progress(f"{STAGE} {site.name}"):
                code = remembered(
                    lambda: import_trace(self._trace(site), "replacement", f"{site.name}: "),
                    self.functions[self.ops[site.name]],
                    site.key,
                    sorted(self.ops),
                    self.target,
                )
        except _Declined:
            return self.replacements.setdefault(site.key, None)
        except WorkbenchError as error:
            error.stage = STAGE
            error.summary = f"{site.name}: {error.summary}"
            lines = tuple(line for s in reversed(chain) for line in s.origin.lines)
            error.findings.append(Finding(f"for {site.name}", Origin(lines, site.origin.names)))
            raise
        self.replacements[site.key] = self.apply(code, self.sites(code), chain)
        return self.replacements[site.key]

    def _trace(self, site: Site) -> Trace:
        op = self.ops[site.name]
        function = self.functions[op]
        labels = argument_names(function, len(site.operands))
        parameters = [
            parameter
            for label, operand in zip(labels, site.operands, strict=True)
            for parameter in _parameters(label, operand)
        ]

        def call(*variables: Any) -> list:
            args, kwargs = _arguments(op, site, _filled(site.operands, iter(variables)))
            returned = function(*args, **kwargs)
            return frames.call_at(frames.definition(function), _checked_results, returned, site)

        traced = trace(call, parameters, self.functions)
        if (
            self.target in registry.STATIC_TARGETS
            and traced.data_dependent
            and not traced.has_regions
        ):
            raise Refusal(
                f"it needs a size that depends on data, which {self.target} cannot express: "
                'use target="linalg", or fix the size in advance with torch.nonzero_static'
            )
        return traced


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


def _arguments(op: Any, site: Site, values: list) -> tuple[list, dict[str, Any]]:
    """Operands as the op's Python signature has them. ONNX attributes are passed by keyword."""
    if isinstance(op, str):
        subgraphs = {
            s.signature.name: subgraph(number, s) for number, s in enumerate(site.subgraphs)
        }
        return values, site.attributes | subgraphs
    arguments = registry.schema(op).arguments
    return registry.bind(op, map(_as_python, values, arguments))


def _as_python(value: Any, argument: torch.Argument) -> Any:
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    if value is not None and kind in _ENUMS:
        return next(member for member, number in _ENUMS[kind].items() if number == value)
    return torch.device(value) if value is not None and kind == "Device" else value


def _checked_results(returned: Any, site: Site) -> list:
    """Hold the results to the op's types; a `?` in place of a number is checked at run time."""
    if returned is NotImplemented and site.name.startswith("onnx."):
        raise _Declined(site.name)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if site.returns_list:
        return results
    if returned is None and not site.results:
        return []
    if site.name.startswith("onnx."):  # a node may leave out the outputs at the end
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
