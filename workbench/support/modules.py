"""A user's own module of decompositions: loading it, and the names that it binds."""

import linecache
import symtable
import sys
import traceback
import types
from pathlib import Path

from workbench.errors import Diagnostic, Origin, WorkbenchError, first_line
from workbench.support import files


def load(path: Path | str) -> None:
    source = files.read_bytes(Path(path))
    if str(path).lower().endswith(".ipynb"):
        raise WorkbenchError(f"{path} is a notebook: first run `workbench ship {path} -o FILE.py`")
    linecache.checkcache(str(path))
    run(source, str(path))


def run(source: bytes | str, file: str, name: str | None = None) -> None:
    module = types.ModuleType(name or f"workbench_loaded_{len(sys.modules)}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, file, "exec"), module.__dict__)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = tuple((file, f.lineno or 0) for f in reversed(frames) if f.filename == file)
        raise WorkbenchError(
            f"{file} does not load", [Diagnostic(first_line(error), Origin(lines))]
        ) from None


def bound_names(source: str) -> set[str]:
    """What some code assigns, defines or imports."""
    try:
        symbols = symtable.symtable(source, "cell", "exec").get_symbols()
    except SyntaxError:
        return set()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
