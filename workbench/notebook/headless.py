"""Running a notebook through papermill."""

import ast
import copy
import logging
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbformat import NotebookNode

from workbench.errors import WorkbenchError, first_line
from workbench.notebook import notebooks
from workbench.support import files, progress
from workbench.support.process import GC_THRESHOLD

CELL_SECONDS = 900
_COLLECT_SELDOM = f"__import__('gc').set_threshold({GC_THRESHOLD})"
_ADDED = {"injected-parameters", "papermill-error-cell-tag", "injected-load"}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def run_notebook(
    path: Path,
    notebook: NotebookNode,
    keep_in: Path,
    parameters: Mapping[str, Any] | None = None,
    load: Sequence[Path] = (),
    first: str = "",
) -> NotebookNode:
    """The notebook with fresh outputs. Pass or fail, the executed copy is kept in `keep_in`.

    `first` is code to run before all else.
    """
    kept = _place_for_copy(path, keep_in)
    prepared = copy.deepcopy(notebook)
    prepared.cells = [*map(_loading_cell, load), *prepared.cells]
    if first:
        prepared.cells.insert(0, _added_cell(first))
    _require_parameters(path, notebook, parameters or {})
    failure = None
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # we report failures ourselves
    with tempfile.TemporaryDirectory() as scratch:
        executed = Path(scratch, "executed.ipynb")
        try:
            papermill.execute_notebook(
                prepared,
                executed,
                parameters=dict(parameters or {}),
                kernel_name="python3",
                language="python",
                extra_arguments=[f"--IPKernelApp.exec_lines={_COLLECT_SELDOM}"],
                cwd=path.resolve().parent,
                execution_timeout=CELL_SECONDS,
                progress_bar=progress.bar_options(path.name, "{desc}: {n} of {total} cells"),
            )
        except Exception as error:  # a cell's error, a dead kernel or a timeout
            failure = error
        if not executed.exists():
            raise WorkbenchError(f"{path} could not be run ({failure and first_line(failure)})")
        files.write_atomically(kept, executed.read_bytes())
    cells = notebooks.read(kept).cells
    _require_completed(path, cells, failure, kept)
    return notebooks.with_outputs(notebook, list(filter(_is_own, cells)))


def parameter_value(text: str) -> Any:
    """A Python literal such as 3 or ['linalg'], or else the text itself. `1,2` is a list."""
    try:
        value = ast.literal_eval(text)
        return list(value) if isinstance(value, tuple) else value
    except (ValueError, SyntaxError):
        return text


def _require_parameters(path: Path, notebook: NotebookNode, names: Iterable[str]) -> None:
    """papermill would run a misspelt one with the default, and put its name into code."""
    cells = [cell.source for cell in notebook.cells if "parameters" in notebooks.tags(cell)]
    known = re.findall(r"^(\w+)\s*[:=]", "\n".join(cells), re.MULTILINE)
    for name in names:
        if name not in known:
            others = ", ".join(known) or "none"
            raise WorkbenchError(f"{path} has no parameter {name!r}: it has {others}")


def _place_for_copy(path: Path, folder: Path) -> Path:
    kept = folder / path.name
    if kept.exists() and (kept.samefile(path) or "papermill" not in notebooks.read(kept).metadata):
        raise WorkbenchError(
            f"{kept} is not an executed copy, so it stays: choose another --output-dir"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WorkbenchError(f"cannot create {folder}: {error.strerror}") from None
    return kept


def _loading_cell(path: Path) -> NotebookNode:
    code = f"__import__('workbench.support.modules', fromlist='*').load({str(path.resolve())!r})"
    return _added_cell(code)


def _added_cell(code: str) -> NotebookNode:
    return nbformat.v4.new_code_cell(code, metadata={"tags": ["injected-load"]})


def _is_own(cell: NotebookNode) -> bool:
    return not _ADDED & set(notebooks.tags(cell))


def _require_completed(path: Path, cells: list, failure: Exception | None, kept: Path) -> None:
    """papermill passes a notebook that calls sys.exit(0), although the rest never ran."""
    code = [cell for cell in cells if cell.cell_type == "code"]
    started = [cell for cell in code if cell.metadata.papermill.start_time]
    raised = [cell for cell in code if any(o.output_type == "error" for o in cell.outputs)]
    if not failure and not raised and len(started) == len(code):
        return
    culprit = (raised or started[-1:] or code)[0]
    errors = [f"{o.ename}: {o.evalue}" for o in culprit.outputs if o.output_type == "error"]
    reason = errors[0] if errors else first_line(failure) if failure else "it ended the run early"
    number = sum(map(_is_own, cells[: cells.index(culprit) + 1]))
    source = "".join(f"  | {line}\n" for line in culprit.source.splitlines()[:8])
    raise WorkbenchError(
        f"{path} failed in cell {number}:\n{source}{_COLOURS.sub('', reason)}\n"
        f"The executed copy is {kept}"
    )
