"""PyTorch's own decompositions, each put through the check that `workbench new` writes.

A failure is then repeated on its smallest input without the check: by calling the two functions in
eager torch, or by giving the function to upstream alone. What comes of that is printed beside it.
"""

import argparse
import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table

import workbench as wb
from workbench.checking import search
from workbench.checking.cases import samples
from workbench.checking.oracle.compare import brief
from workbench.checking.oracle.outcome import PROTOTYPE, Outcome
from workbench.core import registry
from workbench.errors import first_line
from workbench.support import schemas
from workbench.support.process.pool import in_a_fork
from workbench.support.tensors import as_tensors, map_tensors, tensors_in

COUNT = 110
LEFT_OUT = ("empty", "fft_", "special_", "linalg_", "dropout", "backward")


def candidates() -> dict[str, list[tuple]]:
    """The samples of every functional op that has some, and no decomposition of ours."""
    found = {}
    for op in decomposition_table:
        name = schemas.op_name(op)
        if not name.startswith("aten.") or any(part in name for part in LEFT_OUT):
            continue
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if not (op._schema.is_mutable or is_random or registry.registration(op)):
            found[name] = samples.opinfo(op)
    return {name: found[name] for name in sorted(found) if found[name]}


def result_of(function: Any, *inputs: Any) -> str:
    try:
        return brief(as_tensors(function(*inputs)))
    except wb.WorkbenchError as error:
        return " ".join([error.summary, *(finding.message for finding in error.findings[:1])])
    except Exception as error:
        return first_line(error)


def repeated(op: Any, failure: Outcome) -> dict[str, str]:
    def called(function: Any) -> Any:
        def call(*values: Any) -> Any:
            args, kwargs = schemas.bind(op, values)
            return function(*args, **kwargs)

        return call

    def by_upstream(*inputs: Any) -> Any:
        examples, dynamic = failure.traced_on or inputs, failure.config.dynamic
        program = wb.emit(
            called(decomposition_table[op]), *examples, dynamic=dynamic, decompose=False
        )
        return program.compile()(*tensors_in(inputs))

    ways = {"op": called(op), "decomposition": called(decomposition_table[op])}
    ways |= {} if failure.target == PROTOTYPE else {"upstream": by_upstream}
    inputs = map_tensors(failure.inputs, lambda _, x: x.clone())
    return {name: result_of(function, *inputs)[:300] for name, function in ways.items()}


def checked(op: Any) -> list[dict[str, str]]:
    """The causes of its failures. The op is then unregistered, so that no other one meets it."""
    before = {entry.op: dataclasses.replace(entry) for entry in registry.entries()}
    function = wb.decomposition(op)(decomposition_table[op])
    try:
        report = wb.check(function, targets=["linalg"])
    except wb.WorkbenchError as error:
        return [{"kind": "no check", "detail": error.summary}]
    finally:
        registry._entries = before
    if not (report.ok or report.causes):
        return [{"kind": "not applied", "detail": report.remarks()[-2]}]
    return [
        {
            "kind": f"{f.verdict}, {f.layer}",
            "input": f.case,
            "detail": f.detail[:500],
            **repeated(op, f),
        }
        for f in (cause.smallest for cause in report.causes)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only these ops, such as aten.elu")
    parser.add_argument("--resume", type=Path, help="keep the results here, and skip those done")
    options = parser.parse_args()
    search._samples |= (every := in_a_fork(candidates, "finding samples", 3600))
    names = options.only or [list(every)[n * len(every) // COUNT] for n in range(COUNT)]
    kept = options.resume and options.resume.exists()
    results = json.loads(options.resume.read_text()) if kept else {}
    for name in options.only or [name for name in names if name not in results]:
        results[name] = checked(registry.find_op(name))
        print(name, json.dumps(results[name], indent=1) if results[name] else "ok", flush=True)
        if options.resume:
            options.resume.write_text(json.dumps(results, indent=1))
    kinds = Counter(causes[0]["kind"] if causes else "ok" for causes in map(results.get, names))
    print(f"of {len(every)} ops, {len(names)} were checked:", dict(kinds), file=sys.stderr)


if __name__ == "__main__":
    main()
