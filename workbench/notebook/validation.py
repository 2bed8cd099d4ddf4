"""The default check of each op of a module that is about to ship, in a process of its own."""

import dataclasses
import json
import linecache
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from workbench.checking.check import check
from workbench.core import registry
from workbench.errors import Crash, NoReference, WorkbenchError, answer
from workbench.support import modules, schemas

_ALONE = "workbench_shipping"  # the name of a module that ships to outside the package


def validate(source: str, path: Path, load: list[Path], passed: list[str]) -> None:
    """`passed` has the ops that passed a check in the notebook, within a model or alone."""
    folders = [Path(__file__).parents[2], *([] if registry.module_name(path) else [path.parent])]
    search_path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as scratch:
        status = subprocess.run(
            [sys.executable, "-P", "-m", __name__, objection := Path(scratch, "objection")],
            input=json.dumps([source, str(path), [*map(str, load)], passed]).encode(),
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": search_path},
            stdout=subprocess.DEVNULL,
            check=False,
        ).returncode
        if not objection.exists():
            raise Crash(f"on its own, the module {Crash.of_status(status).summary}")
        if words := objection.read_text():
            raise WorkbenchError(f"on its own, without the cells that are not exported, {words}")


def _check_each_op(source: str, file: str, load: list[str], passed: list[str]) -> None:
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    if name := registry.module_name(Path(file)):  # first, so that the one it replaces never loads
        modules.run(source, file, name)
    for path in load:
        modules.load(path)
    if not name:
        modules.run(source, file, name := _ALONE)
    for entry in registry.entries():
        if own := [d for d in entry.decompositions if d.module == name]:
            others = (d for d in entry.decompositions if d.rank >= own[0].rank and d not in own)
            entry.decompositions = (*own, *others)  # or an earlier candidate would be checked
            _check(entry, passed)


def _check(entry: registry.Entry, passed: list[str]) -> None:
    try:
        report = check(entry.op)
    except NoReference as error:
        if (name := schemas.op_name(entry.op)) in passed:
            return
        remedy = "give it cases, or check a model that holds it in the notebook"
        raise WorkbenchError(f"{name} cannot be checked ({error.summary}): {remedy}") from None
    if not report.ok:
        raise WorkbenchError(f"the module fails the default check:\n{report}")
    print(dataclasses.replace(report, upstream_faults=()), file=sys.stderr)


if __name__ == "__main__":
    succeeded, result = answer(_check_each_op, *json.load(sys.stdin))
    Path(sys.argv[1]).write_text("" if succeeded else str(result))
