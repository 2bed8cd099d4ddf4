"""Borrowing PyTorch's or ONNX's own definition of an op that upstream turns out not to lower."""

from typing import Any

from workbench import registry
from workbench.errors import TimedOut, WorkbenchError
from workbench.schemas import op_name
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
        offers = {op: f for op, f in map(_on_offer, culprits) if f and op not in table}
        if offers:
            table |= offers
            self.held |= {*map(op_name, offers)}
            return True
        named = [(*f.origin.names, *f.message.split()[:2]) for f in error.findings]
        failed = self.held & {name for names in named for name in names}
        for op in [op for op in table if op_name(op) in failed]:
            del table[op]
        self.held -= failed
        return bool(failed)


def _on_offer(name: str) -> tuple[Any, registry.Function | None]:
    if name.startswith("onnx."):
        import onnx

        schemas = (s for s in onnx.defs.get_all_schemas_with_history() if f"onnx.{s.name}" == name)
        has_body = any(s.has_function or s.has_context_dependent_function for s in schemas)  # type: ignore[attr-defined]
        return name, _by_its_body if has_body else None
    op = registry.op_named(name) if name in op_names() else None
    return op, op and decomposition_of(op)


def _by_its_body(*operands: Any, **attributes: Any) -> Any:
    return registry.FUNCTION_BODY
