"""Loading a user's own module of decompositions."""

import linecache
import sys
import traceback
import types
from pathlib import Path

from workbench import files
from workbench.errors import Finding, Origin, WorkbenchError, first_line


def load(path: Path | str) -> None:
    source, name = files.read_bytes(Path(path)), str(path)
    if name.lower().endswith(".ipynb"):
        raise WorkbenchError(f"{path} is a notebook: first run `workbench ship {path} -o FILE.py`")
    module = types.ModuleType(f"workbench_loaded_{len(sys.modules)}")
    module.__file__ = name
    sys.modules[module.__name__] = module
    linecache.checkcache(name)
    try:
        exec(compile(source, name, "exec"), module.__dict__)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = tuple((name, f.lineno or 0) for f in reversed(frames) if f.filename == name)
        raise WorkbenchError(
            f"{path} does not load", [Finding(first_line(error), Origin(lines))]
        ) from None
