"""Sharing the ops out among processes, and keeping each result as soon as it is known."""

import contextlib
import hashlib
import json
import math
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.checking.check import warm_up
from workbench.core import registry
from workbench.errors import Crash, WorkbenchError
from workbench.support import files
from workbench.support.bug_report import versions
from workbench.support.process.pool import Pool
from workbench.tools.audit.one_op import Settings, audited
from workbench.tools.audit.results import Audit

_LIBRARIES = ("*.so*", "*.dylib", "../lib/*.so*", "../lib/*.dylib")
_STEPS_OF_AN_OP = 10  # times the limit of a step


def audit(names: list[str], settings: Settings, jobs: int, journal: Path, header: str) -> Audit:
    """`journal` has a line for each op that is done. A run with that `header` starts there."""
    if ops := _read_journal(journal, header):
        print(
            f"resuming with {len(ops)} op(s) done: to start afresh, delete {journal}",
            file=sys.stderr,
        )
    lines = [header, *(json.dumps([name, op]) for name, op in ops.items())]
    files.write_atomically(journal, "".join(f"{line}\n" for line in lines).encode())
    warm_up()
    with tempfile.TemporaryDirectory() as scratch, open(journal, "a", buffering=1) as log:
        # Torch itself may crash on a made-up case. That op is done again, with forks of its own.
        for forks, seconds in [(0, _STEPS_OF_AN_OP * settings.timeout), (1, math.inf)]:
            tasks = [(name, forks, scratch) for name in names if name not in ops]
            with contextlib.closing(Pool(settings, jobs)) as pool:
                for number, op in pool.as_they_end(_audited, tasks, "auditing", seconds):
                    if forks or not isinstance(op, Crash):
                        name = tasks[number][0]
                        ops[name] = {"skipped": f"torch {op}"} if isinstance(op, Crash) else op
                        print(json.dumps([name, ops[name]]), file=log)
    return Audit(described(settings), {name: ops[name] for name in names}, versions())


def _audited(settings: Settings, name: str, forks: int, scratch: str) -> dict[str, Any]:
    tempfile.tempdir = scratch  # each of thousands of failures saves its input
    return audited(settings, name, forks)


def described(settings: Settings) -> dict[str, Any]:
    fields = settings._asdict()
    compiler = fields.pop("compiler")
    return fields | {"decompose": compiler.is_ours, "opt": compiler.opt and [*compiler.opt.words]}


def journal_header(names: list[str], settings: Settings, load: Sequence[Path]) -> str:
    """It changes with the ops, the settings, the versions, and the files of the user's code."""
    paths: list = [*load, *(registry.shipped_files() if settings.compiler.is_ours else ())]
    if opt := settings.compiler.opt:
        folder = Path(opt.words[0]).resolve().parent
        paths += [*opt.words, *(p for kind in _LIBRARIES for p in folder.glob(kind))]
    times = sorted((str(path), os.stat(path).st_mtime_ns) for path in paths if os.path.isfile(path))
    facts = repr([names, described(settings), versions(), times])
    return json.dumps({"journal": hashlib.sha256(facts.encode()).hexdigest()})


def _read_journal(journal: Path, header: str) -> dict[str, Any]:
    if not journal.exists():
        return {}
    first, *lines = files.decode(files.read_bytes(journal), journal).split("\n")
    if not first.startswith('{"journal": '):
        raise WorkbenchError(f"{journal} is not an audit's, so it stays: choose another -o")
    return dict(map(json.loads, lines[:-1])) if first == header else {}  # the last may be cut off
