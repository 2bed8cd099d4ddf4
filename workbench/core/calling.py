"""From a model's own way of being called, with keywords and containers, to a flat list."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from workbench.errors import WorkbenchError, first_line
from workbench.support import libraries, tensors

Keywords = Mapping[str, Any] | None
_VARIABLE = object()  # in the place of a leaf that is an argument of the program


class ByPosition:
    """A function whose last arguments go to `source` by keyword."""

    def __init__(self, source: Callable, count: int, keywords: Sequence[str]) -> None:
        self.source, self.count, self.keywords = source, count, keywords
        self.__name__ = getattr(source, "__name__", type(source).__name__)

    def __call__(self, *values: Any) -> Any:
        named = dict(zip(self.keywords, values[self.count :], strict=True))
        return self.source(*values[: self.count], **named)


def by_position(source: Any, args: tuple, kwargs: Keywords, dynamic: Any) -> tuple[Any, tuple, Any]:
    """The source, its inputs and `dynamic`, with the keyword arguments after the others."""
    if not (kwargs is None or isinstance(kwargs, Mapping)):
        raise WorkbenchError(f"kwargs must be a dict by name, not a {type(kwargs).__name__}")
    if isinstance(source, torch.export.ExportedProgram):
        if not (args or kwargs):
            args, kwargs = source.example_inputs or ((), None)
        given = Convention.of_exported(source).flat(args, kwargs or {}) if args or kwargs else ()
        return source, (*given,), dynamic
    if not callable(source):
        if kwargs:
            raise WorkbenchError("kwargs are for a torch model: pass a file's inputs as one dict")
        return source, args, dynamic
    if kwargs:
        source, args = ByPosition(source, len(args), [*kwargs]), (*args, *kwargs.values())
    libraries.register_containers(args)
    if isinstance(dynamic, Mapping):
        names = argument_names(source, len(args))
        for name in (name for name in dynamic if name not in names):
            raise WorkbenchError(f"dynamic names {name!r}, but the arguments are {names}")
        dynamic = [dynamic.get(name) for name in names]
    return source, args, dynamic


def argument_names(function: Callable, count: int) -> list[str]:
    if isinstance(function, ByPosition):
        return [*argument_names(function.source, function.count), *function.keywords]
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except ValueError:  # a builtin
        names = []
    return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]


class Convention(NamedTuple):
    """How the examples were nested, as `(args, kwargs)`, and which of their leaves are fixed."""

    spec: Any
    leaves: list

    @classmethod
    def of(cls, source: Any, examples: Sequence) -> "Convention | None":
        if isinstance(source, torch.export.ExportedProgram):
            return cls.of_exported(source)
        if not callable(source):
            return None
        keywords = source.keywords if isinstance(source, ByPosition) else ()
        count = len(examples) - len(keywords)
        named = dict(zip(keywords, examples[count:], strict=True))
        leaves, spec = tensors.flatten(((*examples[:count],), named))
        return cls(spec, [_VARIABLE if tensors.is_array(leaf) else leaf for leaf in leaves])

    @classmethod
    def of_exported(cls, program: torch.export.ExportedProgram) -> "Convention":
        nodes = program.graph.find_nodes(op="placeholder")
        pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
        given = [n.meta["val"] for spec, n in pairs if spec.kind.name == "USER_INPUT"]
        leaves = [_VARIABLE if isinstance(x, torch.Tensor | torch.SymInt) else x for x in given]
        return cls(program.call_spec.in_spec, leaves)

    def flat(self, args: Sequence, kwargs: Mapping[str, Any]) -> list:
        """The program's arguments, of a call like the example's or of one that is flat already."""
        loose = tensors.leaves(args, is_leaf=lambda x: type(x) not in (list, tuple))
        loose, count = [x for x in loose if x is not None], sum(x is _VARIABLE for x in self.leaves)
        is_plain = all(tensors.is_array(x) or isinstance(x, int | float) for x in loose)
        if is_plain and not kwargs and (len(loose) == count or all(map(tensors.is_array, loose))):
            return loose
        try:
            given = self.spec.flatten_up_to(((*args,), self._fixed_keywords() | dict(kwargs)))
        except ValueError as error:
            raise WorkbenchError(
                "the arguments must have the examples' keywords, nesting and settings, or be "
                f"their tensors in order ({first_line(error)[:200]})"
            ) from None
        pairs = [*zip(self.leaves, given, strict=True)]
        for old, new in ((old, new) for old, new in pairs if old is not _VARIABLE):
            if tensors.is_array(new) or not (old is new or old == new):
                raise WorkbenchError(f"{old!r} was fixed by tracing: emit again to change it")
        return [new for old, new in pairs if old is _VARIABLE]

    def nested(self, flat: Sequence) -> tuple[tuple, dict]:
        rest = iter(flat)
        leaves = [next(rest) if leaf is _VARIABLE else leaf for leaf in self.leaves]
        return tensors.unflatten(leaves, self.spec)

    def _fixed_keywords(self) -> dict[str, Any]:
        """Those that hold no tensor, which a call may leave out."""
        named, rest = self.spec.child(1), iter(self.leaves[self.spec.child(0).num_leaves :])
        fixed = {}
        for name, spec in zip(named.context, named.children(), strict=True):
            leaves = [next(rest) for _ in range(spec.num_leaves)]
            if not any(leaf is _VARIABLE for leaf in leaves):
                fixed[name] = tensors.unflatten(leaves, spec)
        return fixed
