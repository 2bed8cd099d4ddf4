"""`workbench ops`: who lowers each op on each target, and where that is written."""

import fnmatch
import functools
import linecache
from pathlib import Path
from typing import Any

import onnx

from workbench.core import audited, registry
from workbench.core.fallbacks import fallback
from workbench.errors import WorkbenchError
from workbench.notebook import notebooks
from workbench.support import frames, schemas
from workbench.support.common import primitives
from workbench.support.common.build import new_context
from workbench.support.common.targets import TARGETS, lowered_targets
from workbench.support.torch_private import eager

_ROOT = registry.SHIPPED_FOLDER.parents[1]


def rows(pattern: str) -> list[dict[str, Any]]:
    """A pattern is part of a name, or has a `*`. Without one, all that is decomposed or checked."""
    entries = {schemas.op_name(entry.op): entry for entry in registry.entries()}
    names = {*entries, *primitives.ALL, *audited.PASSED, *audited.WRONG}
    if pattern:
        names |= {f"onnx.{schema.name}" for schema in onnx.defs.get_all_schemas()}
        names |= {name for name in eager.op_names() if _is_functional(name)}
    spelt = pattern.lower().removeprefix("torch.ops.").removeprefix("torch.").replace("::", ".")
    spelt = schemas.op_name(spelt)
    glob = spelt if "*" in spelt else f"*{spelt}*"
    if not (found := [name for name in sorted(names) if fnmatch.fnmatch(name.lower(), glob)]):
        raise WorkbenchError(f"no op matches {pattern!r}: give part of a name, such as pool")
    with new_context() as context:
        known = {name: context.is_registered_operation(f"torch.{name}") for name in found}
    return [_row(name, entries.get(name), known[name]) for name in found]


def as_text(found: list[dict[str, Any]]) -> str:
    table = [["op", *lowered_targets(), "written in"]]
    for row in found:
        lowerings = (" > ".join(chain) for chain in row["targets"].values())
        table.append([row["op"], *lowerings, "; ".join(row["sources"])])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def _is_functional(name: str) -> bool:
    return name.startswith("aten.") and not eager.schema(registry.op_named(name)).is_mutable


def _row(name: str, entry: registry.Entry | None, is_in_dialect: bool) -> dict[str, Any]:
    chains = {target: _chain(name, entry, target, is_in_dialect) for target in lowered_targets()}
    places = (_place(d.function) for d in entry.decompositions) if entry else ()
    return {"op": name, "targets": chains, "sources": list(dict.fromkeys(filter(None, places)))}


def _chain(name: str, entry: registry.Entry | None, target: str, is_in_dialect: bool) -> list[str]:
    """The candidates, as far as the first that is meant to take every use of the op."""
    own = ["workbench" if d.rank else "yours" for d in entry.candidates(target)] if entry else []
    if entry and own and not entry.is_partial:
        return own[:1]
    if name in TARGETS[target].primitives:
        last = "primitive"
    elif name in audited.PASSED:
        last = "upstream"
    elif fallback(name):
        last = "ONNX function" if name.startswith("onnx.") else "PyTorch"
    else:
        may_lower = name not in audited.WRONG and (is_in_dialect or name.startswith("onnx."))
        last = "unchecked" if may_lower else "none"
    return [*dict.fromkeys(own), last]


def _place(function: registry.Function) -> str:
    """In its notebook, if that is here."""
    for file, number in frames.definition(function):
        if not registry.module_name(module := Path(file)):
            return f"{file}:{number}"
        inner = module.relative_to(registry.SHIPPED_FOLDER).with_suffix(".ipynb")
        notebook = Path("notebooks", "ops" if inner.parent.name else "", inner)
        *before, line = linecache.getlines(file)[:number]
        places = _lines_of(_ROOT / notebook).get(line.rstrip(), [])[before.count(line) :]
        return f"{notebook}, {places[0]}" if places else f"{module.relative_to(_ROOT)}:{number}"
    return ""


@functools.cache
def _lines_of(notebook: Path) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    cells = notebooks.exported(notebooks.read(notebook)) if notebook.exists() else {}
    for cell, source in cells.items():
        for number, line in enumerate(source.splitlines(), 1):
            places.setdefault(line, []).append(f"cell {cell}, line {number}")
    return places
