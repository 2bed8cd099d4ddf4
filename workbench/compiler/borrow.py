"""Borrowing PyTorch's own decomposition of an op that upstream turns out not to lower."""

from typing import Any

from workbench import registry, schemas
from workbench.errors import Finding, WorkbenchError
from workbench.torch_private.eager import decomposition_of, op_names


class Loans:
    def __init__(self) -> None:
        self.causes: dict[str, WorkbenchError] = {}  # by op, the failure that led to borrowing it

    def remedies(self, error: WorkbenchError, table: dict) -> dict[Any, registry.Function]:
        """For those of the error's culprits that `table` lacks, and PyTorch has."""
        ops = [registry.op_named(name) for name in {*error.culprits} & {*op_names()}]
        found = {op: f for op in ops if op not in table and (f := decomposition_of(op))}
        self.causes |= dict.fromkeys(map(schemas.op_name, found), error)
        return found

    def explained(self, error: WorkbenchError) -> WorkbenchError:
        """If a borrowed function fails too, what the user can act on is the op that it was for."""
        blamed = {name for f in error.findings for name in (*f.origin.names, _op_of(f))}
        first = next((cause for name, cause in self.causes.items() if name in blamed), error)
        if first is not error and (earlier := self.explained(first)) is not first:
            return earlier
        mended = self.causes.keys() - blamed
        first.findings = [f for f in first.findings if _op_of(f) not in mended]
        return first


def _op_of(finding: Finding) -> str:
    return finding.message.removeprefix("for ").partition(" ")[0]
