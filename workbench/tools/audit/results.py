"""What an audit found: its JSON, its totals, and how it differs from an earlier one."""

import json
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench.checking.oracle.outcome import in_words
from workbench.errors import WorkbenchError, first_line
from workbench.support import files

JSON_VERSION = 1
VERDICTS = ["wrong", "crashed", "missing", "right"]  # the worst first
SHAPING = ("budget", "seed", "runners")  # the settings on which the cases depend


class Row(NamedTuple):
    """One op on one target."""

    op: str
    target: str
    verdict: str
    counts: dict[str, int]
    failures: list[dict[str, Any]]
    cases: dict[str, str]

    @property
    def tally(self) -> str:
        return ", ".join(f"{count} {in_words(verdict)}" for verdict, count in self.counts.items())

    @property
    def rank(self) -> tuple:
        """What is wrong for a valid input comes before what accepts an invalid one."""
        return VERDICTS.index(self.verdict), not any(f["is_valid_input"] for f in self.failures[:1])

    def why(self) -> str:
        return "".join(f"{f['case']}: {f['detail']}".partition("\n")[0] for f in self.failures[:1])


class Change(NamedTuple):
    old: Row
    new: Row
    is_worse: bool

    def __str__(self) -> str:
        before, now = (f"{in_words(r.verdict)} ({r.tally or 'no case'})" for r in self[:2])
        word = "REGRESSED" if self.is_worse else "improved"
        line = f"{word} {self.new.op} on {self.new.target}: {before} -> {now}"
        return f"{line}\n  {self.new.why()}" if self.is_worse else line


class Audit(NamedTuple):
    settings: dict[str, Any]
    ops: dict[str, dict[str, Any]]
    versions: dict[str, str]

    def rows(self) -> list[Row]:
        """Silent wrong answers first."""
        cells = ((name, op.get("targets", {})) for name, op in sorted(self.ops.items()))
        rows = [Row(name, target, **cell) for name, op in cells for target, cell in op.items()]
        return sorted(rows, key=lambda row: row.rank)

    def skipped(self) -> dict[str, str]:
        return {name: op["skipped"] for name, op in self.ops.items() if "skipped" in op}

    def totals(self) -> dict[str, dict[str, int]]:
        """By family and target."""
        counts: dict[str, Counter] = {}
        for row in sorted(self.rows(), key=lambda row: row.op.partition(".")[0]):
            group = f"{row.op.partition('.')[0]} on {row.target}"
            counts.setdefault(group, Counter())[row.verdict] += 1
        return {group: {v: counts[group][v] for v in VERDICTS} for group in sorted(counts)}

    def changes(self, baseline: "Audit") -> Iterator[Change]:
        """Case by case, so that an op that already failed on one cannot hide another."""
        earlier = {(row.op, row.target): row for row in baseline.rows()}
        for new in self.rows():
            if (old := earlier.get((new.op, new.target))) and any(steps := _steps(old, new)):
                yield Change(old, new, min(steps) < 0)
        skipped = self.skipped()
        for old in earlier.values():
            if old.op in skipped and old.target in self.settings["targets"]:
                why = {"case": "no case ran", "detail": skipped[old.op]}
                yield Change(old, Row(old.op, old.target, "skipped", {}, [why], {}), True)

    def to_json(self) -> str:
        data = {"audit": True, "version": JSON_VERSION, "totals": self.totals(), **self._asdict()}
        return json.dumps(data, indent=1) + "\n"

    def __str__(self) -> str:
        lines = [f"{'':<18}" + "".join(f"{in_words(verdict):>9}" for verdict in VERDICTS)]
        for group, counts in self.totals().items():
            lines.append(f"{group:<18}" + "".join(f"{count:>9}" for count in counts.values()))
        if skipped := self.skipped():
            lines.append(
                f"{len(skipped)} op(s) had no case that a reference can run, and do not count"
            )
        return "\n".join(lines)


def _steps(old: Row, new: Row) -> list[int]:
    """Towards correct, for the verdict and for each case that both ran."""
    pairs = [(old.verdict, new.verdict), *((v, new.cases.get(k, v)) for k, v in old.cases.items())]
    steps = [VERDICTS.index(now) - VERDICTS.index(before) for before, now in pairs]
    return [*steps, ("right" in new.counts) - ("right" in old.counts)]


def read(paths: Sequence[Path]) -> Audit:
    """Several are the shards of one."""
    parts = list(map(_read, paths))
    whole = [(part.settings | {"shard": "1/1"}, part.versions) for part in parts]
    ops = {name: op for part in parts for name, op in part.ops.items()}
    if whole.count(whole[0]) != len(parts) or len(ops) != sum(len(part.ops) for part in parts):
        raise WorkbenchError(
            "these are no shards of one audit: their settings or versions differ, or they overlap"
        )
    return Audit(whole[0][0], ops, whole[0][1])


def merged(paths: Sequence[Path]) -> Audit:
    shards = {_read(path).settings["shard"] for path in paths}
    count = max(int(shard.partition("/")[2]) for shard in shards)
    if absent := [shard for n in range(count) if (shard := f"{n + 1}/{count}") not in shards]:
        raise WorkbenchError(f"shard {absent[0]} is not among these: give them all to --merge")
    return read(paths)


def _read(path: Path) -> Audit:
    try:
        data = json.loads(files.decode(files.read_bytes(path), path))
        if data["audit"] and data["version"] > JSON_VERSION:
            raise WorkbenchError(f"{path} is of a later version of the workbench: upgrade this one")
        found = Audit(*(data[name] for name in Audit._fields))
        list(found.changes(found))  # these two raise unless all is there
        operator.itemgetter(*SHAPING, "targets", "shard")(found.settings)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        summary = f"{path} is not the JSON that `workbench audit` writes ({first_line(error)})"
        raise WorkbenchError(summary) from None
    return found
