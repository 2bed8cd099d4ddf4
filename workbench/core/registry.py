"""Which functions decompose which op, in what order, and how that op is checked."""

import contextlib
import copy
import difflib
import functools
import importlib
import inspect
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch

from workbench.errors import WorkbenchError, first_line
from workbench.support.common.targets import checked_targets
from workbench.support.schemas import op_name
from workbench.support.torch_private.eager import OpOverload, OpOverloadPacket, op_names

SHIPPED_FOLDER = Path(__file__).parents[1] / "ops"
_SHIPPED = "workbench.ops."
ONNX_NAME = re.compile(r"(?!(aten|prims?|torch)\.)\w[\w.-]*\.\w+")  # a domain, or `onnx`, and an op
FALLBACK = "fallback"  # in the place of the module, for PyTorch's and ONNX's own decompositions
FUNCTION_BODY = object()  # returned by a decomposition for which ONNX's own function is to stand

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


class Decomposition(NamedTuple):
    """One registration of a function."""

    function: Function
    module: str = ""  # that registered it
    target: str | None = None  # None: any
    only: Function | None = None
    opsets: range | None = None

    @property
    def rank(self) -> int:
        """A user's is 0. Then come `workbench/ops/`, the library in its folders, and fallbacks."""
        if self.is_fallback:
            return 3
        return self.module.count(".") - 1 if self.module.startswith(_SHIPPED) else 0

    @property
    def is_library(self) -> bool:
        return self.rank == 2

    @property
    def is_fallback(self) -> bool:
        return self.module == FALLBACK


@dataclass
class Entry:
    op: OpOverload | str
    decompositions: tuple[Decomposition, ...] = ()  # in the order in which they are tried
    cases: Any = None
    compare: Function | None = None
    assume: Function | None = None
    workload: Function | None = None

    def candidates(self, target: str | None) -> tuple[Decomposition, ...]:
        return tuple(d for d in self.decompositions if d.target in (None, target))

    @property
    def functions(self) -> dict[str | None, Function]:
        """The first candidate for any target, under None, and for each target that differs."""
        firsts = (self.candidates(d.target)[0] for d in self.decompositions)
        return {first.target: first.function for first in firsts}

    @property
    def is_partial(self) -> bool:
        """Whether it is meant to leave some uses of the op to the next candidate."""
        first = self.decompositions[:1]
        return any(d.only or (d.is_library and isinstance(self.op, str)) for d in first)


_entries: dict[OpOverload | str, Entry] = {}
_shipped: dict[OpOverload | str, Entry] = {}  # as they were before any user's
# For each function, the ops that it was registered for, with the other fields of a Decomposition.
_registrations: WeakKeyDictionary[Function, dict[Any, list[tuple]]] = WeakKeyDictionary()


def decomposition(
    op: OpOverload | str,
    *,
    targets: Iterable[str] | None = None,
    cases: Any = None,
    compare: Function | None = None,
    assume: Function | None = None,
    workload: Function | None = None,
    only: Function | None = None,
    opsets: range | None = None,
) -> Callable[[F], F]:
    """Register the decorated function as the decomposition of `op`, and return it unchanged.

    `op` is an overload such as `torch.ops.aten.nonzero.default`, or a name such as
    `"onnx.NonZero"` or `"com.microsoft.Gelu"`. With `targets` the function is a variant for those
    targets alone. It declines a node if `only(*args)` is false, if an ONNX node's opset is not in
    `opsets`, or by returning NotImplemented. That node then goes to the op's next candidate.

    `cases` gives argument tuples for `check`: a list, a Hypothesis strategy, or a function of a
    `Draw` that yields them. `compare(actual, expected, *args)` raises AssertionError on a wrong
    result. `assume(*args)` is false where the op's result is unspecified. `workload(size)` gives
    arguments for `bench`. All four stay with the op when its function is replaced.
    """
    op = _checked_op(op)
    if not all(given is None or callable(given) for given in (compare, assume, workload, only)):
        raise WorkbenchError("compare, assume, workload and only must be functions")
    is_source = callable(cases) or isinstance(cases, list | tuple) or is_strategy(cases)
    if not (cases is None or is_source):
        raise WorkbenchError("cases must be a list such as [(x, 2)], a strategy, or a function")
    if opsets is not None and not (isinstance(op, str) and isinstance(opsets, range) and opsets):
        raise WorkbenchError("opsets must be a range, such as range(13, 18), for an ONNX op")
    keys: list[str | None] = [None] if targets is None else [*checked_targets(targets)]
    module = inspect.currentframe().f_back.f_globals.get("__name__", "")  # type: ignore[union-attr]

    def register(function: F) -> F:
        if not module.startswith(_SHIPPED):
            _load_shipped()
        entry = _entries.setdefault(op, Entry(op))
        new = [Decomposition(function, module, key, only, opsets) for key in keys]
        kept = [old for old in entry.decompositions if not any(_replaces(op, d, old) for d in new)]
        entry.decompositions = tuple(sorted(new + kept, key=lambda d: (d.rank, not d.target)))
        others = {o: found for o, found in _registrations.get(function, {}).items() if o != op}
        _registrations[function] = others | {op: [d[1:] for d in new]}
        # Whichever module loads first, the cases and rules of the earlier candidate hold.
        leads = new[0].rank == entry.decompositions[0].rank
        given = {"cases": cases, "compare": compare, "assume": assume, "workload": workload}
        for name, value in given.items():
            if value is not None and (leads or getattr(entry, name) is None):
                setattr(entry, name, value)
        return function

    return register


