"""Reading a notebook, and saving one as it is committed."""

import copy
import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from workbench.errors import WorkbenchError, first_line
from workbench.support import files
from workbench.support.drawing.html import STORE_INSTEAD, WIDGET_VIEW

# The mark, with any comments above it and beside it.
EXPORT = re.compile(r"\A\s*(#.*\n\s*)*?#\s?\|\s*export[ \t]*(#.*)?(\n|\Z)")
_NEARLY = re.compile(
    r"^\s*#\s*\|?\s*exports?\s*$|^\s*#\s*\|\s*export", re.MULTILINE | re.IGNORECASE
)


def find(places: list[Path]) -> list[Path]:
    """The given files, and the notebooks in the given folders and in their `ops/` library."""
    paths = []
    for place in places:
        found = (sorted(place.glob(f"{part}*.[iI][pP][yY][nN][bB]")) for part in ("", "ops/[!.]*/"))
        inside = [path for part in found for path in part] if place.is_dir() else [place]
        if not inside:
            raise WorkbenchError(f"there are no notebooks in {place}")
        paths += inside
    return paths


def read(path: Path) -> NotebookNode:
    text = files.decode(files.read_bytes(path), path)
    try:
        notebook = nbformat.reads(text, as_version=4)
        for cell in notebook.cells:
            cell.source = cell.source.replace("\r\n", "\n")
    except Exception as error:  # nbformat raises many kinds
        cause = first_line(error)[:200]
        raise WorkbenchError(f"{path} is truncated or not a Jupyter notebook ({cause})") from None
    return notebook


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def exported(notebook: NotebookNode) -> dict[int, str]:
    """The cells that ship, by their numbers."""
    cells = {n: c.source for n, c in enumerate(notebook.cells, 1) if c.cell_type == "code"}
    for number, source in cells.items():
        if _NEARLY.search(source) and not EXPORT.match(source):
            raise WorkbenchError(
                f"cell {number} is nearly marked for export: make `#| export` its first line"
            )
    return {number: source for number, source in cells.items() if EXPORT.match(source)}


def write(path: Path, notebook: NotebookNode) -> None:
    files.write_atomically(path, (nbformat.writes(notebook) + "\n").encode())


def with_outputs(notebook: NotebookNode, ran: list[NotebookNode]) -> NotebookNode:
    """`notebook` with the outputs of its executed cells, less all that differs from run to run."""
    notebook = copy.deepcopy(notebook)
    notebook.metadata.pop("widgets", None)
    notebook.metadata.get("language_info", {}).pop("version", None)
    for cell, executed in zip(notebook.cells, ran, strict=True):
        cell.metadata.pop("execution", None)
        if cell.cell_type == "code":
            cell.execution_count, cell.outputs = None, _lasting(executed.outputs)
    return notebook


def _lasting(outputs: list[NotebookNode]) -> list[NotebookNode]:
    kept: list[NotebookNode] = []
    for output in outputs:
        data = output.get("data", {})
        is_bare_widget = data.pop(WIDGET_VIEW, None) and "text/html" not in data
        if output.get("name") == "stderr" or is_bare_widget or output.get("data") == {}:
            continue
        if stand_in := output.get("metadata", {}).get(STORE_INSTEAD):
            output.data, output.metadata = {"text/plain": stand_in}, {}
        if "execution_count" in output:
            output.execution_count = None
        if output.output_type == "stream" and kept and kept[-1].output_type == "stream":
            kept[-1].text += output.text  # where a stream is cut depends on timing
        else:
            kept.append(output)
    return kept
