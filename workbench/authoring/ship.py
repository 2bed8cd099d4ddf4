"""From a notebook's `#| export` cells to its module. One way only."""

import ast
import difflib
import json
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nbformat import NotebookNode

from workbench import files, progress, registry
from workbench.authoring import notebooks
from workbench.authoring.headless import run_notebook
from workbench.authoring.trial import Candidate, trial
from workbench.errors import WorkbenchError

_HIDING = "__import__('sys').modules[{0!r}] = __import__('types').ModuleType({0!r})\n"
_WATCHING = "_witness = __import__('workbench.authoring.witness', fromlist='*').Witness()"
_RUFF_SETTINGS = [
    "--isolated",
    "--no-cache",
    "--color=never",  # a kernel asks its children for colours
    "--config=line-length=100",
    "--config=lint.isort.known-first-party=['workbench']",
]


def ship(path: Path, output: Path | None, keep_in: Path, load: Sequence[Path] = ()) -> Path:
    """Write the notebook's module if it is what was checked, and passed."""
    notebook = notebooks.read(path)
    module, source = output or default_module(path), module_source(path, notebook)
    _require_ours(module, path)
    is_in_package = module.resolve().parent.parts[-2:] == ("workbench", "ops")
    name = f"workbench.ops.{module.stem}" if is_in_package else None
    # The module that is to be replaced takes no part, or its cases and rules would.
    load = [other.resolve() for other in load if other.resolve() != module.resolve()]
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "testimonies")
        before = f"{_HIDING.format(name) if name else ''}{_WATCHING}"
        run_notebook(
            path, notebook, keep_in, {}, load, (before, f"_witness.testify({str(record)!r})")
        )
        testimonies = pickle.loads(record.read_bytes())
    if objections := [testimony.objection for testimony in testimonies if testimony.objection]:
        raise WorkbenchError(f"{path} is not shipped, since {objections[0]}")
    try:
        with progress.ticking(f"{path.name}: trying the module on its own"):
            notes = trial(Candidate(source, module.absolute(), name, load, testimonies))
    except WorkbenchError as error:
        raise WorkbenchError(f"{path} is not shipped: {error}") from None
    _require_ours(module, path)  # the run took a while
    files.write_atomically(module, source.encode())
    for note in notes:
        print(note)
    return module


def drift(path: Path, output: Path | None = None) -> str:
    """A diff from the module to what its notebook exports; empty when they agree."""
    exported = module_source(path, notebooks.read(path))
    module = output or default_module(path)
    diff = difflib.unified_diff(
        _text(module).splitlines(keepends=True),
        exported.splitlines(keepends=True),
        str(module) if module.exists() else f"{module} (missing)",
        f"{path} (exported cells)",
    )
    return "".join(diff)


def default_module(path: Path) -> Path:
    """In the checkout that holds the notebook, or else in the installed package."""
    if not path.stem.isidentifier() or path.stem.startswith("_"):
        raise WorkbenchError(f"{path.stem!r} cannot name a module: rename the notebook, or pass -o")
    beside = path.resolve().parent.parent / "workbench" / "ops"
    return (beside if beside.is_dir() else registry.SHIPPED_FOLDER) / f"{path.stem}.py"


def module_source(path: Path, notebook: NotebookNode) -> str:
    cells = {n: notebooks.EXPORT.sub("", cell) for n, cell in notebooks.exported(notebook).items()}
    if not cells:
        raise WorkbenchError(f"{path} has nothing to ship: start a code cell with `#| export`")
    for number, code in cells.items():
        try:
            ast.parse(code)
        except SyntaxError as error:
            raise WorkbenchError(
                f"{path}: exported cell {number} is not plain Python ({error.msg}, line "
                f"{(error.lineno or 0) + 1}): move magics and shell commands to another cell"
            ) from None
    source = "\n\n".join([_header(path), *cells.values()]) + "\n"
    rules = ["--select=I,F821", "--fix", "--quiet", "--output-format=concise"]
    checked = _ruff(["check", *rules], source)
    if checked.returncode:
        names = sorted(set(re.findall(r"F821 Undefined name (\S+)", checked.stderr)))
        raise WorkbenchError(
            f"{path}: the exported cells use {', '.join(names)}, which no exported cell defines "
            "or imports: export that too"
            if names
            else f"{path}: ruff failed: {checked.stderr}"
        )
    formatted = _ruff(["format"], checked.stdout)
    if formatted.returncode:
        raise WorkbenchError(f"{path}: ruff failed: {formatted.stderr}")
    return formatted.stdout


def _header(path: Path) -> str:
    name = json.dumps(path.name, ensure_ascii=False)  # a file name may hold a line break
    return (
        f"# Generated by `workbench ship` from {name}.\n"
        "# Do not edit: change the notebook and ship it again."
    )


def _require_ours(module: Path, path: Path) -> None:
    if not module.parent.is_dir():
        raise WorkbenchError(f"cannot write {module}: there is no folder {module.parent}")
    if module.exists() and not _text(module).startswith(_header(path).splitlines()[0]):
        raise WorkbenchError(
            f"{module} was not generated from {path.name}, so it will not be overwritten: "
            "move it away, or pass another file to -o"
        )


def _text(module: Path) -> str:
    return module.read_text(encoding="utf-8-sig", errors="replace") if module.is_file() else ""


def _ruff(arguments: list[str], source: str) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "ruff", *arguments, *_RUFF_SETTINGS, "-"]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