def _replaces(op: OpOverload | str, new: Decomposition, old: Decomposition) -> bool:
    if new.rank != old.rank:
        return False
    if new.target != old.target:  # Someone else's variant would hide a user's new function.
        return not (new.rank or new.target) and new.function.__module__ != old.function.__module__
    if new.rank and new.module != old.module:
        first, second = sorted(f"{d.module.replace('.', '/')}.py" for d in (new, old))
        raise Clash(
            f"{first} and {second} both decompose {op_name(op)} for {new.target or 'any target'}: "
            "only one may be there. Ship the other to another folder with -o, and --load it"
        )
    # A cell that is run again makes a new function of the same name.
    name, earlier = (getattr(d.function, "__qualname__", "<>") for d in (new, old))
    return not new.opsets or new.function is old.function or (name == earlier and "<" not in name)


def _as_registered(op: Any, function: Function) -> list[Decomposition]:
    found = _registrations.get(function, {}).get(op, [()])
    return [Decomposition(function, *fields) for fields in found]


def candidates(op: Any, first: Function, target: str | None) -> tuple[Decomposition, ...]:
    """`first`, even if it has been replaced since, and the functions that come after it."""
    current = _entries[op].candidates(target) if op in _entries else ()
    for position, candidate in enumerate(current):
        if candidate.function is first:
            return current[position:]
    own = _as_registered(op, first)[0]
    return own, *(candidate for candidate in current if candidate.rank > own.rank)


def condition_of(op: Any, function: Function) -> Function | None:
    """The `only` with which it was registered."""
    return _as_registered(op, function)[0].only


def on_node(op: str, function: Function, operands: Iterable, attributes: dict, **facts: int) -> Any:
    """Call an ONNX op's function. It gets those `facts` for which it has a keyword."""
    if (opsets := _as_registered(op, function)[0].opsets) and facts["opset"] not in opsets:
        return NotImplemented
    inner = inspect.unwrap(function)  # a builtin has no signature
    asked = inspect.getfullargspec(inner).kwonlyargs if inspect.isfunction(inner) else ()
    return function(*operands, **{n: facts[n] for n in facts if n in asked}, **attributes)


def reset() -> None:
    """Forget your decompositions, cases and rules, so that only the built-in ones are left."""
    _load_shipped()
    _entries.clear()
    _entries.update({op: copy.copy(entry) for op, entry in _shipped.items()})


def functions_for(target: str | None) -> dict[OpOverload | str, Function]:
    """Each op's first candidate."""
    return {e.op: d.function for e in entries() for d in e.candidates(target)[:1]}


def entries() -> list[Entry]:
    _load_shipped()
    return list(_entries.values())


def registration(subject: Any) -> tuple[Entry, list[str | None]] | None:
    """The entry of an op, or of any function once registered, with that function's targets."""
    _load_shipped()
    if isinstance(subject, OpOverloadPacket):
        subject = getattr(subject, "default", None)
    if isinstance(subject, OpOverload | str):
        return (_entries[subject], [None]) if subject in _entries else None
    if not (callable(subject) and subject in _registrations):
        return None
    *_, op = _registrations[subject]
    return _entries[op], [found.target for found in _as_registered(op, subject)]


