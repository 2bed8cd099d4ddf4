"""The module that is about to be shipped, imported alone in a fresh process, and tried there."""

import linecache
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench import registry, schemas
from workbench.authoring import modules
from workbench.authoring.headless import CELL_SECONDS
from workbench.authoring.witness import Testimony
from workbench.checking.check import check
from workbench.checking.judging import subjects
from workbench.checking.judging.compare import Tolerance, difference
from workbench.checking.judging.judge import Judge
from workbench.checking.judging.outcome import Outcome
from workbench.compiler.program import emit
from workbench.errors import Crash, NoReference, TimedOut, WorkbenchError
from workbench.targets import LINALG, TARGETS, lowered_targets
from workbench.tensors import as_tensors, pickled

SHORT_CHECK = 6  # its `cases`, and its `budget`


class Candidate(NamedTuple):
    source: str
    path: Path  # where it is to go
    name: str | None  # in the package, if it goes there
    load: Sequence[Path]
    testimonies: list[Testimony]


def trial(candidate: Candidate) -> list[str]:
    """Raises if it must not ship. The lines returned say what is known of each op."""
    folders = [
        Path(__file__).parents[2],
        *([] if candidate.name else [candidate.path.parent]),
    ]
    search_path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch, "question"), Path(scratch, "answer")
        question.write_bytes(pickled(candidate))
        try:
            status = subprocess.run(
                [sys.executable, "-P", "-m", __name__, question, answer],
                cwd=scratch,
                env=os.environ | {"PYTHONPATH": search_path},
                stdout=subprocess.DEVNULL,
                timeout=CELL_SECONDS,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            raise TimedOut(f"on its own, the module took over {CELL_SECONDS} s") from None
        if not answer.exists():
            raise Crash(f"on its own, the module {Crash.of_status(status).summary}")
        found = pickle.loads(answer.read_bytes())
    if isinstance(found, str):
        raise WorkbenchError(found)
    return found


def _answer(candidate: Candidate) -> list[str] | str:
    source, file = candidate.source, str(candidate.path)
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    try:
        if candidate.name:  # first, so that the module which it replaces is never loaded
            modules.run(source, file, candidate.name)
        for path in candidate.load:
            modules.load(path)
        if not candidate.name:
            modules.run(source, file)
        return [line for testimony in candidate.testimonies for line in _tried(testimony)]
    except WorkbenchError as error:
        return f"in a fresh process, without the cells that are not exported: {error}"


def _tried(testimony: Testimony) -> Iterator[str]:
    entry = next((e for e in registry.entries() if schemas.op_name(e.op) == testimony.op), None)
    if entry is None:
        raise WorkbenchError(f"the module does not decompose {testimony.op}")
    for earlier in testimony.passed:
        judge = Judge(subjects.of_op(entry.op, list(TARGETS)), [], None, testimony.tolerance)
        if (again := judge.attempt(earlier.route, earlier.inputs)).status != "passed":
            raise WorkbenchError(
                f"{testimony.op} fails a case that passed in the notebook:\n{again}"
            )
    for ir, route, inputs, expected in testimony.runs:
        run = emit(ir, target=route.target, repairs=route.repairs).compile(route.runner)
        if words := difference(as_tensors(run(*inputs)), expected, [], Tolerance("equal")):
            raise WorkbenchError(f"{testimony.op} gives another result than it did:\n{words}")
    using = [t for t in lowered_targets() if t not in entry.functions] + [LINALG.name]
    try:
        for key, function in [(key, entry.functions[key]) for key in testimony.unchecked]:
            yield _short_check(entry.op, function, [key] if key else using)
    except NoReference as error:
        yield f"note: {testimony.op} is NOT checked: {error.summary}"


def _short_check(op: Any, function: registry.Function, targets: list[str]) -> str:
    """On the first of the targets that can express it."""
    for target in dict.fromkeys(targets):
        registry.decomposition(op, targets=[target])(function)  # it may serve several ops
        report = check(function, targets=[target], cases=SHORT_CHECK, budget=SHORT_CHECK)
        if report.ok:
            return f"{report.subject} had no check on {target}, and passed a short one"
        if report.failures and all(map(_is_a_limit, report.failures)):
            return f"note: {report.subject} had no check, and rejects some `?` sizes:\n{report}"
        if any(failure.verdict != "not expressible" for failure in report.failures):
            break
    raise WorkbenchError(f"{report.subject} had no check, and fails a short one:\n{report}")


def _is_a_limit(failure: Outcome) -> bool:
    """Right as it was traced, and at another size a clear error, never a wrong value."""
    return failure.traced_on is not None and "[run] a run-time check failed" in failure.detail


if __name__ == "__main__":
    question, answer = map(Path, sys.argv[1:])
    answer.write_bytes(pickled(_answer(pickle.loads(question.read_bytes()))))
