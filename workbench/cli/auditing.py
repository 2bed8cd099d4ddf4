"""`workbench audit`."""

import itertools
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.cli.common import given, load_modules, note
from workbench.errors import WorkbenchError
from workbench.support import files
from workbench.support.common.targets import checked_runners, checked_targets, lowered_targets

if TYPE_CHECKING:
    from workbench.tools.audit.results import Audit

_DEFAULTS: dict[str, Any] = {"budget": 8, "seed": 0, "runners": ["jit"], "timeout": 10.0}
_LISTED = 20


def audit(options: Namespace) -> int:
    """Check stock torch-mlir, your build or the workbench on every op that has samples."""
    from workbench.tools.audit import page, results

    baseline = results.read(options.baseline) if options.baseline else None
    if options.merge:
        output, found = _output(options, ""), results.merged(options.merge)
    else:
        output, found = _run(options, baseline)
    changes = list(found.changes(baseline)) if baseline else None
    files.write_atomically(output, found.to_json().encode())
    files.write_atomically(output.with_suffix(".html"), page.page(found, changes).encode())
    if not options.merge:
        _journal(output).unlink(missing_ok=True)
    lines, status = _compared(found, baseline) if baseline else _summed_up(found)
    print(*lines, sep="\n", file=sys.stderr if options.json else sys.stdout, flush=True)
    print(found.to_json() if options.json else "", end="")
    note(f"wrote {output} and {output.with_suffix('.html')}")
    return status


def _run(options: Namespace, baseline: "Audit | None") -> tuple[Path, "Audit"]:
    from workbench.core.external import compiler_for
    from workbench.support.process.jobs import positive
    from workbench.tools.audit import catalogue, one_op, results, run

    earlier = {name: baseline.settings[name] for name in results.SHAPING} if baseline else {}
    chosen = _DEFAULTS | earlier | given(options, "budget", "seed", "timeout")
    chosen["runners"] = checked_runners(options.runner or chosen["runners"])
    chosen["targets"] = checked_targets(options.targets or lowered_targets())
    if differing := [name for name in earlier if earlier[name] != chosen[name]]:
        raise WorkbenchError(f"the baseline has another {differing[0]}: leave that option out")
    jobs = os.cpu_count() or 1 if options.jobs is None else options.jobs
    for name, value in [
        ("jobs", jobs),
        ("budget", chosen["budget"]),
        ("timeout", chosen["timeout"]),
    ]:
        positive(f"--{name}", value)
    is_ours = bool(options.load if options.decompose is None else options.decompose)
    if is_ours and options.opt:
        raise WorkbenchError("decompositions would hide the faults of --opt: give one or the other")
    load_modules(options)
    settings = one_op.Settings(
        **chosen, shard=options.shard, compiler=compiler_for(is_ours, opt=options.opt)
    )
    names = catalogue.chosen(options.ops, options.shard)
    header = run.journal_header(names, settings, options.load)
    journal = _journal(output := _output(options, header))
    try:
        return output, run.audit(names, settings, jobs, journal, header)
    except KeyboardInterrupt:
        note(f"stopped: {journal} has what is done, and the same command goes on from there")
        raise


def _journal(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


def _output(options: Namespace, header: str) -> Path:
    """Only an earlier audit is replaced, and only if it is named."""
    from workbench.tools.audit import page, results

    def is_free(path: Path) -> bool:
        journal = _journal(path)
        is_others = journal.exists() and not journal.read_bytes().startswith(f"{header}\n".encode())
        return not (is_others or path.exists() or path.with_suffix(".html").exists())

    stem = "audit" if options.shard == "1/1" else f"audit-{options.shard.replace('/', 'of')}"
    names = (Path(f"{stem}{f'-{n}' if n > 1 else ''}.json") for n in itertools.count(1))
    output = options.output or next(filter(is_free, names))
    html = output.with_suffix(".html") if output.suffix.lower() == ".json" else None
    if not html or not output.parent.is_dir():
        raise WorkbenchError(f"cannot write {output}: name a .json file in a folder that exists")
    if output.exists():
        results.read([output])
        if any(path.exists() and output.samefile(path) for path in options.baseline):
            raise WorkbenchError(f"{output} is the baseline: write to another file")
    if html.exists() and not files.read_bytes(html).startswith(page.MARK.encode()):
        raise WorkbenchError(f"{html} is not an audit's page, so it stays: choose another -o")
    return output


def _summed_up(found: "Audit") -> tuple[list[str], int]:
    rows = found.rows()
    faults = [row for row in rows if row.verdict in ("wrong", "crashed")]
    lines = [f"{r.verdict:<8}{r.op} on {r.target}: {r.why()}"[:200] for r in faults[:_LISTED]]
    lines += [f"... and {len(faults) - _LISTED} more on the page"] if faults[_LISTED:] else []
    is_proven = any(row.verdict == "right" for row in rows)
    return [*lines, str(found)], 1 if faults else 0 if is_proven else 3


def _compared(found: "Audit", baseline: "Audit") -> tuple[list[str], int]:
    changes = sorted(found.changes(baseline), key=lambda change: not change.is_worse)
    worse = sum(change.is_worse for change in changes)
    now, before = ({(row.op, row.target) for row in side.rows()} for side in (found, baseline))
    summary = (
        f"{worse} regressed and {len(changes) - worse} improved, of {len(now & before)} compared"
    )
    summary += f"; {len(now - before)} are not in the baseline" if now - before else ""
    summary += f"; {len(before - now)} of the baseline were not audited" if before - now else ""
    return [*map(str, changes), summary], 1 if worse else 0 if now & before else 3
