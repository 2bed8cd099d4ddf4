"""Decompositions and all that they use, as the text of one module that imports only torch."""

import ast
import inspect
import linecache
import re
import symtable
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.core.registry import Decomposition
from workbench.errors import WorkbenchError
from workbench.support import formatting
from workbench.support.modules import bound_names

WIDTH = 88  # black's, which upstream uses
_IMPORTS = (
    "import contextlib",
    "import torch",
    "from torch.fx.experimental.proxy_tensor import decompose, get_proxy_mode",
)
# What takes the place of `wb.upstream` and `wb.loop`.
_STAND_INS = {
    "undecomposed": '''\
@contextlib.contextmanager
def undecomposed():
    """Inside it, ops reach torch-mlir as they are."""
    with decompose({}) if get_proxy_mode() else contextlib.nullcontext():
        yield
''',
    "unrolled_loop": """\
def unrolled_loop(body, carried, *, count):
    for iteration in range(count):
        goes_on, carried, outputs = body(torch.tensor(iteration), *carried)
        assert goes_on is True and not outputs, "only a plain counted loop can be unrolled"
    return carried, ()
""",
}
_ONLY = """\
def only_if(condition, function):
    def partial(*args, **kwargs):
        return function(*args, **kwargs) if condition(*args, **kwargs) else NotImplemented

    return partial
"""


def module_text(decompositions: Mapping[Any, Decomposition]) -> str:
    """It defines `DECOMPOSITIONS`, which maps each op to its function."""
    module, rows = _Module(), []
    for op, found in decompositions.items():
        name = module.function(found.function)
        if found.only:
            module.statements[_ONLY] = None
            name = f"only_if({module.function(found.only)}, {name})"
        rows.append(f"torch.ops.{op}: {name},")
    table = f"DECOMPOSITIONS = {{{' '.join(rows)}}}"
    source = "\n".join([*module.imports, *module.statements, table])
    ordered = formatting.ruff(["check", "--select=I,F401", "--fix-only", "--quiet"], source, WIDTH)
    return formatting.formatted(ordered.stdout, WIDTH)


class _Module:
    def __init__(self) -> None:
        self.imports, self.statements = dict.fromkeys(_IMPORTS), dict[str, None]()
        self._names: dict[tuple[str, str], str] = {}  # by the file and the name that it had there

    def function(self, function: Any) -> str:
        inner = inspect.unwrap(function)
        if not inspect.isfunction(inner) or inner.__globals__.get(inner.__name__) is not function:
            name = getattr(inner, "__qualname__", inner)
            raise WorkbenchError(f"cannot export {name}: define it with `def`, at the top level")
        return self._add(inner.__code__.co_filename, inner.__name__)

    def _add(self, file: str, name: str) -> str:
        """Takes over the definition of a file's global name, and gives its name here."""
        if (file, name) in self._names:
            return self._names[file, name]
        source = "".join(linecache.getlines(file))
        found = [s for s in ast.parse(source).body if name in bound_names(ast.unparse(s))]
        if not found:
            return name  # a builtin, or a local
        if isinstance(statement := found[-1], ast.Import | ast.ImportFrom):
            return self._import(statement, name)
        text = "".join(_lines(statement, source.splitlines(keepends=True)))
        self.statements |= {code: None for own, code in _STAND_INS.items() if f"{own}(" in text}
        if text in self.statements and not isinstance(statement, ast.FunctionDef):
            return name  # such as `aten = torch.ops.aten`, which each file has
        for own in bound_names(text):
            is_taken = own in self._names.values()
            self._names[file, own] = f"{own}_{len(self._names)}" if is_taken else own
        for used in sorted(_globals_of(text) | bound_names(text)):
            if (new := self._add(file, used)) != used:
                text = re.sub(rf"(?<![\w.]){used}\b", new, text)
        self.statements[text] = None
        return self._names[file, name]

    def _import(self, statement: ast.Import | ast.ImportFrom, name: str) -> str:
        (alias,) = [a for a in statement.names if (a.asname or a.name.split(".")[0]) == name][-1:]
        home = getattr(statement, "module", None) or alias.name
        if (package := home.split(".")[0]) == "torch" or package in sys.stdlib_module_names:
            statement.names = [alias]
            self.imports[ast.unparse(statement)] = None
            return name
        if isinstance(statement, ast.ImportFrom) and home.startswith("workbench.ops."):
            return self._add(inspect.getfile(sys.modules[home]), alias.name)
        raise WorkbenchError(
            f"cannot export a function that uses `{name}`, from {home}: the file may import only "
            "torch and Python's own modules"
        )


def _lines(statement: ast.stmt, lines: list[str]) -> Iterator[str]:
    """With its comments, and without what registers it."""
    for decorator in map(ast.unparse, getattr(statement, "decorator_list", ())):
        if not re.match(r"(\w+\.)?decomposition\(", decorator):
            yield _without_the_workbench(f"@{decorator}\n")
    yield from map(_without_the_workbench, lines[statement.lineno - 1 : statement.end_lineno])


def _without_the_workbench(line: str) -> str:
    line = re.sub(r"\b(wb|workbench)\.upstream\(", "undecomposed(", line)
    return re.sub(r"\b(wb|workbench)\.loop\(", "unrolled_loop(", line)


def _globals_of(text: str) -> set[str]:
    tables, names = [symtable.symtable(text, "statement", "exec")], set()
    for table in tables:
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    return names
