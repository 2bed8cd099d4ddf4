"""Change each operator, constant and comparison of the shipped decompositions, one at a time.

A mutant must fail the default check, or be listed in harmless_mutants.txt with the reason that it
changes no result. The cases are found once for each op, and a mutant stops at its first failure.
"""

import argparse
import ast
import contextlib
import copy
import dataclasses
import json
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from workbench.checking import check
from workbench.checking.oracle import references, under_test
from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import PROTOTYPE, Configuration
from workbench.checking.search import EAGER_SECONDS, Search
from workbench.core import registry
from workbench.errors import NoReference
from workbench.support import schemas
from workbench.support.common.targets import lowered_targets
from workbench.support.process.pool import Pool

MODULES = ["index", "kthvalue", "loop", "nonzero"]
HARMLESS = Path(__file__).with_name("harmless_mutants.txt")
UNCHANGED = "(unchanged)"  # which must pass, or every mutant would count as caught
OTHER_SEEDS = (1, 2, 3)  # on whose cases a listed mutant is tried too
_BATCH = 150
_SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}


class Mutant(NamedTuple):
    name: str
    source: str
    functions: list[str]  # the decompositions that reach the change


class Cases(NamedTuple):
    """Those of one default check."""

    cases: list[tuple]
    compiled: int
    exactness: str


