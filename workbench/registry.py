"""Which function decomposes which op, and the cases and rule by which the op is judged."""

import contextlib
import difflib
import functools
import importlib
import inspect
import os
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch

from workbench.errors import WorkbenchError, first_line
from workbench.schemas import op_name
from workbench.targets import checked_targets
from workbench.torch_private.eager import OpOverload, OpOverloadPacket, is_traceable, op_names

SHIPPED_FOLDER = Path(__file__).with_name("ops")
_SHIPPED = "workbench.ops."
ONNX_NAME = re.compile(r"(?!(aten|prims?|torch)\.)\w[\w.-]*\.\w+")  # a domain, or `onnx`, and an op
FUNCTION_BODY = object()  # returned by a decomposition for which ONNX's own function is to stand

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


@dataclass
class Entry:
    op: OpOverload | str
    functions: dict[str | None, Function] = field(default_factory=dict)  # None: any target
    cases: Any = None
    compare: Function | None = None
    assume: Function | None = None
    workload: Function | None = None

    @property
    def fills_a_gap(self) -> bool:
        """Whether its cases and rules are only for those uses that upstream cannot take."""
        may_decline = isinstance(self.op, str) and any(map(gives_way, self.functions.values()))
        return may_decline or any(map(condition_of, self.functions.values()))


_entries: dict[OpOverload | str, Entry] = {}
_registrations: WeakKeyDictionary[Function, tuple[Any, list[str | None]]] = WeakKeyDictionary()
_conditions: WeakKeyDictionary[Function, Function] = WeakKeyDictionary()  # each one's `only`
# Each one's `opsets`, and the function that it replaced, which keeps the other opsets.
_ranges: WeakKeyDictionary[Function, tuple[range, Function | None]] = WeakKeyDictionary()
_shipped: dict[tuple[Any, str | None], tuple[str, Function]] = {}  # by op and target, with module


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
    targets alone. With `only`, it applies where `only(*args)` is true, and leaves the op to
    upstream elsewhere. With `opsets`, it applies to the ONNX nodes of those opsets.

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
        elif not _claim(op, keys, module, function):
            return function
        entry = _entries.setdefault(op, Entry(op))
        if not (only or targets or opsets) and entry.fills_a_gap:
            entry = _entries[op] = Entry(op)  # the old cases and rules were those of a gap
        if opsets:
            _ranges[function] = opsets, _unless_redefined(entry.functions.get(keys[0]), function)
        kept = entry.functions
        if targets is None and not module.startswith(_SHIPPED):
            # Someone else's variant would silently hide the new function on its target.
            kept = {t: f for t, f in kept.items() if f.__module__ == function.__module__}
        entry.functions = kept | dict.fromkeys(keys, function)
        _registrations[function] = (op, keys)
        if only:
            _conditions[function] = only
        entry.cases = entry.cases if cases is None else cases
        entry.workload = workload or entry.workload
        entry.assume = assume or entry.assume
        entry.compare = compare or entry.compare
        return function

    return register


def _unless_redefined(old: Function | None, new: Function) -> Function | None:
    """A cell that is run again makes a new function of the same name."""
    names = [(f.__module__, getattr(f, "__qualname__", id(f))) for f in (old, new) if f]
    if old and names[0] == names[1] and "<" not in str(names[0][1]):
        return _ranges.get(old, (None, None))[1]
    return None if old is new else old


def for_opset(function: Function | None, opset: int) -> Function | None:
    """`function`, or the one that it left that opset to."""
    while function and function in _ranges and opset not in _ranges[function][0]:
        function = _ranges[function][1]
    return function


def opset_ranges(function: Function | None) -> Iterator[range]:
    while function and function in _ranges:
        opsets, function = _ranges[function]
        yield opsets


def on_node(function: Function, operands: Iterable, attributes: dict, **facts: int) -> Any:
    """Call an ONNX op's function. It gets those `facts` for which it has a keyword."""
    if (chosen := for_opset(function, facts["opset"])) is None:
        return NotImplemented
    inner = inspect.unwrap(chosen)  # a builtin has no signature
    asked = inspect.getfullargspec(inner).kwonlyargs if inspect.isfunction(inner) else ()
    call = functools.partial(chosen, *operands, **{n: facts[n] for n in facts if n in asked})
    try:
        return call(**attributes)
    except (TypeError, AttributeError):
        # Older functions were given a tensor attribute as a list, and may use it as one.
        if lists := {n: x.tolist() for n, x in attributes.items() if torch.is_tensor(x)}:
            with contextlib.suppress(TypeError, AttributeError):
                return call(**attributes | lists)
        raise


