"""The rule that chooses a lowering for each node.

The candidates are the user's decomposition, a shipped one, upstream's pattern if the op is a
primitive or the audit has passed it, and then PyTorch's decomposition or ONNX's function body.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.core import audited, registry
from workbench.core.decompose import BY_ITS_BODY, Table, replacement
from workbench.core.fallbacks import fallback
from workbench.core.registry import Decomposition
from workbench.errors import Crash, Diagnostic, NoLowering, WorkbenchError
from workbench.support import schemas
from workbench.support.common.records import CYCLE, Site, cycle_in
from workbench.support.common.targets import Target
from workbench.support.torch_private.eager import op_names

_DECLINING = Decomposition(lambda *args, **kwargs: NotImplemented)


class _Choice(NamedTuple):
    name: str
    candidate: Decomposition
    is_first: bool
    is_general: bool  # the first of those for any target
    is_borrowed: bool


class Choices:
    """Those of one program. `expand` gives the trace of an ONNX op's function body.

    The ops in `keep` have one candidate, which declines. That keeps them whole in a trace.
    """

    def __init__(
        self,
        functions: Mapping[Any, registry.Function],
        target: Target,
        expand: Callable,
        keep: Collection[str],
    ) -> None:
        table = {op: registry.candidates(op, first, target.name) for op, first in functions.items()}
        kept = (registry.op_named(name) if name in op_names() else name for name in keep)
        self.table: Table = table | dict.fromkeys(kept, (_DECLINING,))
        self.ops = {schemas.op_name(op): op for op in self.table}
        self.target, self._expand = target, expand
        self.traces: dict[str, bytes | None] = {}  # by a site's key; None leaves it to upstream
        self.tried: set[str] = set()  # the ops whose first candidate was called
        self.inlined: set[str] = set()  # those for which it became part of the source's trace
        self._chosen: dict[str, _Choice] = {}
        self._remaining: dict[str, Iterator[tuple[Any, Decomposition]]] = {}
        self._dropped: set[Decomposition] = set()  # those that lead back to a user's function

    @property
    def applied(self) -> set[str]:
        """The ops that their first candidate replaced somewhere."""
        return self.inlined | {choice.name for choice in self._chosen.values() if choice.is_first}

    @property
    def general(self) -> set[str]:
        """Those that their first candidate for any target replaced, as after a variant declines."""
        return {choice.name for choice in self._chosen.values() if choice.is_general}

    @property
    def borrowed(self) -> tuple[str, ...]:
        return tuple(
            sorted({choice.name for choice in self._chosen.values() if choice.is_borrowed})
        )

    def settle(self, chain: Sequence[Site]) -> None:
        """For the last site. Each site of the chain is in the trace of the one before."""
        if cycle := cycle_in(chain):
            self._break(chain, cycle)
        elif (site := chain[-1]).key not in self.traces:
            self._remaining[site.key] = self._candidates(site)
            self._advance(chain)

    def _candidates(self, site: Site) -> Iterator[tuple[Any, Decomposition]]:
        if op := self.ops.get(site.name):
            self.tried.add(site.name)
            yield from ((op, found) for found in self.table[op] if found not in self._dropped)
        if not site.is_trusted and (found := fallback(site.name)):
            yield found

    def _advance(self, chain: Sequence[Site]) -> None:
        """To the next candidate that takes the site. After the last, upstream may still try."""
        site = chain[-1]
        self.traces[site.key] = None
        self._chosen.pop(site.key, None)
        for op, candidate in self._remaining[site.key]:
            try:
                code = replacement(op, candidate, chain, self.table, self.target)
                self.traces[site.key] = (self._body(site) if code == BY_ITS_BODY else code) or None
            except WorkbenchError as error:
                # A fallback that cannot be traced declines, since nobody here can change it.
                if not candidate.is_fallback or isinstance(error, Crash):
                    raise
            if self.traces[site.key]:
                own = self.table.get(op, ())
                general = [each for each in own if not each.target]
                places = candidate in own[:1], candidate in general[:1]
                is_borrowed = candidate.is_fallback or code == BY_ITS_BODY
                self._chosen[site.key] = _Choice(site.name, candidate, *places, is_borrowed)
                return
        if site.name in audited.WRONG and not site.is_trusted:
            summary = "torch-mlir gives wrong values for this op: write a decomposition for it"
            raise NoLowering(summary, [Diagnostic(site.name, site.origin)], stage="decompose")

    def _body(self, site: Site) -> bytes:
        try:
            return self._expand(site)
        except WorkbenchError as error:
            error.findings.append(Diagnostic(f"for {site.name}", site.origin))
            raise

    def _break(self, chain: Sequence[Site], cycle: Sequence[Site]) -> None:
        """The latest-ranking candidate in it declines, unless a user can change that one."""
        if not all(self.traces.get(site.key) for site in chain[:-1]):
            return  # another site has broken it
        site = max(reversed(cycle[:-1]), key=lambda site: self._chosen[site.key].candidate.rank)
        if not ((chosen := self._chosen[site.key].candidate).is_library or chosen.is_fallback):
            names = " -> ".join(site.name for site in cycle)
            findings = [Diagnostic(site.name, site.origin) for site in cycle]
            summary = f"{CYCLE}: {names}; write one of them with other ops"
            raise WorkbenchError(summary, findings, stage="decompose")
        if not all(self._chosen[other.key].candidate.rank for other in cycle):
            self._dropped.add(chosen)
        self._advance(chain[: chain.index(site) + 1])