def find_op(name: str) -> OpOverload | str:
    """The op that a command line names, such as `aten.median.dim` or `onnx.Loop`."""
    name = name.strip().removeprefix("torch.ops.").removeprefix("torch.").replace("::", ".")
    if any(entry.op == name for entry in entries()):
        return name
    if name.lower().startswith("onnx.") or (name[:1].isupper() and "." not in name):
        import onnx

        known = [f"onnx.{found.name}" for found in onnx.defs.get_all_schemas()]
        known += [entry.op for entry in entries() if isinstance(entry.op, str)]
        if name not in known and f"onnx.{name}" in known:
            raise WorkbenchError(f"there is no op {name}: did you mean onnx.{name}?")
    else:
        known = op_names()
        has_namespace = any(other.startswith(f"{name.partition('.')[0]}.") for other in known)
        name = op_name(name if has_namespace else f"aten.{name}")
    if name not in known:
        raise WorkbenchError(f"there is no op {name}{_advice(name, known)}")
    return name if name.startswith("onnx.") else op_named(name)


def op_named(name: str) -> OpOverload:
    namespace, packet, overload, *_ = [*name.split("."), "default"]
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def _advice(name: str, known: list[str]) -> str:
    overloads = sorted(n for n in known if n.startswith(f"{name}.") and "out" not in n)
    lowered = {n.lower(): n for n in known}
    similar = [lowered[n] for n in difflib.get_close_matches(name.lower(), lowered, 4, 0.75)]
    return f": did you mean {', '.join(overloads or similar)}?" if overloads or similar else ""


def is_shipped(function: Function) -> bool:
    return any(d.function is function and d.rank for e in entries() for d in e.decompositions)


def is_strategy(value: object) -> bool:
    return any(kind.__name__ == "SearchStrategy" for kind in type(value).__mro__)


def _checked_op(op: object) -> OpOverload | str:
    if isinstance(op, OpOverloadPacket):
        overloads = [name for name in op.overloads() if not name.endswith("out")]
        raise WorkbenchError(
            f"{op} stands for several overloads: name one, as in torch.ops.{op}.{overloads[0]}"
        )
    if isinstance(op, OpOverload) or (isinstance(op, str) and ONNX_NAME.fullmatch(op)):
        return op
    raise WorkbenchError(
        f"cannot register a decomposition of {op!r}: give an overload such as "
        'torch.ops.aten.nonzero.default, or a name such as "onnx.NonZero" or "com.microsoft.Gelu"'
    )


class Clash(WorkbenchError):
    """Two shipped modules claim one op and target, so only their names would decide."""


def module_beside(notebook: Path) -> Path | None:
    """Where a notebook ships to, if it lies in a checkout."""
    folder = notebook.resolve().parent
    root, family = folder.parent, ""
    if root.parts[-2:] == ("notebooks", "ops"):
        root, family = root.parents[1], folder.name
    ops = root / "workbench" / "ops"
    return ops / family / f"{notebook.stem}.py" if ops.is_dir() else None


def module_name(path: Path) -> str | None:
    """Of a file in some checkout's `workbench/ops/`, or in a folder of that."""
    found = re.search(r"/(workbench/ops/(\w+/)?[^/]+)\.py$", path.resolve().as_posix())
    return found[1].replace("/", ".") if found else None


def shipped_files() -> list[Path]:
    return sorted(path for path in SHIPPED_FOLDER.rglob("*.py") if path.stem[0] not in "._")


@functools.cache
def _load_shipped() -> None:
    """Shipped functions register first, so that a user's cases and rules replace theirs.

    An import waits for another thread's import of that module, so none returns before all are in.
    """
    with _own_module_hidden():
        for name in filter(None, map(module_name, shipped_files())):
            try:
                importlib.import_module(name)
            except Clash:
                raise
            except Exception as error:
                needed = isinstance(error, ImportError) and sys.modules.get(error.name or "")
                if (
                    needed
                    and needed.__name__.startswith(_SHIPPED)
                    and not hasattr(needed, "__file__")
                ):
                    continue  # it builds on one that is hidden, and is left out with it
                raise WorkbenchError(
                    f"{name.replace('.', '/')}.py does not load ({first_line(error)}): "
                    "restore it, or delete it and ship its notebook again"
                ) from error
    _shipped.update({op: copy.copy(entry) for op, entry in _entries.items()})


@contextlib.contextmanager
def _own_module_hidden() -> Iterator[None]:
    """In its own notebook a module is left out, since its cases and rules would outlive an edit."""
    own = module_beside(Path(os.environ.get("JPY_SESSION_NAME", "")))
    name = module_name(own) if own in shipped_files() else None
    empty = types.ModuleType(name or "")
    is_hidden = name and sys.modules.setdefault(name, empty) is empty
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules[empty.__name__]