def decomposition_table() -> dict[OpOverload, Function]:
    """`{OpOverload: function}` for `torch.export` and `torch_mlir.fx`.

    It has no variant for a target, no function with an `only`, and none of the shipped modules
    that give way, since those rely on the workbench's loops and repairs.
    """
    general = functions_for(None).items()
    return {op: f for op, f in general if is_traceable(op) and _stands_alone(f)}


def _stands_alone(function: Function) -> bool:
    return not (condition_of(function) or gives_way(function))


def gives_way(function: Function) -> bool:
    return _gives_way(getattr(function, "__module__", ""))


def takes_any_dtype(function: Function) -> bool:
    """A function that gives way is written for the usual dtypes, unless its module says more."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(module, "TAKES_UNSIGNED", not gives_way(function))


def condition_of(function: Function) -> Function | None:
    """The `only` with which it was registered."""
    return _conditions.get(function)


def functions_for(target: str | None) -> dict[OpOverload | str, Function]:
    chosen = {e.op: e.functions.get(target) or e.functions.get(None) for e in entries()}
    return {op: function for op, function in chosen.items() if function}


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
    op, keys = _registrations[subject]
    return _entries[op], keys


def find_op(name: str) -> OpOverload | str:
    """The op that a command line names, such as `aten.median.dim` or `onnx.Loop`."""
    name = name.strip().removeprefix("torch.ops.").removeprefix("torch.").replace("::", ".")
    if any(entry.op == name for entry in entries()):
        return name
    if name.lower().startswith("onnx."):
        import onnx

        known = [f"onnx.{found.name}" for found in onnx.defs.get_all_schemas()]
        known += [entry.op for entry in entries() if isinstance(entry.op, str)]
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
    return any(function is shipped for _, shipped in _shipped.values())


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


def _gives_way(module: str) -> bool:
    """Such a module can gain an op without breaking one that a user has shipped for it."""
    return getattr(sys.modules.get(module), "GIVES_WAY", False)


def _claim(op: Any, keys: list[str | None], module: str, function: Function) -> bool:
    """False if `function` gives way to another module's."""
    for (other, key), (owner, _) in list(_shipped.items()):
        if other != op or _gives_way(owner) == _gives_way(module):
            continue
        if _gives_way(module) and key is None:
            return False
        if _gives_way(module):
            keys[:] = [each for each in keys if each != key]
        elif None in keys or key in keys:
            del _shipped[op, key]
            _entries[op].functions.pop(key, None)
    for key in keys:
        owner, _ = _shipped.get((op, key), (module, None))
        if owner != module:
            first, second = (f"{name.replace('.', '/')}.py" for name in sorted([owner, module]))
            raise Clash(
                f"{first} and {second} both decompose {op_name(op)} for {key or 'any target'}: "
                "only one may be there. Ship the other to another folder with -o, and --load it"
            )
        _shipped[op, key] = module, function
    return True


@functools.cache
def _load_shipped() -> None:
    """Shipped functions register first, so that a user's own always replace them.

    An import waits for another thread's import of that module, so none returns before all are in.
    """
    with _own_module_hidden():
        for module in pkgutil.iter_modules([SHIPPED_FOLDER]):
            try:
                importlib.import_module(_SHIPPED + module.name)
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
                    f"workbench/ops/{module.name}.py does not load ({first_line(error)}): "
                    "restore it, or delete it and ship its notebook again"
                ) from error


@contextlib.contextmanager
def _own_module_hidden() -> Iterator[None]:
    """In its own notebook a module is left out, since its cases and rules would outlive an edit."""
    notebook = Path(os.environ.get("JPY_SESSION_NAME", ""))
    is_beside = notebook.resolve().parent.parent / "workbench" / "ops" == SHIPPED_FOLDER.resolve()
    empty = types.ModuleType(name := _SHIPPED + notebook.name.removesuffix(".ipynb"))
    is_hidden = is_beside and sys.modules.setdefault(name, empty) is empty
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules[name]