def changes(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign() if type(node.op) in _SWAPS:
            changed = copy.copy(node)
            changed.op = _SWAPS[type(node.op)]()
            yield changed
        case ast.Compare(left, [op], comparators):
            yield ast.Compare(left, [_SWAPS[type(op)]()], comparators)
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield ast.Constant(value + 1)
        case ast.Constant(str(value)) if value.isidentifier():  # an option, and not a message
            yield ast.Constant("floor" if value == "trunc" else f"{value}_")


def places(node: ast.AST) -> Iterator[tuple[ast.AST, Any, Any]]:
    """Each node below this one, as its parent, and the container and key that hold it."""
    for field, value in ast.iter_fields(node):
        if field in ("annotation", "returns", "decorator_list") or isinstance(node, ast.JoinedStr):
            continue
        slots = [(value, n) for n in range(len(value))] if isinstance(value, list) else []
        for holder, key in slots or [(vars(node), field)]:
            if isinstance(holder[key], ast.AST):
                yield node, holder, key
                yield from places(holder[key])


def mutants(path: Path) -> Iterator[Mutant]:
    tree = ast.parse(path.read_text())
    defined = {s.name: s for s in tree.body if isinstance(s, ast.FunctionDef)}
    defined |= {ast.unparse(s.targets[0]): s for s in tree.body if isinstance(s, ast.Assign)}

    def reach(name: str, found: set[str]) -> set[str]:
        found.add(name)
        for _, holder, key in places(defined[name]):
            if (other := getattr(holder[key], "id", None)) in defined and other not in found:
                reach(other, found)
        return found

    reached = {n: reach(n, set()) for n, s in defined.items() if getattr(s, "decorator_list", [])}
    seen: Counter = Counter()
    yield Mutant(f"{path.stem}.{UNCHANGED}", ast.unparse(tree), list(reached))
    for name, statement in defined.items():
        functions = [function for function, names in reached.items() if name in names]
        for parent, holder, key in list(places(statement)) if functions else []:
            original = holder[key]
            for changed in changes(original):
                is_shown = isinstance(original, ast.Constant) and isinstance(parent, ast.expr)
                before = ast.unparse(parent if is_shown else original)
                holder[key] = changed
                after = ast.unparse(parent if is_shown else changed)
                words = f"{path.stem}.{name}: {before} => {after}"
                seen[words] += 1
                again = f" ({seen[words]})" if seen[words] > 1 else ""
                yield Mutant(words + again, ast.unparse(tree), functions)
                holder[key] = original


def default_cases(op: Any, seed: int) -> Cases:
    subject = under_test.of_op(op, lowered_targets())
    oracle = Oracle(subject, [], check.GENERATED_STEP_SECONDS)
    with contextlib.closing(Pool(oracle, 2)) as pool:
        search = Search(pool, seed, float("inf"), varied=True)
        own, budget = subject.own_cases(check.DEFAULT_CASES, seed), check.DEFAULT_BUDGET
        search.screen(own, search.samples(len(own), budget), budget, False)
    return Cases(search.cases, search.compiled, search.exactness)


def verdict(known: dict[str, list[Cases]], mutant: Mutant, compiling: bool, listed: bool) -> str:
    """On a copy of the registry, so that the next mutant does not meet this one."""
    copies = {e.op: dataclasses.replace(e) for e in registry.entries()}
    with mock.patch.object(registry, "_entries", copies):
        return tried(known, mutant, compiling, listed)


def tried(known: dict[str, list[Cases]], mutant: Mutant, compiling: bool, listed: bool) -> str:
    module: dict[str, Any] = {"__name__": "mutant"}
    try:
        exec(mutant.source, module)
    except Exception:
        return "caught on import"
    judges = []
    for function in map(module.get, mutant.functions):
        if schemas.op_name(op := registry.registration(function)[0].op) in known:
            subject = under_test.of_op(op, lowered_targets())
            oracle = Oracle(subject, [], check.GENERATED_STEP_SECONDS)
            judges.append((oracle, function, *known[subject.name]))
    if any(fails_eagerly(oracle, function, default) for oracle, function, default, *_ in judges):
        return "caught in eager mode"
    for found in judges if compiling else []:
        if how := fails_compiled(*found[:3]):
            return f"caught when compiled: {how}"
    others = [(oracle, f, cases) for oracle, f, _, *rest in judges for cases in rest if listed]
    return "changes a result" if any(fails_eagerly(*other) for other in others) else "survived"


def fails_eagerly(oracle: Oracle, function: Any, found: Cases) -> bool:
    config = Configuration(PROTOTYPE, function.__name__, exactness=found.exactness)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    has_passed = False  # a function that refuses every case is not ok either
    try:
        for case in found.cases:
            signal.alarm(int(EAGER_SECONDS))
            with references.limited():
                outcome = oracle.attempt(config, case)
            if outcome.status == "failed":
                return True
            has_passed |= outcome.status == "passed" and outcome.has_values
    except KeyboardInterrupt:  # the check would say "timed out"
        return True
    finally:
        signal.alarm(0)
    return not has_passed


def fails_compiled(oracle: Oracle, function: Any, found: Cases) -> str:
    subject = oracle.tested
    configs = check.configs_of(subject, found.cases, ["jit"], None)
    configs = [r for r in configs if subject.tables[r.target][subject.entry.op] is function]
    for config in sorted(configs, key=lambda config: not config.dynamic):
        config = config._replace(exactness=found.exactness)
        for n, case in enumerate(found.cases[: found.compiled]):
            if (outcome := oracle.attempt_and_rerun(config, case, n, True)).status == "failed":
                return outcome.verdict
    return ""


def is_settled(name: str, verdict: str, listed: set[str]) -> bool:
    may_survive = name in listed or name.endswith(UNCHANGED)
    return verdict == "survived" if may_survive else verdict.startswith("caught")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only the mutants whose names hold one of these")
    parser.add_argument("--eager", action="store_true", help="compile nothing")
    parser.add_argument("--all", action="store_true", help="compile the listed mutants too")
    parser.add_argument(
        "--resume", type=Path, help="keep the verdicts here, and skip those settled"
    )
    options = parser.parse_args()
    listed = {line for line in HARMLESS.read_text().splitlines() if line[:1] not in ("", "#")}
    every = [m for name in MODULES for m in mutants(registry.SHIPPED_FOLDER / f"{name}.py")]
    chosen = [m for m in every if any(part in m.name for part in options.only or [""])]
    kept = options.resume and options.resume.exists()
    verdicts = json.loads(options.resume.read_text()) if kept else {}
    left = [m for m in chosen if not is_settled(m.name, verdicts.get(m.name, ""), listed)]
    needed, known = {name for mutant in left for name in mutant.functions}, {}
    for entry in registry.entries():
        if needed & {function.__name__ for function in entry.functions.values()}:
            with contextlib.suppress(NoReference):
                seeds = (0, *OTHER_SEEDS) if listed else (0,)
                known[schemas.op_name(entry.op)] = [default_cases(entry.op, s) for s in seeds]
    with contextlib.closing(Pool(known, 2)) as pool:
        for start in range(0, len(left), _BATCH):
            batch = left[start : start + _BATCH]
            is_listed = [mutant.name in listed for mutant in batch]
            compiling = [not options.eager and (options.all or not one) for one in is_listed]
            tasks = list(zip(batch, compiling, is_listed, strict=True))
            results = pool.map(verdict, tasks, f"mutants from {start} of {len(left)}", 3600)
            for mutant, result in zip(batch, results, strict=True):
                verdicts[mutant.name] = result if isinstance(result, str) else "caught by a crash"
            if options.resume:
                options.resume.write_text(json.dumps(verdicts, indent=1))
    found = {m.name: verdicts[m.name] for m in chosen}
    for name in [name for name in found if name.endswith(UNCHANGED)]:
        if (result := found.pop(name)) != "survived":
            sys.exit(f"{name} was {result}, so the run proves nothing")
    found |= {name: "harmless" for name in listed if found.get(name) == "survived"}
    faults = [f"{v}: {name}" for name, v in found.items() if v in ("survived", "changes a result")]
    faults += [f"listed, but {v}: {n}" for n, v in found.items() if n in listed and "caught" in v]
    faults += [f"listed, but gone: {name}" for name in listed - {mutant.name for mutant in every}]
    print(*faults, sep="\n")
    for name, count in sorted(Counter((n.split(".")[0], v) for n, v in found.items()).items()):
        print(f"{name[0]:<10} {name[1]:<38} {count}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
