"""Which function decomposes which op, and the cases and rule by which the op is judged."""

import difflib
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch._ops import OpOverload, OpOverloadPacket

from workbench import ops
from workbench.errors import WorkbenchError, first_line

TARGETS = ("torch", "linalg", "tosa", "stablehlo")
STATIC_TARGETS = ("tosa", "stablehlo")  # they can neither assert nor take a size from data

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


_entries: dict[OpOverload | str, Entry] = {}
_registrations: WeakKeyDictionary[Function, tuple[Any, list[str | None]]] = WeakKeyDictionary()
_shipped_loaded = False


def decomposition(
    op: OpOverload | str,
    *,
    targets: Iterable[str] | None = None,
    cases: Any = None,
    compare: Function | None = None,
    assume: Function | None = None,
    workload: Function | None = None,
) -> Callable[[F], F]:
    """Register the decorated function as the decomposition of `op`, and return it unchanged.

    `op` is an overload such as `torch.ops.aten.nonzero.default`, or a name such as
    `"onnx.NonZero"`. With `targets` the function is a variant for those targets alone.

    `cases` gives argument tuples for `check`: a list, a Hypothesis strategy, or a function of a
    `Draw` that yields them. `compare(actual, expected, *args)` raises AssertionError on a wrong
    result. `assume(*args)` is false where the op's result is unspecified. `workload(size)` gives
    arguments for `bench`. All four stay with the op when its function is replaced.
    """
    op = _checked_op(op)
    if not all(given is None or callable(given) for given in (compare, assume, workload)):
        raise WorkbenchError("compare, assume and workload must be functions")
    if not (
        cases is None or callable(cases) or isinstance(cases, list | tuple) or is_strategy(cases)
    ):
        raise WorkbenchError("cases must be a list such as [(x, 2)], a strategy, or a function")
    keys: list[str | None] = [None] if targets is None else [*checked_targets(targets)]

    def register(function: F) -> F:
        _load_shipped()
        entry = _entries.setdefault(op, Entry(op))
        if targets is None:
            # Someone else's variant would silently hide the new function on its target.
            entry.functions = {
                target: variant
                for target, variant in entry.functions.items()
                if variant.__module__ == function.__module__
            }
        entry.functions.update(dict.fromkeys(keys, function))
        _registrations[function] = (op, keys)
        entry.cases = entry.cases if cases is None else cases
        entry.workload = workload or entry.workload
        entry.assume = assume or entry.assume
        entry.compare = compare or entry.compare
        return function

    return register


def decomposition_table() -> dict[OpOverload, Function]:
    """`{OpOverload: function}` for `torch.export` and `torch_mlir.fx`, without target variants."""
    return {op: f for op, f in functions_for(None).items() if is_traceable(op)}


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


def op_name(op: OpOverload | str) -> str:
    """As torch-mlir spells it, less the dialect: `aten.nonzero`, `onnx.NonZero`."""
    return str(op).removesuffix(".default")


def is_op(subject: object) -> bool:
    return isinstance(subject, OpOverload | OpOverloadPacket | str)


def is_strategy(value: object) -> bool:
    return any(kind.__name__ == "SearchStrategy" for kind in type(value).__mro__)


def is_traceable(op: object) -> TypeGuard[OpOverload]:
    """False for what occurs only in IR: ONNX ops, and TorchScript's, such as the hacked twins."""
    return isinstance(op, OpOverload) and torch._C._dispatch_has_kernel(op.name())


def schema(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def bind(op: OpOverload, values: Iterable) -> tuple[list, dict[str, Any]]:
    """Values in the order of the op's schema, as the arguments and keywords of a call."""
    pairs = list(zip(schema(op).arguments, values, strict=False))
    args = [value for argument, value in pairs if not argument.kwarg_only]
    return args, {argument.name: value for argument, value in pairs if argument.kwarg_only}


def in_schema_order(op: OpOverload, args: Sequence, kwargs: dict[str, Any]) -> tuple:
    """The reverse of `bind`, with defaults for what is left out before the last keyword."""
    rest = schema(op).arguments[len(args) :]
    count = max((n for n, argument in enumerate(rest, 1) if argument.name in kwargs), default=0)
    return (
        *args,
        *(kwargs.get(argument.name, argument.default_value) for argument in rest[:count]),
    )


def find_op(name: str) -> OpOverload | str:
    """The op that a command line names, such as `aten.median.dim` or `onnx.Loop`."""
    name = name.strip().removeprefix("torch.ops.").removeprefix("torch.").replace("::", ".")
    if name.lower().startswith("onnx."):
        import onnx

        known = {
            f"onnx.{found.name}": f"onnx.{found.name}" for found in onnx.defs.get_all_schemas()
        }
        known.update({entry.op: entry.op for entry in entries() if isinstance(entry.op, str)})
    else:
        known = {n.replace("::", "."): n for n in torch._C._dispatch_get_all_op_names()}
        name = op_name(
            name
            if name.partition(".")[0] in {n.partition(".")[0] for n in known}
            else f"aten.{name}"
        )
    if name not in known:
        overloads = sorted(n for n in known if n.startswith(f"{name}.") and "out" not in n)
        lowered = {n.lower(): n for n in known}
        close = overloads or [
            lowered[n] for n in difflib.get_close_matches(name.lower(), lowered, 4, 0.75)
        ]
        raise WorkbenchError(
            f"there is no op {name}" + f": did you mean {', '.join(close)}?" * bool(close)
        )
    if name.startswith("onnx."):
        return name
    namespace, packet, overload, *_ = [*name.split("."), "default"]
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def checked_targets(targets: Iterable[str]) -> list[str]:
    names = targets.split(",") if isinstance(targets, str) else list(targets)
    if not names or any(name not in TARGETS for name in names):
        raise WorkbenchError(f"unknown target in {names}: choose from {', '.join(TARGETS)}")
    return names


def _checked_op(op: object) -> OpOverload | str:
    if isinstance(op, OpOverloadPacket):
        overloads = [name for name in op.overloads() if not name.endswith("out")]
        raise WorkbenchError(
            f"{op} stands for several overloads: name one, as in torch.ops.{op}.{overloads[0]}"
        )
    if isinstance(op, OpOverload) or (isinstance(op, str) and re.fullmatch(r"onnx\.\w+", op)):
        return op
    raise WorkbenchError(
        f"cannot register a decomposition of {op!r}: give an overload such as "
        'torch.ops.aten.nonzero.default, or a name such as "onnx.NonZero"'
    )


def _load_shipped() -> None:
    """Shipped functions register first, so that a user's own always replace them."""
    global _shipped_loaded
    if _shipped_loaded:
        return
    _shipped_loaded = True
    for module in pkgutil.iter_modules(ops.__path__):
        try:
            importlib.import_module(f"{ops.__name__}.{module.name}")
        except Exception as error:
            _shipped_loaded = False
            raise WorkbenchError(
                f"workbench/ops/{module.name}.py does not load ({first_line(error)}): "
                "restore it, or delete it and ship its notebook again"
            ) from error
