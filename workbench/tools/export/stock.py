"""An op's cases through stock torch-mlir's own `export_and_import`, with a table or without."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim
from torch_mlir import fx

from workbench.checking.oracle.oracle import Oracle
from workbench.checking.oracle.outcome import Configuration, Outcome
from workbench.checking.oracle.under_test import AtenOp
from workbench.errors import NoLowering, first_line
from workbench.support import schemas, tensors
from workbench.support.common.records import STOCK
from workbench.support.common.targets import JIT, LINALG

CASES, _SECONDS = 12, 60.0


class _Call(torch.nn.Module):
    """Its arguments are the tensors of a case."""

    def __init__(self, op: Any, case: tuple) -> None:
        super().__init__()
        self.parts = op, case  # in a tuple, so that its tensors are no buffers

    def forward(self, *given: torch.Tensor) -> Any:
        (op, case), rest = self.parts, iter(given)
        case = tensors.map_leaves(lambda x: next(rest) if torch.is_tensor(x) else x, case)
        args, kwargs = schemas.bind(op, case)
        return op(*args, **kwargs)


class _Exported(AtenOp):
    def __init__(self, op: Any, table: Mapping | None) -> None:
        super().__init__(op, op, [LINALG.name])
        self.table, self.compiler, self.prototypes = table, STOCK, {}
        self.tables, self.takes_any_candidate = {LINALG.name: {}}, True

    def source(self, inputs: tuple, dynamic: Any) -> tuple[str, bool]:
        return imported(self.op, inputs, self.table, dynamic), False


def imported(op: Any, case: tuple, table: Mapping | None, dynamic: bool = False) -> str:
    """With an empty table the op stays whole. None is torch-mlir's default table."""
    given = [x.contiguous().clone() for x in tensors.tensors_in(case)]
    sizes = tuple([Dim.AUTO if n > 1 else Dim.STATIC for n in x.shape] for x in given)
    options = {
        "decomposition_table": table,
        "dynamic_shapes": (sizes,) if dynamic and given else None,
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(fx.export_and_import(_Call(op, case), *given, **options))
    except Exception as error:  # torch and the importer raise many kinds
        raise NoLowering(first_line(error), stage="export") from None


def outcomes(op: Any, table: Mapping | None, dynamic: bool = False) -> Iterator[Outcome]:
    """Of the op's own cases that have a result, since stock torch-mlir checks few arguments."""
    tested = _Exported(op, table)
    oracle = Oracle(tested, [LINALG.name], _SECONDS)
    config = Configuration(LINALG.name, JIT.name, dynamic, STOCK)
    for case in tested.own_cases(CASES, 0) or tested.samples()[:CASES]:
        if oracle.has_values(case):
            yield oracle.attempt(config, case)
