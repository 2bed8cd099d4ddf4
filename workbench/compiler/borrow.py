"""Borrowing PyTorch's own decomposition of an op that upstream turns out not to lower."""

from workbench import registry
from workbench.errors import TimedOut, WorkbenchError
from workbench.torch_private.eager import decomposition_of, op_names


class Loans:
    """Each op is borrowed once at most, and given back if that only leads to another failure."""

    def __init__(self) -> None:
        self.held: set[str] = set()
        self._tried: set[str] = set()

    def revise(self, table: dict, error: WorkbenchError) -> bool:
        """Changes `table` in the light of `error`, and says whether it did."""
        culprits = set() if isinstance(error, TimedOut) else {*error.culprits} - self._tried
        self._tried |= culprits
        ops = {name: registry.op_named(name) for name in culprits and culprits & {*op_names()}}
        new = {name: op for name, op in ops.items() if op not in table and decomposition_of(op)}
        if new:
            table |= {op: decomposition_of(op) for op in new.values()}
            self.held |= new.keys()
            return True
        named = [(*f.origin.names, *f.message.split()[:2]) for f in error.findings]
        failed = self.held & {name for names in named for name in names}
        for name in failed:
            del table[registry.op_named(name)]
        self.held -= failed
        return bool(failed)
